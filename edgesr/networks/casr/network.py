"""CASR-Net: restores and upscales a picture that the link damaged (paper, section 2.3)."""

from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from edgesr.networks.casr.config import CASRConfig
from edgesr.networks.casr.holes import Filled, ceiling, fill_holes
from edgesr.networks.config import HEADS, NetworkConfig
from edgesr.networks.layers import Trunk, WindowAttention, conv, damped, shrink, shuffle_to_rgb
from edgesr.networks.registry import LOST, RestorationNetwork, register
from edgesr.networks.widths import widths_of

EMBEDDING = 64
SQUEEZE = 16
MIRRORS = [[2, 3], [2], [3]]
"""The axes that each view after the first reverses."""


class CSFE(nn.Module):
    """Channel state feature extractor: a picture to a [batch, 64] embedding."""

    def __init__(self, widths: tuple[int, int, int]) -> None:
        super().__init__()
        self.convs = nn.ModuleList(
            conv(inputs, outputs, 3, stride=2)
            for inputs, outputs in zip((4, *widths), widths, strict=False)
        )
        self.hidden = nn.Linear(widths[-1], EMBEDDING)
        self.out = nn.Linear(EMBEDDING, EMBEDDING)

    def forward(self, features: Tensor) -> Tensor:
        for layer in self.convs:
            features = F.relu(layer(features))
        pooled = F.adaptive_avg_pool2d(features, 1).flatten(1)
        return self.out(F.relu(self.hidden(pooled))).tanh()


class PlainBlock(nn.Module):
    """A residual block. Its ReLU and its sum fuse, so it costs its convolutions alone."""

    def __init__(self, width: int, inner: int, second_kernel: int) -> None:
        super().__init__()
        self.first = conv(width, inner, 3)
        self.second = conv(inner, width, second_kernel)

    def residual(self, features: Tensor) -> Tensor:
        return self.second(F.relu(self.first(features)))

    def forward(self, features: Tensor, embedding: Tensor) -> Tensor:
        return features + self.residual(features)


class ModulatedBlock(PlainBlock):
    """A residual channel-attention block, then dynamic feature modulation (eq. 10)."""

    def __init__(self, width: int, inner: int, second_kernel: int) -> None:
        super().__init__(width, inner, second_kernel)
        self.squeeze = nn.Linear(width, SQUEEZE)
        self.excite = damped(nn.Linear(SQUEEZE, width))
        self.gamma = damped(nn.Linear(EMBEDDING, width))
        self.beta = damped(nn.Linear(EMBEDDING, width))

    def forward(self, features: Tensor, embedding: Tensor) -> Tensor:
        residual = self.residual(features)
        pooled = F.adaptive_avg_pool2d(residual, 1).flatten(1)
        attention = self.excite(F.relu(self.squeeze(pooled))).sigmoid()
        features = features + residual * attention[:, :, None, None]
        gamma, beta = 1 + self.gamma(embedding), self.beta(embedding)
        return features * gamma[:, :, None, None] + beta[:, :, None, None]


class DSCA(nn.Module):
    """Deep queries attend to shallow keys and values (eq. 11), within a window."""

    def __init__(self, deep: int, shallow: int, stride: int, window: int) -> None:
        super().__init__()
        self.stride, self.window = stride, window
        width = max(deep // 2 // HEADS, 1) * HEADS
        self.query = conv(deep, width)
        self.key = conv(shallow, width)
        self.value = conv(shallow, width)
        self.attend = WindowAttention(window)
        self.out = damped(conv(width, deep))

    def forward(self, deep: Tensor, shallow: Tensor) -> Tensor:
        pooled = shrink(shallow, self.stride)
        padded = F.pad(pooled, [self.window // 2] * 4)
        keys, values = self.key(padded), self.value(padded)
        return deep + self.out(self.attend(self.query(deep), keys, values))


def _interpolator(scale: int) -> nn.Conv2d:
    """A 3x3 layer that starts as quadratic interpolation, once its output is shuffled."""
    at = (torch.arange(scale) + 0.5) / scale - 0.5
    taps = torch.stack([at * (at - 1) / 2, 1 - at * at, at * (at + 1) / 2], 1)
    kernels = torch.einsum("oc,iy,jx->oijcyx", torch.eye(3), taps, taps)
    layer = nn.Conv2d(3, 3 * scale**2, 3)
    layer.weight.data.copy_(kernels.flatten(0, 2))
    return damped(layer, gain=1.0)


@register
class CASRNet(RestorationNetwork):
    config_type = CASRConfig
    extra_inputs = (LOST,)

    def __init__(self, config: CASRConfig) -> None:
        super().__init__(config)
        self.scale = config.scale
        self.stride = 2 ** (len(config.stages) - 1)
        width, deep = config.stages[0].width, config.stages[-1].width
        self.csfe = CSFE(config.csfe_widths)
        self.stem = nn.Conv2d(4, width, 3)
        # Zero-mean kernels see detail from the first step, where brightness would drown it.
        self.stem.weight.data -= 0.9 * self.stem.weight.data.mean((2, 3), keepdim=True)
        damped(self.stem, gain=2.0)
        kinds = [PlainBlock] * config.plain_stages + [ModulatedBlock] * len(config.stages)
        blocks = [partial(kind, second_kernel=config.second_kernel) for kind in kinds]
        self.trunk = Trunk(config.stages, blocks)
        self.dsca = DSCA(deep, width, self.stride, config.attention_window)
        self.tail = conv(width, config.tail_width, 3) if config.tail_width else None
        self.detail = damped(conv(config.tail_width or width, 3 * self.scale**2), gain=0.02)
        self.base = _interpolator(self.scale)

    def forward(self, picture: Tensor, lost: Tensor | None = None) -> Tensor:
        holes = fill_holes(picture, lost)
        subpixels, _ = self.restore(holes)
        if mirrors := MIRRORS[: self.config.views - 1]:
            views = (self._mirrored(holes, axes) for axes in mirrors)
            subpixels = sum(views, subpixels) * (1 / self.config.views)
        # One pass both clips at white and keeps true black black; the ReLU fuses.
        capped = torch.minimum(F.relu(subpixels), ceiling(holes.picture))
        return shuffle_to_rgb(capped, self.scale)

    def subpixels(self, picture: Tensor, lost: Tensor | None = None) -> tuple[Tensor, Tensor]:
        return self.restore(fill_holes(picture, lost))

    def restore(self, holes: Filled) -> tuple[Tensor, Tensor]:
        """The learned part: [batch, 3 * scale^2, H, W] subpixels, and the CSFE embedding."""
        filled, lost = holes
        inputs = torch.cat([filled * 4 - 2, lost], 1)
        embedding = self.csfe(inputs)
        shallow = self.stem(F.pad(inputs, [1] * 4, "replicate"))
        features = self.trunk(shallow, lambda deep: self.dsca(deep, shallow), embedding)
        if self.tail is not None:
            features = F.relu(self.tail(features))
        return self.base(F.pad(filled, [1] * 4, "replicate")) + self.detail(features), embedding

    def _mirrored(self, holes: Filled, axes: list[int]) -> Tensor:
        """The subpixels of the mirror image, turned back.

        Holes are filled before mirroring, since the grid of blocks starts at the top left.
        """
        subpixels, _ = self.restore(Filled(*(maps.flip(axes) for maps in holes)))
        places = np.arange(3 * self.scale**2).reshape(1, 3, self.scale, self.scale)
        return subpixels.flip(axes)[:, np.flip(places, tuple(axes)).ravel().tolist()]

    def fixed_layers(self) -> list[nn.Module]:
        attention = [self.dsca.query, self.dsca.key, self.dsca.value]
        return [self.detail, self.base, self.csfe.out, *attention]

    def adapted(self, config: NetworkConfig) -> "CASRNet | None":
        """`config` may change the views, which have no weights, and add blocks at the ends of its
        stages' lists, which start out changing nothing."""
        if not isinstance(config, CASRConfig):
            return None
        self.config = own = self.config.model_copy(update={"views": config.views})
        if own == config:
            return self
        if own.model_copy(update={"stages": config.stages}) != config:
            return None
        deeper, known = CASRNet(config), widths_of(self)
        if len(own.stages) != len(config.stages) or not known.items() <= widths_of(deeper).items():
            return None
        deeper.load_state_dict(self.state_dict(), strict=False)
        for name, block in deeper.named_modules():
            if isinstance(block, PlainBlock) and f"{name}.first" not in known:
                for part, layer in block.named_children():
                    if part in ("second", "gamma", "beta"):  # their biases start at zero
                        nn.init.zeros_(layer.get_parameter("weight"))
        return deeper
