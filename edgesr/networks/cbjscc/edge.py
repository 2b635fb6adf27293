"""The edge layout of CBJSCC: a linear codec that the paper's blocks correct at stride 8 and up.

Untrained, it sends the strongest 8x8 DCT coefficients, each scaled by the inverse root of its
usual size. The blocks learn a gain and an offset for every coefficient.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from edgesr.networks.cbjscc.blocks import IRAB, MixBlock, PowerNorm
from edgesr.networks.config import Stage
from edgesr.networks.layers import Trunk, conv, damped, pixel_shuffle

BLOCK = 8
COEFFICIENTS = 128
EMPHASISED = 8
MIX_WIDTH = 16
PILOT = 1.0


def channel_order(means_first: bool) -> Tensor:
    """Each channel's rank in strength. The three colours' means have ranks 0, 1 and 5."""
    first = [0, 1, 5, 2, 3, 4] if means_first else []
    return torch.tensor([*first, *range(len(first), COEFFICIENTS)])


def _transform(means_first: bool) -> tuple[Tensor, Tensor]:
    """Orthonormal [128, 3, 8, 8] colour DCT kernels, strongest first, and the gain of each."""
    index = torch.arange(BLOCK, dtype=torch.float32)
    dct = F.normalize(torch.cos(math.pi * index[:, None] * (index + 0.5) / BLOCK), dim=1)
    colours = F.normalize(torch.tensor([[1.0, 1, 1], [1, 0, -1], [1, -2, 1]]), dim=1)
    kernels = torch.einsum("kc,uy,vx->kuvcyx", colours, dct, dct).flatten(0, 2)
    # Spread of each coefficient in photographs: a power law, weaker and steeper in colour.
    frequency = torch.hypot(index[:, None], index) + 0.4
    laws = [(0.7, 1.45), (0.13, 1.7), (0.055, 1.7)]
    spread = torch.stack([size * frequency**-slope for size, slope in laws]).flatten()
    # The small ramp settles ties the same way on every machine.
    order = (spread.log() - 1e-4 * torch.arange(len(spread))).argsort(descending=True)
    kept = order[channel_order(means_first)]
    return kernels[kept], 2 * spread[kept].rsqrt()


def _full_precision(tensor: Tensor) -> torch.autocast:
    """bfloat16 has too few digits for a path that must reach 40 dB."""
    return torch.autocast("cuda" if tensor.is_cuda else "cpu", enabled=False)


class Emphasis(nn.Module):
    """Sends mostly the differences between neighbouring blocks' mean colours, or undoes that.

    The means change slowly, yet would take almost half of the power.
    """

    kernels: Tensor

    def __init__(self, undo: bool, means_first: bool) -> None:
        super().__init__()
        self.side = 13 if undo else 3
        blur = (1 + torch.cos(2 * math.pi * torch.fft.fftfreq(self.side))) / 2
        response = 2.5 * (1 - 0.8 * blur.outer(blur))
        # Of the first channels, those that hold a mean are filtered and the rest pass.
        is_mean = _transform(means_first)[0][:EMPHASISED].std((2, 3)).amax(1) < 1e-6
        responses = torch.where(is_mean[:, None, None], 1 / response if undo else response, 1.0)
        kernels = torch.fft.fftshift(torch.fft.ifft2(responses).real, (1, 2))
        self.register_buffer("kernels", kernels[:, None].contiguous(), persistent=False)

    def forward(self, symbols: Tensor) -> Tensor:
        with _full_precision(symbols):
            padded = F.pad(symbols[:, :EMPHASISED], [self.side // 2] * 4, "replicate")
            filtered = F.conv2d(padded, self.kernels, groups=EMPHASISED)
            return torch.cat([filtered, symbols[:, EMPHASISED:]], 1)


class Corrector(nn.Module):
    """Features at stride 8 to a gain for each symbol channel and `offsets` offsets."""

    def __init__(self, stages: list[Stage], channels: int, offsets: int) -> None:
        super().__init__()
        self.trunk = Trunk(stages, [IRAB] * len(stages))
        self.mix_in = conv(stages[-1].width, MIX_WIDTH)
        self.mix = MixBlock(MIX_WIDTH, window=3)
        self.mix_out = damped(conv(MIX_WIDTH, stages[-1].width))
        self.gain = damped(conv(stages[0].width, channels), gain=0.02)
        self.offset = damped(conv(stages[0].width, offsets), gain=0.02)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        features = self.trunk(features, lambda x: x + self.mix_out(self.mix(self.mix_in(x))))
        return 1 + self.gain(features).float(), self.offset(features).float()

    def fixed_layers(self) -> list[nn.Module]:
        return [self.mix_in, self.gain, self.offset]


@torch.no_grad()
def _reorder(readers: list[nn.Conv2d], corrector: Corrector, order: Tensor) -> None:
    for layer in readers:
        layer.weight.copy_(layer.weight[:, order[: layer.in_channels]])
    for tensor in (*corrector.gain.parameters(), *corrector.offset.parameters()):
        tensor.copy_(tensor[order[: len(tensor)]])


class EdgeEncoder(nn.Module):
    analysis: Tensor
    centre: Tensor

    def __init__(self, stages: list[Stage], channels: int, pilot: int, means_first: bool) -> None:
        super().__init__()
        self.channels, self.pilot = channels, pilot
        kernels, gains = _transform(means_first)
        self.register_buffer("analysis", kernels * gains.view(-1, 1, 1, 1), persistent=False)
        self.register_buffer("centre", -0.45 * self.analysis.sum((1, 2, 3)), persistent=False)
        self.stem = conv(COEFFICIENTS, stages[0].width)
        self.corrector = Corrector(stages, channels, channels)
        self.emphasis = Emphasis(False, means_first)
        self.power = PowerNorm()

    def forward(self, picture: Tensor) -> Tensor:
        with _full_precision(picture):
            coefficients = F.conv2d(picture, self.analysis, self.centre, stride=BLOCK)
        gain, offset = self.corrector(self.stem(coefficients))
        symbols = self.emphasis(coefficients[:, : self.channels] * gain + offset)
        # One channel's mean is a pilot: it tells the decoder what PowerNorm divided by.
        before, pilot = symbols[:, : self.pilot], symbols[:, self.pilot : self.pilot + 1]
        after = [symbols[:, self.pilot + 1 :]] if self.pilot + 1 < self.channels else []
        pilot = pilot + (PILOT - pilot.mean((2, 3), keepdim=True))
        return self.power(torch.cat([before, pilot, *after], 1))

    def reorder(self, order: Tensor) -> None:
        """Give each channel the weights that channel `order` had."""
        _reorder([self.stem], self.corrector, order)

    def fixed_layers(self) -> list[nn.Module]:
        return self.corrector.fixed_layers()


class EdgeDecoder(nn.Module):
    synthesis: Tensor
    centre: Tensor

    def __init__(self, stages: list[Stage], channels: int, pilot: int, means_first: bool) -> None:
        super().__init__()
        self.channels, self.pilot = channels, pilot
        kernels, gains = _transform(means_first)
        synthesis = (kernels.flatten(1) / gains[:, None]).T[:, :, None, None].contiguous()
        self.register_buffer("synthesis", synthesis, persistent=False)
        self.register_buffer("centre", torch.full((len(synthesis),), 0.45), persistent=False)
        self.emphasis = Emphasis(True, means_first)
        self.stem = conv(channels, stages[0].width)
        self.erasures = conv(channels, stages[0].width)
        self.corrector = Corrector(stages, channels, COEFFICIENTS)
        self.expect_pilot(pilot, PILOT)

    @torch.no_grad()
    def expect_pilot(self, channel: int, mean: float) -> None:
        """Shift the biases, so that this much more mean in a channel leaves the picture alone."""
        self.stem.get_parameter("bias").sub_(mean * self.stem.weight[:, channel, 0, 0])
        self.corrector.offset.get_parameter("bias")[channel] -= mean

    def reorder(self, order: Tensor) -> None:
        _reorder([self.stem, self.erasures], self.corrector, order)

    def forward(self, symbols: Tensor) -> Tensor:
        arrived = symbols.abs().clamp(0, 2**-12) * 2**12  # an erased symbol is exactly zero
        channel = slice(self.pilot, self.pilot + 1)
        pilot, share = (maps[:, channel].mean((2, 3), keepdim=True) for maps in (symbols, arrived))
        symbols = self.emphasis(symbols * (PILOT * share / pilot.clamp(0.1, 16)))
        gain, offset = self.corrector(self.stem(symbols) + self.erasures(1 - arrived))
        sent = symbols * gain + offset[:, : self.channels]
        coefficients = torch.cat([sent, offset[:, self.channels :]], 1)
        with _full_precision(symbols):
            return pixel_shuffle(
                F.conv2d(coefficients, self.synthesis, self.centre).contiguous(), BLOCK
            )

    def fixed_layers(self) -> list[nn.Module]:
        return self.corrector.fixed_layers()
