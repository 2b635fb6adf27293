"""The blocks of CBJSCC (paper, sections 3.2 and 3.3)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from edgesr.networks.config import HEADS
from edgesr.networks.layers import Opaque, WindowAttention, conv, damped, resize_like

ESA_WIDTH = 16
SLOPE = 0.05


class ESA(nn.Module):
    """Enhanced spatial attention: a gate for each position and channel (eq. 3)."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.narrow = conv(width, ESA_WIDTH)
        self.reduce = conv(ESA_WIDTH, ESA_WIDTH, 3, stride=2)
        self.context = conv(ESA_WIDTH, ESA_WIDTH, 3)
        self.local = conv(ESA_WIDTH, ESA_WIDTH)
        # Mostly open at first: ten half-shut gates in a row would pass no signal.
        self.gate = damped(conv(ESA_WIDTH, width), gain=0.5, bias=1.5)

    def forward(self, features: Tensor) -> Tensor:
        narrow = self.narrow(features)
        context = self.context(F.max_pool2d(self.reduce(narrow), 5, 3, 2))
        return features * self.gate(resize_like(context, narrow) + self.local(narrow)).sigmoid()


class IRAB(nn.Module):
    """Inverted residual attention bottleneck."""

    def __init__(self, width: int, inner: int, outputs: int | None = None) -> None:
        super().__init__()
        self.spatial = conv(width, width, 3)
        self.widen = conv(width, inner)
        self.narrow = conv(inner, width)
        self.out = conv(width, outputs or width)
        if self.out.out_channels == width:
            nn.init.dirac_(self.out.weight)  # no skip crosses this layer
        self.esa = ESA(outputs or width)

    def forward(self, features: Tensor) -> Tensor:
        residual = features
        for layer in (self.spatial, self.widen, self.narrow):
            residual = F.leaky_relu(layer(residual), SLOPE)
        return self.esa(self.out(features + residual))


class GDN(nn.Module):
    """Generalised divisive normalisation: x_i / sqrt(beta_i + sum_j gamma_ij x_j^2)."""

    def __init__(self, width: int) -> None:
        super().__init__()
        # Stored as roots, so both stay positive. A root of exactly 0 would get no gradient.
        self.root_gamma = nn.Parameter((0.1 * torch.eye(width) + 1e-4).sqrt()[:, :, None, None])
        self.root_beta = nn.Parameter(torch.ones(width))

    def forward(self, features: Tensor) -> Tensor:
        gamma, beta = self.root_gamma * self.root_gamma, self.root_beta * self.root_beta + 1e-4
        return features / F.conv2d(features * features, gamma, beta).sqrt()


class ACmix(nn.Module):
    """Local self-attention and a convolution that share their projections."""

    def __init__(self, width: int, window: int) -> None:
        super().__init__()
        self.window, self.depth = window, width // HEADS
        self.query, self.key, self.value = (conv(width, width) for _ in range(3))
        self.position = conv(2, self.depth)
        self.attend = WindowAttention(window)
        self.taps = nn.Conv2d(3 * HEADS, 9, 1, bias=False)
        self.shift = nn.Conv2d(9 * self.depth, width, 3, padding=1, groups=self.depth, bias=False)
        self.shift.weight.data.copy_(torch.eye(9).view(1, 9, 3, 3))
        self.shares = nn.Parameter(torch.full((2,), 0.5))

    def forward(self, features: Tensor) -> Tensor:
        query, key, value = self.query(features), self.key(features), self.value(features)
        height, width = features.shape[2:]
        # The position term depends on the offset alone, with a fixed step a pixel: the same
        # weights then suit every picture size.
        steps = (torch.arange(self.window, device=features.device) - self.window // 2) / 16
        offsets = self.position(torch.stack(torch.meshgrid(steps, steps, indexing="ij"))[None])
        border = [self.window // 2] * 4
        keys, values = F.pad(key, border, "replicate"), F.pad(value, border, "replicate")
        attended = self.attend(query, keys, values, offsets)
        stacked = torch.cat([query, key, value], 1).reshape(
            -1, 3 * HEADS, self.depth * height, width
        )
        taps = self.taps(stacked).reshape(-1, 9, self.depth, height, width).transpose(1, 2)
        convolved = self.shift(taps.reshape(-1, 9 * self.depth, height, width))
        return self.shares[0] * attended + self.shares[1] * convolved


class MixBlock(Opaque):
    """ACmix with GDN in place of batch normalisation, around a skip."""

    def __init__(self, width: int, window: int = 7) -> None:
        super().__init__()
        self.acmix = ACmix(width, window)
        self.gdn_in = GDN(width)
        self.out = nn.Conv2d(width, width, 1, bias=False)
        self.out.weight.data.mul_(0.1)
        self.gdn_out = GDN(width)

    def forward(self, features: Tensor) -> Tensor:
        return features + self.gdn_out(self.out(self.gdn_in(self.acmix(features))))


class PowerNorm(nn.Module):
    """Scales each picture's symbols to a mean |z|^2 of 1, which is 1/2 a real value."""

    def forward(self, symbols: Tensor) -> Tensor:
        symbols = symbols.float()
        return symbols / ((symbols * symbols).mean((1, 2, 3), keepdim=True) * 2 + 1e-8).sqrt()
