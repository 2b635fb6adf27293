"""A codec's two networks, for pictures of any size.

The symbols never depend on how a picture was tiled, so engines of different sizes, and models of
free size, understand each other.
"""

import logging
import math
from typing import Callable, Dict, Iterator, List, Optional, Tuple

import numpy as np

from ..backends import Backend, open_backend
from ..bundle import Bundle
from ..errors import EdgesrError
from ..frames import Size, size_of
from ..tiling import ALIGN, Span, infer_tiled, least_tile, plan_axis
from .header import model_tag
from .layout import check_count

log = logging.getLogger(__name__)

WHOLE_CELLS = 32768
"""A model of free size takes this many symbol positions at once: 1080p at stride 8."""
FREE_TILE_CELLS = 128
MARGIN = 16
"""Pixels beside a cut that are left to the next tile."""


class Codec:
    """Opens each network when it is first needed, so a sender never loads the decoder.

    `find_earlier` gives this model's earlier weights by their frames' tag, if it has them.
    """

    def __init__(
        self,
        bundle: Bundle,
        backend: str = "auto",
        threads: Optional[int] = None,
        find_earlier: Callable[[int], Optional[Bundle]] = lambda tag: None,
    ) -> None:
        bundle.graph("encoder")  # refuses a picture model
        self.bundle, self._options = bundle, (backend, threads)
        self._channels = bundle.symbol_channels or 0
        self._backends: Dict[str, Backend] = {}
        self._told = False
        self._find_earlier = find_earlier
        self._earlier: Dict[int, Codec] = {}

    def for_tag(self, tag: int) -> Optional["Codec"]:
        """The codec that can decode frames with this tag: this one, or its earlier weights."""
        if tag == model_tag(self.bundle.model_id):
            return self
        if tag not in self._earlier:
            bundle = self._find_earlier(tag)
            if bundle is None:
                return None
            log.info("Frames from the earlier weights %s are decoded with those.", bundle.name)
            self._earlier[tag] = Codec(bundle, *self._options)
        return self._earlier[tag]

    def open(self, graph: str) -> Backend:
        """The backend of "encoder" or "decoder"."""
        if graph not in self._backends:
            self._backends[graph] = open_backend(self.bundle, graph, *self._options)
        return self._backends[graph]

    def count(self, size: Size) -> int:
        """How many complex symbols a picture of this (width, height) becomes."""
        columns, rows = self._cells(size)
        return self._channels // 2 * rows * columns

    def encode(self, bgr: np.ndarray) -> np.ndarray:
        """uint8 HxWx3 BGR to complex64 symbols of mean power 1, by channel, row and column."""
        if bgr.dtype != np.uint8 or bgr.shape[2:] != (3,) or not bgr.size:
            raise EdgesrError(f"Expected a uint8 HxWx3 BGR picture, not {bgr.dtype} {bgr.shape}.")
        size, stride = size_of(bgr), self.bundle.stride
        check_count(self.count(size), "{}x{}".format(*size))
        rows, columns = self._plan(size)

        def strip(row: Span) -> np.ndarray:
            band = bgr[row.start * stride : row.stop * stride]
            tiles = (self._encode(band[:, x.start * stride : x.stop * stride]) for x in columns)
            return _stitch(tiles, columns, 2, match=not self.bundle.pilot)

        grid = _stitch(map(strip, rows), rows, 1, match=not self.bundle.pilot)
        if self.bundle.pilot:
            grid[-1] += 1 - grid[-1].mean()  # cropping and joining have moved it
        symbols = np.empty((self._channels // 2, *grid.shape[1:]), np.complex64)
        symbols.real, symbols.imag = grid[0::2], grid[1::2]
        symbols /= math.sqrt(2 * _energy(grid) / grid.size) or 1
        return symbols.ravel()

    def decode(self, symbols: np.ndarray, size: Size) -> np.ndarray:
        """Noisy symbols, erased ones as 0, to a uint8 BGR picture of this (width, height)."""
        if symbols.shape != (self.count(size),):
            raise EdgesrError(
                f"{self.bundle.name} needs {self.count(size):,} symbols for {size[0]}x{size[1]}, "
                f"not an array of shape {symbols.shape}."
            )
        columns, rows = self._cells(size)
        grid = np.empty((self._channels, rows, columns), np.float32)
        grid[0::2] = symbols.real.reshape(-1, rows, columns)
        grid[1::2] = symbols.imag.reshape(-1, rows, columns)
        down, across = self._plan(size)
        cells = grid.transpose(1, 2, 0)
        if len(down) == len(across) == 1:  # saves two transposing copies
            picture = self._decode(cells)
        else:
            picture = infer_tiled(cells, self._decode, down, across, self.bundle.stride)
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
            grid /= grid[-1].mean()  # undoes the tile's own power normalisation exactly
        return grid[:, :rows, :columns]

    def _decode(self, cells: np.ndarray) -> np.ndarray:
        """From float32 [row, column, channel]."""
        grid, (columns, rows), stride = cells.transpose(2, 0, 1), size_of(cells), self.bundle.stride
        if self.bundle.size:
            across, down = self._cells(self.bundle.size)
            # Mirrored and not zero: the decoder takes its scale from the statistics of its input.
            if (across, down) != (columns, rows):
                grid = np.pad(grid, ((0, 0), (0, down - rows), (0, across - columns)), "symmetric")
        return self.open("decoder").infer(grid[None])[: rows * stride, : columns * stride]

    def _plan(self, size: Size) -> Tuple[List[Span], List[Span]]:
        """Rows and columns of tiles, in symbol positions."""
        stride, cells = self.bundle.stride, self._cells(size)
        most = self.bundle.size or (FREE_TILE_CELLS * stride,) * 2
        if self.bundle.size is None and cells[0] * cells[1] <= WHOLE_CELLS:
            most = size
        if not self._told and (size[0] > most[0] or size[1] > most[1]):
            self._told = True
            log.info("%dx%d is coded in tiles of up to %dx%d.", *size, *most)
        return self._plan_axis(size[1], most[1]), self._plan_axis(size[0], most[0])

    def _plan_axis(self, length: int, most: int) -> List[Span]:
        stride = self.bundle.stride
        cells, tile = -(-length // stride), most // stride * stride
        if length <= most:
            return [Span(0, cells, 0, 0)]
        if tile < 2 * stride:
            raise EdgesrError(
                f"{self.bundle.folder} is too small to tile with. Export it with a larger --size."
            )
        margin, align = min(MARGIN, tile // 4), ALIGN * stride // math.gcd(ALIGN, stride)
        if self.bundle.size is None:
            tile = least_tile(cells * stride, tile, margin, align)
        spans = plan_axis(cells * stride, tile, margin, align)
        return [Span(*(place // stride for place in span)) for span in spans]

    def close(self) -> None:
        while self._backends:
            self._backends.popitem()[1].close()
        while self._earlier:
            self._earlier.popitem()[1].close()

    def __enter__(self) -> "Codec":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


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


def _energy(values: np.ndarray) -> float:
    # Not a dot product, which would leave BLAS threads spinning beside the network.
    return float(np.einsum("ijk,ijk->i", values, values).sum())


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
        old = _energy(lines[span.fade_start :][:shared])
        new = _energy(piece[span.fade_start - span.start :][:shared])
        cut = span.fade_start + shared // 2
        lines[cut : span.stop] = piece[cut - span.start :] * (
            math.sqrt(old / new) if match and new else 1
        )
    return lines.swapaxes(0, axis)
