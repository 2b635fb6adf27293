"""A first smooth fill of lost pixels, and a ceiling that keeps black black. Nothing is learned."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from edgesr.networks.layers import dilate, enlarge, shrink

# An output pixel is at most this many times the brightest input pixel around it.
MOST_GAIN = 3


class Filled(NamedTuple):
    picture: Tensor
    """[batch, 3, H, W] with the lost pixels filled."""
    lost: Tensor
    """[batch, 1, H, W], 1 where a pixel is lost."""


def fill_holes(picture: Tensor, lost: Tensor | None = None) -> Filled:
    """Fill a [batch, 3, H, W] picture in 0..1 from a pyramid of masked means."""
    if lost is None:
        return Filled(picture, torch.zeros_like(picture[:, :1]))
    levels = [(picture * (1 - lost), lost)]
    for _ in range(4):
        sums, missing = (shrink(maps, 2) for maps in levels[-1])
        levels.append((sums, missing))
    sums, missing = (F.avg_pool2d(maps, 3, 1, 1, count_include_pad=False) for maps in levels[-1])
    around = sums / (1 - missing).clamp(0.01, 1)
    sums, missing = levels.pop()
    filled = sums + missing * around
    for sums, missing in reversed(levels):
        filled = sums + missing * enlarge(filled, 2, "bilinear", sums)
    return Filled(filled, lost)


def ceiling(picture: Tensor) -> Tensor:
    """[batch, 1, H, W]: the most that the output may be. It is 0 in every zero 3x3 square.

    A covered lens is not quite zero, and the network's padding would show in its corners.
    """
    around = dilate(picture.amax(1, keepdim=True), 3)
    return torch.minimum(MOST_GAIN * around, (-512 * dilate(-around, 3)).clamp(0, 1))
