"""Between a codec's grid, float32 [channel, row, column], and the complex symbols that are sent."""

import math
from typing import Tuple

import numpy as np

from .allocation import allocation_of

COLOURS = 3
"""An adaptive codec's first channels hold mostly the mean of each colour."""
FULL_MEAN_POSITIONS = 64


def pack(grid: np.ndarray, kept: int, adaptive: bool) -> np.ndarray:
    """complex64 symbols of mean power 1, as many as `kept` channels hold. It may alter `grid`."""
    if adaptive:
        _scale_means(grid, _mean_gain(grid))
        allocation = allocation_of(*grid.shape, kept)
        if allocation:
            return allocation.pack(grid)
    symbols = np.empty((kept // 2, *grid.shape[1:]), np.complex64)
    symbols.real, symbols.imag = grid[0:kept:2], grid[1:kept:2]
    symbols /= math.sqrt(energy_of(grid[:kept]) / symbols.size) or 1
    return symbols.ravel()


def unpack(symbols: np.ndarray, shape: Tuple[int, int, int], adaptive: bool) -> np.ndarray:
    """The grid of this shape. What was not sent is 0, as if it were erased."""
    sent = symbols.reshape(-1, *shape[1:])
    allocation = allocation_of(*shape, 2 * len(sent)) if adaptive else None
    if allocation:
        grid = allocation.unpack(symbols)
    else:
        grid = np.zeros(shape, np.float32)
        grid[0::2][: len(sent)], grid[1::2][: len(sent)] = sent.real, sent.imag
    if adaptive:
        _scale_means(grid, 1 / _mean_gain(grid))
    return grid


def level_of(channel: np.ndarray) -> float:
    """The mean of what was not erased."""
    return float(channel.sum()) / max(int(np.count_nonzero(channel)), 1)


def energy_of(values: np.ndarray) -> float:
    # Not a dot product, which would leave BLAS threads spinning beside the network.
    return float(np.einsum("ijk,ijk->i", values, values).sum())


def _mean_gain(grid: np.ndarray) -> float:
    """Every position repeats a channel's mean, so the more there are, the less power it needs."""
    return float(min(FULL_MEAN_POSITIONS / grid[0].size, 1) ** 0.25)


def _scale_means(grid: np.ndarray, gain: float) -> None:
    for channel in grid[:COLOURS]:
        channel += (gain - 1) * level_of(channel) * (channel != 0)
