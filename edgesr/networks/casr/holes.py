"""Telling lost blocks from true black, and a first smooth fill. Nothing here is learned."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from edgesr.networks.layers import shrink

BLOCK = 8
# A zero square of this many blocks a side is too large to be chance loss.
BLACK_BLOCKS = 5
# An output pixel is at most this many times the brightest input pixel around it.
MOST_GAIN = 3


class Filled(NamedTuple):
    picture: Tensor
    """[batch, 3, H, W] with the lost blocks filled."""
    lost: Tensor
    """[batch, 1, H, W], 1 in lost blocks."""
    lit: Tensor
    """[batch, 1, H, W], the output's ceiling: 0 where the scene itself is black."""


def _dilate(mask: Tensor, side: int) -> Tensor:
    return F.max_pool2d(mask, side, 1, side // 2)


def _close(mask: Tensor, side: int) -> Tensor:
    """Keep only the zeros that belong to a zero square of this side."""
    return 1 - _dilate(1 - _dilate(mask, side), side)


def _enlarge(maps: Tensor, factor: int, mode: str, like: Tensor) -> Tensor:
    """By exactly `factor`, then cropped: stretching to an odd size would shift the grid."""
    return F.interpolate(maps, scale_factor=factor, mode=mode)[
        :, :, : like.shape[2], : like.shape[3]
    ]


def _lost_pixels(nonzero: Tensor) -> Tensor:
    blocks = F.max_pool2d(nonzero, BLOCK, ceil_mode=True)
    outside_bars = blocks.amax(3, keepdim=True) * blocks.amax(2, keepdim=True)
    lost = (1 - blocks) * outside_bars * _close(blocks, BLACK_BLOCKS)
    return _enlarge(lost, BLOCK, "nearest", nonzero)


def fill_holes(picture: Tensor) -> Filled:
    """Fill a [batch, 3, H, W] picture in 0..1 from a pyramid of masked means."""
    brightest = picture.amax(1, keepdim=True)
    nonzero = (brightest * 512).clamp(0, 1)
    lost = _lost_pixels(nonzero)
    # `nonzero` is filled like a colour: a zero block amid black pixels comes out as black.
    levels = [(torch.cat([picture, nonzero], 1), lost)]
    for _ in range(4):
        sums, missing = (shrink(maps, 2) for maps in levels[-1])
        levels.append((sums, missing))
    sums, missing = (F.avg_pool2d(maps, 3, 1, 1, count_include_pad=False) for maps in levels[-1])
    around = sums / (1 - missing).clamp(0.01, 1)
    sums, missing = levels.pop()
    filled = sums + missing * around
    for sums, missing in reversed(levels):
        filled = sums + missing * _enlarge(filled, 2, "bilinear", sums)
    # A zero block that fills mostly black is black throughout, also where it touches a lamp.
    dark = _enlarge((4.5 - 8 * shrink(filled[:, 3:], BLOCK)).clamp(0, 1), BLOCK, "nearest", lost)
    lit = (8 * (filled[:, 3:] - lost * dark) - 3).clamp(0, 1)
    # A covered lens is not quite zero, and the network's padding would show in its corners.
    ceiling = _dilate(MOST_GAIN * brightest + lost, 3)
    return Filled(filled[:, :3], lost, torch.minimum(_close(lit, 3), ceiling))
