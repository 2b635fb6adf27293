"""A codec's two networks, for pictures of any size.

The symbols never depend on how a picture was tiled, so engines of different sizes, and models of
dynamic shape, understand each other.
"""

import math
from typing import Dict, Iterator, List, Optional

import numpy as np

from ..backends import Backend, open_backend
from ..bundle import Bundle
from ..common.closing import Closing
from ..common.errors import EdgesrError
from ..common.limits import check_count
from ..common.sizes import Size, size_of
from .packing import energy_of, level_of, pack, unpack
from .ratios import Ratio, halvings_for, ratios_of
from .tiling import Span, TilePlanner, crop, infer_tiled

WHOLE_CELLS = 32768
"""A model of dynamic shape takes this many symbol positions at once: 1080p at stride 8."""
DYNAMIC_TILE_CELLS = 128
MARGIN = 16
"""Pixels beside a cut that are left to the next tile."""
NOTICE = "%dx%d is coded in tiles of up to %dx%d."


class Codec(Closing):
    """Opens each network when it is first needed, so a sender never loads the decoder."""

    def __init__(
        self, bundle: Bundle, backend: str = "auto", threads: Optional[int] = None
    ) -> None:
        bundle.graph("encoder")  # refuses a picture model
        self.bundle, self.options, stride = bundle, (backend, threads), bundle.stride
        self._channels, self._pilot = bundle.symbol_channels or 0, bundle.least_channels - 1
        self.ratios = ratios_of(bundle)
        self._backends: Dict[str, Backend] = {}
        whole, side = WHOLE_CELLS * stride**2, DYNAMIC_TILE_CELLS * stride
        self._planner = TilePlanner(bundle, whole, side, lambda: MARGIN, NOTICE, stride)

    def open(self, graph: str) -> Backend:
        """The backend of "encoder" or "decoder"."""
        if graph not in self._backends:
            self._backends[graph] = open_backend(self.bundle, graph, *self.options)
        return self._backends[graph]

    def count(self, size: Size, ratio: Ratio = None) -> int:
        """How many complex symbols a picture of this (width, height) becomes."""
        columns, rows = self._cells(size)
        return (self._channels >> halvings_for(self.bundle, ratio)) // 2 * rows * columns

    def encode(self, bgr: np.ndarray, ratio: Ratio = None) -> np.ndarray:
        """uint8 HxWx3 BGR to complex64 symbols of mean power 1.

        `ratio` is one of `ratios`, such as "1/24". A lower one keeps the first channels only: of an
        adaptive codec, more of them where the picture has more detail.
        """
        if bgr.dtype != np.uint8 or bgr.shape[2:] != (3,) or not bgr.size:
            raise EdgesrError(f"Expected a uint8 HxWx3 BGR picture, not {bgr.dtype} {bgr.shape}.")
        size, stride = size_of(bgr), self.bundle.stride
        check_count(self.count(size), "{}x{}".format(*size))
        kept = self._channels >> halvings_for(self.bundle, ratio)
        rows, columns = self._planner.plan(size)

        def strip(row: Span) -> np.ndarray:
            tiles = (self._encode(crop(bgr, row, column, stride)) for column in columns)
            return _stitch(tiles, columns, 2, match=not self.bundle.pilot)

        grid = _stitch(map(strip, rows), rows, 1, match=not self.bundle.pilot)
        if self.bundle.pilot:
            grid[self._pilot] += 1 - grid[self._pilot].mean()  # cropping and joining have moved it
        return pack(grid, kept, self.bundle.adaptive)

    def decode(self, symbols: np.ndarray, size: Size) -> np.ndarray:
        """Noisy symbols, erased ones as 0, to a uint8 BGR picture of this (width, height).

        Their number tells the ratio.
        """
        counts = [self.count(size, ratio) for ratio in self.ratios]
        if symbols.ndim != 1 or len(symbols) not in counts:
            raise EdgesrError(
                f"{self.bundle.name} needs {' or '.join(map('{:,}'.format, counts))} symbols for "
                f"{size[0]}x{size[1]}, not an array of shape {symbols.shape}."
            )
        columns, rows = self._cells(size)
        grid = unpack(symbols, (self._channels, rows, columns), self.bundle.adaptive)
        (down, across), stride = self._planner.plan(size), self.bundle.stride
        cells, level = grid.transpose(1, 2, 0), level_of(grid[self._pilot])
        if len(down) == len(across) == 1:  # saves two transposing copies
            picture = self._decode(cells, level)
        else:
            picture = infer_tiled(
                lambda *tile: self._decode(crop(cells, *tile), level), down, across, stride
            )
        return np.ascontiguousarray(picture[: size[1], : size[0]])

    def _cells(self, size: Size) -> Size:
        return -(-size[0] // self.bundle.stride), -(-size[1] // self.bundle.stride)

    def _encode(self, tile: np.ndarray) -> np.ndarray:
        """To float32 [channel, row, column]."""
        size = size_of(tile)
        for axis, length in zip((1, 0), self.bundle.size or size):
            tile = _extend(tile, axis, length, self.bundle.stride)
        columns, rows = self._cells(size)
        grid = self.open("encoder").infer(np.ascontiguousarray(tile))[0]
        if self.bundle.pilot:
            grid /= grid[self._pilot].mean()  # undoes the tile's own power normalisation exactly
        return grid[:, :rows, :columns]

    def _decode(self, cells: np.ndarray, level: float) -> np.ndarray:
        """From float32 [row, column, channel]. `level` is the pilot's over the whole picture."""
        grid, (columns, rows), stride = cells.transpose(2, 0, 1), size_of(cells), self.bundle.stride
        if self.bundle.size:
            across, down = self._cells(self.bundle.size)
            # Mirrored and not zero: the decoder takes its scale from the statistics of its input.
            if (across, down) != (columns, rows):
                grid = np.pad(grid, ((0, 0), (0, down - rows), (0, across - columns)), "symmetric")
        # The decoder would take a tile's own mean for the pilot, and give each another contrast.
        shift = level - level_of(grid[self._pilot])
        if self.bundle.pilot and shift:
            grid = grid.copy()
            grid[self._pilot] += shift * (grid[self._pilot] != 0)
        return self.open("decoder").infer(grid[None])[: rows * stride, : columns * stride]

    def close(self) -> None:
        while self._backends:
            self._backends.popitem()[1].close()


def _extend(tile: np.ndarray, axis: int, length: int, stride: int) -> np.ndarray:
    """Pad to `length` so that the picture's own symbols hardly change.

    As the encoder does, the edge pixel fills the last cell. Later cells repeat that cell's mean,
    since neighbouring means are coded as differences and a thin dark border must not become a wall.
    """
    lines = tile.swapaxes(0, axis)
    if len(lines) == length:
        return tile
    cells = min(-(-len(lines) // stride) * stride, length)
    padded = np.empty((length, *lines.shape[1:]), np.uint8)
    padded[: len(lines)], padded[len(lines) : cells] = lines, lines[-1]
    padded[cells:] = padded[:cells][-stride:].mean(0).round()
    return padded.swapaxes(0, axis)


def _stitch(pieces: Iterator[np.ndarray], spans: List[Span], axis: int, match: bool) -> np.ndarray:
    """Join tiles of symbols. With `match`, their overlap tells how to bring them to one scale."""
    first = next(pieces)
    if len(spans) == 1:
        return first
    first = first.swapaxes(0, axis)
    lines = np.empty((spans[-1].stop, *first.shape[1:]), np.float32)
    lines[: len(first)] = first
    for span, tile in zip(spans[1:], pieces):
        piece, shared = tile.swapaxes(0, axis), max(span.fade_stop - span.fade_start, 1)
        old = energy_of(lines[span.fade_start :][:shared])
        new = energy_of(piece[span.fade_start - span.start :][:shared])
        cut = span.fade_start + shared // 2
        lines[cut : span.stop] = piece[cut - span.start :] * (
            math.sqrt(old / new) if match and new else 1
        )
    return lines.swapaxes(0, axis)
