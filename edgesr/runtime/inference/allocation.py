"""Sharing a lower ratio's symbols among the parts of a picture by how much detail each has.

Each cell of positions sends its first channels, as many as one of four levels says, and a coded
map tells the levels. Cells are dealt into groups, each with its own map and its own share of the
symbols, so a map that does not arrive costs only its group all but the lowest level.
"""

import binascii
from functools import lru_cache
from typing import Iterable, Iterator, List, NamedTuple, Optional, Tuple

import numpy as np

from ..common.convolutional import ConvolutionalCode

CELLS = {2: 3, 4: 3, 8: 4}
"""A cell's side in positions, when a half, a quarter or an eighth of the symbols is sent."""
LEVELS = {2: (12, 24, 40, 64), 4: (5, 13, 24, 40), 8: (4, 8, 14, 28)}
"""Likewise the channels that it may send, in 64ths of the codec's."""
GROUP_CELLS = 64
MAP_POWER = 2.5
"""Against a mean of 1. Nearly every map then arrives at an SNR of 0 dB."""
LEAST_POSITIONS = 64
"""With fewer, the map would cost more than it gains."""
_GENERATORS = (0o117, 0o155)  # rate 1/2, free distance 10
_CHECK_BITS = 8


class _Group(NamedTuple):
    positions: np.ndarray
    """In a flattened channel, cell after cell."""
    sizes: np.ndarray
    """Positions in each cell."""
    room: int
    """Real values that it may send."""


class Allocation:
    """For grids of [channels, rows, columns], of which `kept` channels' worth is sent."""

    def __init__(self, channels: int, rows: int, columns: int, kept: int) -> None:
        self._shape = channels, rows, columns
        self._levels = channels * np.array(LEVELS[channels // kept]) // 64
        dealt = _dealt(rows, columns, CELLS[channels // kept])
        self._cells = len(dealt[0])
        self._code = ConvolutionalCode(_GENERATORS, 2 * self._cells + _CHECK_BITS)
        count, self._map_symbols = kept // 2 * rows * columns, len(dealt) * self._code.symbols
        self._energy = count - MAP_POWER * self._map_symbols
        """What the maps leave for the picture, when the symbols have a mean power of 1."""
        so_far = np.cumsum([0, *(dealt >= 0).sum((1, 2))], dtype=np.int64)
        self._ends = so_far * 2 * (count - self._map_symbols) // (rows * columns)
        self._groups = [
            _Group(cells[cells >= 0], (cells >= 0).sum(1), room)
            for cells, room in zip(dealt, np.diff(self._ends).tolist())
        ]

    def pack(self, grid: np.ndarray) -> np.ndarray:
        """complex64 symbols of mean power 1: the maps, then the values in pairs."""
        levels, parts = zip(*self._chosen(grid))
        values = np.concatenate(parts)
        values *= (self._energy / (float(np.square(values).sum()) or 1)) ** 0.5
        maps = [self._code.encode(_message(each)) * np.float32(MAP_POWER**0.5) for each in levels]
        return np.concatenate([*maps, values.view(np.complex64)])

    def unpack(self, symbols: np.ndarray) -> np.ndarray:
        """The float32 grid, with zeros for what was not sent or cannot be placed."""
        maps, values = np.split(np.ascontiguousarray(symbols, np.complex64), [self._map_symbols])
        messages = self._code.decode(maps.reshape(len(self._groups), -1))
        parts = np.split(values.view(np.float32), self._ends[1:-1])
        return self._placed([_levels_in(each, self._cells) for each in messages], parts)

    def _chosen(self, grid: np.ndarray) -> Iterator[Tuple[np.ndarray, np.ndarray]]:
        """Each group's levels, and the values that it sends."""
        flat = grid[: self._levels[-1]].reshape(self._levels[-1], -1)
        for group in self._groups:
            values = flat.take(group.positions, 1)
            levels = self._best_levels(group, values)
            yield levels, values[self._wanted(group, levels)][: group.room]

    def _best_levels(self, group: _Group, values: np.ndarray) -> np.ndarray:
        """The steps up that have the most power are taken first, until they overfill the room."""
        bands = np.split(np.square(values), self._levels[:-1])[1:]
        owners = np.repeat(np.arange(self._cells), group.sizes)
        energies = np.stack([np.bincount(owners, band.sum(0), self._cells) for band in bands], 1)
        costs = group.sizes[:, None] * np.diff(self._levels)
        powers = np.minimum.accumulate(energies / np.maximum(costs, 1), 1)  # steps come in order
        order = np.argsort(-powers.ravel(), kind="mergesort")
        spent = self._levels[0] * len(owners) + costs.take(order).cumsum()
        taken = order[: np.searchsorted(spent, group.room) + 1]
        return np.bincount(taken // len(bands), minlength=self._cells)

    def _wanted(self, group: _Group, levels: np.ndarray) -> np.ndarray:
        """[channel, position]. In that order, the lowest level is in its place under any map."""
        return np.arange(self._levels[-1])[:, None] < np.repeat(self._levels[levels], group.sizes)

    def _placed(self, levels: List[np.ndarray], parts: Iterable[np.ndarray]) -> np.ndarray:
        grid = np.zeros(self._shape, np.float32)
        flat = grid[: self._levels[-1]].reshape(self._levels[-1], -1)
        for group, chosen, part in zip(self._groups, levels, parts):
            wanted = self._wanted(group, chosen)
            places, values = np.flatnonzero(wanted)[: group.room], np.zeros_like(wanted, np.float32)
            values.put(places, part[: len(places)])
            flat[:, group.positions] = values
        return grid


@lru_cache(maxsize=4)
def allocation_of(channels: int, rows: int, columns: int, kept: int) -> Optional[Allocation]:
    """None where every position sends its first `kept` channels."""
    if kept == channels or rows * columns < LEAST_POSITIONS:
        return None
    return Allocation(channels, rows, columns, kept)


def _dealt(rows: int, columns: int, side: int) -> np.ndarray:
    """[group, cell, position] of places in a flattened channel, and -1 where there is none.

    Every group has cells from all over the picture, so each has its share of the detail.
    """
    down, across = -(-rows // side), -(-columns // side)
    places = np.full((down * side, across * side), -1)
    places[:rows, :columns] = np.arange(rows * columns).reshape(rows, columns)
    cells = places.reshape(down, side, across, side).swapaxes(1, 2).reshape(-1, side**2)
    cells, groups = np.random.RandomState(0).permutation(cells), -(-len(cells) // GROUP_CELLS)
    cells = np.concatenate([cells, np.full((-len(cells) % groups, side**2), -1)])
    return cells.reshape(-1, groups, side**2).swapaxes(0, 1)


def _message(levels: np.ndarray) -> int:
    """Two bits for each level, then the check."""
    bits = int("".join(map(str, levels.tolist())), 4)
    return bits << _CHECK_BITS | binascii.crc_hqx(bytes(levels.tolist()), 0xFFFF) & 0xFF


def _levels_in(message: int, count: int) -> np.ndarray:
    """All are the lowest if the check fails."""
    levels = np.array([message >> (_CHECK_BITS + 2 * place) & 3 for place in range(count)])[::-1]
    return levels * (_message(levels) == message)
