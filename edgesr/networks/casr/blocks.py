"""The blocks of CASR-Net (paper, section 2.3)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from edgesr.networks.config import HEADS
from edgesr.networks.layers import WindowAttention, conv, damped, shrink

EMBEDDING = 64
SQUEEZE = 16

type Modulations = dict[nn.Module, tuple[Tensor, Tensor]]
"""Each block's scale and shift, [batch, width, 1, 1]."""


class CSFE(nn.Module):
    """Channel state feature extractor: a picture to a [batch, 64] embedding."""

    def __init__(self, widths: tuple[int, int, int], hidden: int) -> None:
        super().__init__()
        self.convs = nn.ModuleList(
            conv(inputs, outputs, 3, stride=2)
            for inputs, outputs in zip((4, *widths), widths, strict=False)
        )
        self.hidden = nn.Linear(widths[-1], hidden)
        self.out = nn.Linear(hidden, EMBEDDING)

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

    def forward(self, features: Tensor, modulations: Modulations) -> Tensor:
        return features + self.residual(features)


class ModulatedBlock(PlainBlock):
    """A residual channel-attention block, then dynamic feature modulation (eq. 10)."""

    def __init__(self, width: int, inner: int, second_kernel: int) -> None:
        super().__init__(width, inner, second_kernel)
        self.squeeze = nn.Linear(width, SQUEEZE)
        self.excite = damped(nn.Linear(SQUEEZE, width))
        self.gamma = damped(nn.Linear(EMBEDDING, width))
        self.beta = damped(nn.Linear(EMBEDDING, width))

    def forward(self, features: Tensor, modulations: Modulations) -> Tensor:
        residual = self.residual(features)
        pooled = F.adaptive_avg_pool2d(residual, 1).flatten(1)
        attention = self.excite(F.relu(self.squeeze(pooled))).sigmoid()
        features = features + residual * attention[:, :, None, None]
        scale, shift = modulations[self]
        return features * scale + shift


def modulations(network: nn.Module, embedding: Tensor) -> Modulations:
    """What the channel's state means for each ModulatedBlock in `network`."""
    blocks = [block for block in network.modules() if isinstance(block, ModulatedBlock)]
    if blocks and torch.onnx.is_in_onnx_export():  # one product, since each launch costs
        weight = torch.cat([x for b in blocks for x in (b.gamma.weight, b.beta.weight)])
        bias = torch.cat([x for b in blocks for x in (b.gamma.bias + 1, b.beta.bias)])
        widths = [x.out_features for b in blocks for x in (b.gamma, b.beta)]
        parts = F.linear(embedding, weight, bias).split(widths, 1)
    else:
        parts = tuple(x for b in blocks for x in (1 + b.gamma(embedding), b.beta(embedding)))
    maps = [part[:, :, None, None] for part in parts]
    return dict(zip(blocks, zip(maps[::2], maps[1::2], strict=True), strict=True))


class DSCA(nn.Module):
    """Deep queries attend to shallow keys and values (eq. 11), within a window."""

    def __init__(
        self, deep: int, shallow: int, stride: int, window: int, width: int | None
    ) -> None:
        super().__init__()
        self.stride, self.window = stride, window
        width = width or max(deep // 2 // HEADS, 1) * HEADS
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
