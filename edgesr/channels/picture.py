"""DCDM, the differentiable channel distortion module (CASR-Net paper, section 2.2).

Pictures are [batch, 3, H, W] in 0..1. In order: multipath fading, Gaussian noise, lost blocks,
then clipping and rounding to 8 bits.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from edgesr.channels.config import PictureLink
from edgesr.channels.generator import Generator

TAPS = 5
# Left free, a learnable channel turns perfect, since that lowers the loss. These bound its
# drift from the configured link. The K factor cannot drift at all.
MAX_TAP_DRIFT = 0.5  # natural log of a tap's power
MAX_PHASE_DRIFT = math.pi / 4
MAX_NOISE_DRIFT_DB = 1.0
MAX_LOSS_DRIFT = 0.2  # relative
MASK_TEMPERATURE = 0.3


class Damage(NamedTuple):
    """One draw of the channel, which can be applied to more than one picture."""

    taps: Tensor
    """[batch, 1, 5, 5], summing to 1."""
    noise: Tensor
    """Shaped like the pictures."""
    kept: Tensor
    """[batch, 1, H, W], 0 in lost blocks."""

    @property
    def lost(self) -> Tensor:
        return 1 - self.kept.detach()

    def apply(self, pictures: Tensor, top: int = 255) -> Tensor:
        # Clipped first: a clip passes no gradient at its bounds, where every lost pixel lies.
        received = (fade(pictures, self.taps) + self.noise).clamp(0, 1) * self.kept
        rounded = (received * top).round() / top
        return rounded.detach() + (received - received.detach())


def fade(pictures: Tensor, taps: Tensor) -> Tensor:
    """Eqs. 4 to 6, where H is the FFT of the taps: a circular convolution."""
    height, width = pictures.shape[2:]
    delay = torch.arange(TAPS, device=taps.device) - TAPS // 2

    def phases(frequencies: Tensor) -> Tensor:
        return torch.exp(-2j * math.pi * frequencies.to(taps.device)[:, None] * delay)

    down, across = phases(torch.fft.fftfreq(height)), phases(torch.fft.rfftfreq(width))
    response = down @ taps.to(down.dtype) @ across.T
    return torch.fft.irfft2(torch.fft.rfft2(pictures) * response, s=(height, width))


class DCDM(nn.Module):
    log_profile: Tensor

    def __init__(self, link: PictureLink) -> None:
        super().__init__()
        self.link = link
        delay = (torch.arange(TAPS) - TAPS // 2).abs().float()
        self.register_buffer("log_profile", -(delay[:, None] + delay), persistent=False)
        self.tap_power = nn.Parameter(torch.zeros(TAPS, TAPS))
        self.tap_phase = nn.Parameter(torch.zeros(TAPS, TAPS))
        self.noise_hidden = nn.Linear(1, 8)
        self.noise_out = nn.Parameter(torch.zeros(8, 1))
        self.loss_drift = nn.Parameter(torch.zeros(()))
        self.requires_grad_(link.learnable)

    def forward(self, pictures: Tensor, generator: Generator) -> Tensor:
        return self.draw(pictures, generator).apply(pictures)

    def draw(self, pictures: Tensor, generator: Generator) -> Damage:
        batch = len(pictures)
        damaged = generator.per_sample(batch) >= self.link.clean_share
        fading, noise, loss = (
            damaged & (generator.per_sample(batch) >= self.link.skip_share) for _ in range(3)
        )
        return Damage(
            self._taps(fading, generator),
            self._noise(pictures, generator) * noise,
            self._kept(pictures, loss, generator),
        )

    def _taps(self, active: Tensor, generator: Generator) -> Tensor:
        centre = (self.log_profile == 0).float()
        k_db = generator.per_sample(len(active), self.link.k_db or (math.inf, math.inf))
        scattered = active / (1 + 10 ** (k_db / 10))  # 1 / (K + 1)
        drift = MAX_TAP_DRIFT * self.tap_power.tanh()
        profile = (self.log_profile + drift).flatten().softmax(0).view(TAPS, TAPS)
        # The phase moves a tap's power between a random echo and a steady one.
        phase = MAX_PHASE_DRIFT * self.tap_phase.tanh()
        echoes = generator.normal(len(active), 1, TAPS, TAPS) * phase.cos() + phase.sin()
        taps = (1 - scattered).sqrt() * centre + scattered.sqrt() * profile.sqrt() * echoes
        return taps + (1 - taps.sum((2, 3), keepdim=True)) * profile  # the receiver's gain control

    def _noise(self, pictures: Tensor, generator: Generator) -> Tensor:
        if self.link.snr_db is None:
            return torch.zeros_like(pictures)
        snr_db = generator.per_sample(len(pictures), self.link.snr_db)
        drift = (self.noise_hidden(snr_db / 20).tanh() @ self.noise_out).tanh()
        rms = pictures.detach().square().mean((1, 2, 3), keepdim=True).sqrt()
        return (
            generator.normal(*pictures.shape)
            * rms
            * 10 ** ((MAX_NOISE_DRIFT_DB * drift - snr_db) / 20)
        )

    def _kept(self, pictures: Tensor, active: Tensor, generator: Generator) -> Tensor:
        batch, _, height, width = pictures.shape
        drift = 1 + MAX_LOSS_DRIFT * self.loss_drift.tanh()
        chance = generator.per_sample(batch, self.link.loss) * active * drift
        pick = (generator.per_sample(batch) * len(self.link.blocks)).floor()
        kept = pictures.new_zeros(batch, 1, height, width)
        for index, block in enumerate(self.link.blocks):
            roll = generator.uniform(batch, 1, -(-height // block), -(-width // block))
            # Hard zeros go forward, as a receiver sees them; the relaxed mask gives the gradient.
            relaxed = ((roll.logit(1e-6) - chance.logit(1e-6)) / MASK_TEMPERATURE).sigmoid()
            blocks = ((roll >= chance) + (relaxed - relaxed.detach())) * (pick == index)
            kept = kept + F.interpolate(blocks, scale_factor=block)[:, :, :height, :width]
        return kept
