"""Pieces that the networks share. Feature maps are [batch, channel, height, width]."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from edgesr.networks.config import HEADS, Stage


def conv(inputs: int, outputs: int, kernel: int = 1, stride: int = 1) -> nn.Conv2d:
    layer = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2)
    assert layer.bias is not None
    nn.init.zeros_(layer.bias)
    return layer


def damped[L: (nn.Conv2d, nn.Linear)](layer: L, gain: float = 0.1, bias: float = 0.0) -> L:
    """Shrink a branch's last layer, so that training starts near the identity."""
    assert layer.bias is not None
    layer.weight.data.mul_(gain)
    layer.bias.data.fill_(bias)
    return layer


def resize_like(features: Tensor, other: Tensor, mode: str = "bilinear") -> Tensor:
    return F.interpolate(features, size=other.shape[2:], mode=mode)


def enlarge(maps: Tensor, factor: int, mode: str, like: Tensor) -> Tensor:
    """By exactly `factor`, then cropped: stretching to an odd size would shift the grid."""
    grown = F.interpolate(maps, scale_factor=factor, mode=mode)
    return grown[:, :, : like.shape[2], : like.shape[3]]


def pad_to_multiple(maps: Tensor, multiple: int) -> Tensor:
    """By repeating the right and bottom edges."""
    # Written without a remainder, which TensorRT 8.2 lacks.
    below, right = ((n + multiple - 1) // multiple * multiple - n for n in maps.shape[2:])
    return F.pad(maps, [0, right, 0, below], "replicate")


def dilate(maps: Tensor, side: int) -> Tensor:
    return F.max_pool2d(maps, side, 1, side // 2)


def shrink(features: Tensor, factor: int) -> Tensor:
    """Means of squares, cut short at the edges. ONNX Runtime is fast for this form alone."""
    return F.avg_pool2d(features, factor, ceil_mode=True, count_include_pad=False)


def pixel_shuffle(subpixels: Tensor, scale: int) -> Tensor:
    """Pixel shuffle from [batch, C * scale^2, H, W]."""
    if not torch.onnx.is_in_onnx_export():
        return F.pixel_shuffle(subpixels, scale)
    # Two swaps of one axis each take ONNX Runtime a third of the time of DepthToSpace.
    colours, (height, width) = int(subpixels.shape[1]) // scale**2, subpixels.shape[2:]
    rows = subpixels.reshape(colours * scale, scale, -1).transpose(1, 2)
    rows = rows.reshape(colours, scale, height, -1)
    return rows.transpose(1, 2).reshape(1, colours, height * scale, width * scale)


class Opaque(nn.Module):
    """A block that pruning does not look into, so the width of its inputs must stay."""


class WindowAttention(Opaque):
    """Multi-head attention of each position over the window around it, at linear cost."""

    places: Tensor

    def __init__(self, window: int) -> None:
        super().__init__()
        self.window = window
        places = torch.eye(window**2).view(-1, 1, window, window)
        self.register_buffer("places", places, persistent=False)

    def forward(
        self, query: Tensor, keys: Tensor, values: Tensor, offsets: Tensor | None = None
    ) -> Tensor:
        """Keys and values come padded by window // 2 a side.

        `offsets`, [1, depth of a head, window, window], is added to the key at each place.
        """
        if self.window > 3:
            return self._by_rows(query, keys, values, offsets)
        depth, (height, width) = int(query.shape[1]) // HEADS, query.shape[2:]

        def windows(maps: Tensor) -> Tensor:  # [batch * heads, depth, window^2, H * W]
            # TensorRT has no unfold, and a convolution that only copies is one launch.
            planes = F.conv2d(maps.reshape(-1, 1, *maps.shape[2:]), self.places)
            return planes.reshape(-1, depth, self.window**2, height * width)

        keys = windows(keys) if offsets is None else windows(keys) + offsets.flatten(2)[..., None]
        scaled = (query * depth**-0.5).reshape(-1, depth, 1, height * width)
        weights = (scaled * keys).sum(1, keepdim=True).softmax(2)
        return (weights * windows(values)).sum(2).reshape(query.shape)

    def _by_rows(
        self, query: Tensor, keys: Tensor, values: Tensor, offsets: Tensor | None
    ) -> Tensor:
        """A row of the window at a time, since a wide one at once would take too much memory."""
        window, depth = self.window, int(query.shape[1]) // HEADS

        def shifts(maps: Tensor, axis: int) -> list[Tensor]:
            before = (slice(None),) * axis
            return [maps[(*before, slice(i, i + 1 - window or None))] for i in range(window)]

        def by_head(maps: Tensor) -> Tensor:
            return maps.reshape(-1, depth, 1, maps.shape[2], maps.shape[3])

        def rows(maps: Tensor) -> list[Tensor]:  # each [batch * heads, depth, window, H, W]
            return shifts(torch.cat(shifts(by_head(maps), 4), 2), 3)

        scaled, key_rows = by_head(query * depth**-0.5), rows(keys)
        if offsets is not None:
            key_rows = [row + offsets[:, :, i, :, None, None] for i, row in enumerate(key_rows)]
        scores = torch.cat([(scaled * row).sum(1, keepdim=True) for row in key_rows], 2)
        weights = scores.softmax(2).split(window, 2)
        parts = [weight * row for weight, row in zip(weights, rows(values), strict=True)]
        return sum(parts[1:], parts[0]).sum(2).reshape(query.shape)


class Trunk(nn.Module):
    """A U of blocks that takes any size. `middle` works on the coarsest features."""

    def __init__(
        self, stages: list[Stage], blocks: Sequence[Callable[[int, int], nn.Module]]
    ) -> None:
        """`blocks` has the kind of block for each stage."""
        super().__init__()
        (stage, *coarser), block = stages, blocks[0]
        self.down = nn.ModuleList(block(stage.width, inner) for inner in stage.down)
        self.coarser = Trunk(coarser, blocks[1:]) if coarser else None
        if coarser:
            self.reduce = conv(stage.width, coarser[0].width, 3, stride=2)
            self.expand = conv(coarser[0].width, stage.width)
        self.up = nn.ModuleList(block(stage.width, inner) for inner in stage.up)

    def forward(
        self, features: Tensor, middle: Callable[[Tensor], Tensor], *context: object
    ) -> Tensor:
        for block in self.down:
            features = block(features, *context)
        if self.coarser is None:
            features = middle(features)
        else:
            coarse = self.expand(self.coarser(self.reduce(features), middle, *context))
            features = features + resize_like(coarse, features, "nearest")
        for block in self.up:
            features = block(features, *context)
        return features
