"""The symbol channel: slow Rayleigh fading, complex AWGN and packet erasure."""

import math

import torch
from torch import Tensor

from edgesr.channels.config import SymbolLink
from edgesr.channels.generator import Generator

PILOT_SHARE = 0.02
"""Pilots for each data symbol, from which an equalising receiver estimates the gain."""


def to_complex(symbols: Tensor) -> Tensor:
    """[batch, 2C, h, w] reals, I and Q in turn, to [batch, C, h, w] complex symbols."""
    return torch.complex(symbols[:, 0::2], symbols[:, 1::2])


def to_real(symbols: Tensor) -> Tensor:
    return torch.stack([symbols.real, symbols.imag], 2).flatten(1, 2)


def transmit(symbols: Tensor, link: SymbolLink, generator: Generator, packet: int = 1) -> Tensor:
    """Send complex [batch, C, h, w] symbols of unit mean power; erased ones come back as 0.

    Packets are runs of `packet` symbols. The default is what an interleaver makes of them.
    """
    batch, count = len(symbols), symbols[0].numel()

    def gaussian(*shape: int) -> Tensor:  # CN(0, 1)
        return torch.complex(generator.normal(*shape), generator.normal(*shape)) / math.sqrt(2)

    sigma = 10 ** (-generator.per_sample(batch, link.snr_db) / 20)
    noise = sigma * gaussian(*symbols.shape)
    if link.fading == "none":
        received = symbols + noise
    else:
        gain = gaussian(batch, 1, 1, 1)
        received = gain * symbols + noise
        if link.fading == "rayleigh":
            # The mean of n unit pilots is the gain plus noise of variance sigma^2 / n.
            error = sigma * gaussian(batch, 1, 1, 1) / math.sqrt(max(PILOT_SHARE * count, 1))
            received = received / (gain + error)
    if link.loss[1] == 0:
        return received
    chance = generator.per_sample(batch, link.loss) * (
        generator.per_sample(batch) >= link.lossless_share
    )
    kept = generator.uniform(batch, -(-count // packet)) >= chance.view(batch, 1)
    return received * kept.repeat_interleave(packet, 1)[:, :count].view(symbols.shape)
