"""A first smooth fill of lost pixels, and a ceiling that keeps black black. Nothing is learned."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from edgesr.networks.layers import dilate, enlarge, shrink

# An output pixel is at most this many times the brightest input pixel around it.
MOST_GAIN = 3
CELL, RADIUS = 4, 6
"""KernelFill averages cells of this many pixels a side, out to this many cells away."""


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


class KernelFill(nn.Module):
    """`fill_holes` by inverse distance weighting. Its weights span all of FP16's range."""

    kernel: Tensor
    prior: Tensor

    def __init__(self) -> None:
        super().__init__()
        steps = torch.arange(-RADIUS, RADIUS + 1.0)
        kernel = 4000 * (steps[:, None] ** 2 + steps**2 + 0.5) ** -3
        self.register_buffer("kernel", kernel.repeat(4, 1, 1, 1), persistent=False)
        # Grey, where nothing in range has arrived.
        self.register_buffer("prior", 2e-4 * torch.tensor([0.5, 0.5, 0.5, 1]), persistent=False)

    def forward(self, picture: Tensor, lost: Tensor | None = None) -> Filled:
        if lost is None:
            return fill_holes(picture)
        kept = 1 - lost
        arrived = picture * kept
        cells = shrink(torch.cat([arrived, kept], 1), CELL)
        with torch.autocast(picture.device.type, enabled=False):
            sums = F.conv2d(cells, self.kernel, self.prior, padding=RADIUS, groups=4)
        colours, weights = sums.split([3, 1], 1)
        return Filled(arrived + lost * enlarge(colours / weights, CELL, "bilinear", lost), lost)


def ceiling(picture: Tensor, stride: int = 1) -> Tensor:
    """The most that the output may be, for each `stride` pixels: 0 in every zero 3x3 square.

    A covered lens is not quite zero, and the network's padding would show in its corners.
    """
    brightest = picture.amax(1, keepdim=True)
    around = dilate(F.max_pool2d(brightest, stride) if stride > 1 else brightest, 3)
    return torch.minimum(MOST_GAIN * around, (-512 * dilate(-around, 3)).clamp(0, 1))
