"""Cutting a picture into overlapping tiles, and joining their results without a seam."""

import logging
import math
from typing import Callable, Iterator, List, NamedTuple, Optional, Tuple

import cv2
import numpy as np

from ..bundle import Bundle
from ..common.errors import EdgesrError
from ..common.sizes import Size, size_of

log = logging.getLogger(__name__)

ALIGN = 16
"""Tiles start on this grid, so that lost blocks and strided layers line up as in the whole."""
MIN_FADE = 8
MAX_FADE = 32
VISIBLE_LEVELS = 0.1
"""A mean change, in 8-bit levels, that counts as one."""

Infer = Callable[[np.ndarray], np.ndarray]


class Span(NamedTuple):
    """One tile along one axis, in input pixels."""

    start: int
    stop: int
    fade_start: int
    """Before this the earlier tile is used alone."""
    fade_stop: int
    """From here this tile is used alone, until the next one fades in."""


def plan_axis(length: int, tile: int, margin: int, align: int = ALIGN) -> List[Span]:
    """The fewest tiles of at most `tile` pixels that cover `length`, spread evenly.

    No pixel is taken from within `margin` of a cut, unless the tile is too small for that.
    """
    if length <= tile:
        return [Span(0, length, 0, 0)]
    while align > 1 and align > tile // 2:
        align //= 2
    step = max(align, (tile - 2 * margin - MIN_FADE) // align * align)
    last = -(-(length - tile) // align)  # the last start, in grid cells
    gaps = -(-last * align // step)
    spans = [Span(0, tile, 0, 0)]
    for index in range(1, gaps + 1):
        start = index * last // gaps * align
        overlap = spans[-1].stop - start
        fade = min(max(overlap - 2 * margin, min(overlap, MIN_FADE)), MAX_FADE)
        fade_start = start + (overlap - fade) // 2
        spans.append(Span(start, min(start + tile, length), fade_start, fade_start + fade))
    return spans


def least_tile(length: int, most: int, margin: int, align: int = ALIGN) -> int:
    """For a dynamic shape: the smallest tile that needs no more tiles than `most` would."""
    count = len(plan_axis(length, most, margin, align))
    smaller = range(4 * align + 2 * margin // align * align, most, align)
    return next((n for n in smaller if len(plan_axis(length, n, margin, align)) <= count), most)


class TilePlanner:
    """Plans the tiles for a bundle, in units of `unit` pixels.

    A bundle of dynamic shape takes up to `whole_pixels` at once, and else tiles of up to `side`.
    `margin` gives the pixels beside a cut that are left to the next tile. `notice` is logged once.
    """

    def __init__(
        self,
        bundle: Bundle,
        whole_pixels: int,
        side: int,
        margin: Callable[[], int],
        notice: str,
        unit: int = 1,
    ) -> None:
        self._bundle, self._whole_pixels, self._side = bundle, whole_pixels, side
        self._find_margin, self._notice, self._unit = margin, notice, unit
        self._margin: Optional[int] = None

    def plan(self, size: Size) -> Tuple[List[Span], List[Span]]:
        """The rows and the columns of tiles for a picture of (width, height)."""
        small = size[0] * size[1] <= self._whole_pixels
        most = self._bundle.size or (size if small else (self._side, self._side))
        if self._margin is None and (size[0] > most[0] or size[1] > most[1]):
            log.info(self._notice, *size, *most)
            self._margin = self._find_margin()
        return self._plan_axis(size[1], most[1]), self._plan_axis(size[0], most[0])

    def _plan_axis(self, length: int, most: int) -> List[Span]:
        unit, stride = self._unit, self._bundle.stride
        units, tile = -(-length // unit), most // unit * unit
        if length <= most:
            return [Span(0, units, 0, 0)]
        if unit > 1 and tile < 2 * unit:
            raise EdgesrError(
                f"{self._bundle.folder} is too small to tile with. Export it with a larger --size."
            )
        margin, align = min(self._margin or 0, tile // 4), ALIGN * stride // math.gcd(ALIGN, stride)
        if self._bundle.size is None:
            tile = least_tile(units * unit, tile, margin, align)
        spans = plan_axis(units * unit, tile, margin, align)
        return [Span(*(place // unit for place in span)) for span in spans]


def crop(pixels: np.ndarray, row: Span, column: Span, unit: int = 1) -> np.ndarray:
    rows, columns = (slice(span.start * unit, span.stop * unit) for span in (row, column))
    return np.ascontiguousarray(pixels[rows, columns])


def padded(pixels: np.ndarray, size: Size) -> np.ndarray:
    """HW or HWC pixels, grown to (width, height) for a model of that fixed size."""
    if size_of(pixels) == size:
        return pixels
    below, right = size[1] - pixels.shape[0], size[0] - pixels.shape[1]
    # Repeating the edge pixel keeps mirrored lost blocks on the grid.
    return cv2.copyMakeBorder(pixels, 0, below, 0, right, cv2.BORDER_REFLECT)


def infer_tiled(
    infer: Callable[[Span, Span], np.ndarray], rows: List[Span], columns: List[Span], scale: int
) -> np.ndarray:
    """Join the HWC results of `infer(row, column)`, each `scale` times its tile's size."""

    def strip(row: Span) -> np.ndarray:
        return _join((infer(row, column) for column in columns), columns, scale, axis=1)

    return _join(map(strip, rows), rows, scale, axis=0)


def _join(pieces: Iterator[np.ndarray], spans: List[Span], scale: int, axis: int) -> np.ndarray:
    if len(spans) == 1:
        return next(pieces)
    first = next(pieces)
    shape = list(first.shape)
    shape[axis] = spans[-1].stop * scale
    whole = np.empty(shape, first.dtype)
    lines = whole.swapaxes(0, axis)
    lines[: first.shape[axis]] = first.swapaxes(0, axis)
    del first  # a strip of a large picture is large too
    for span in spans[1:]:
        _paste(lines, next(pieces).swapaxes(0, axis), Span(*(place * scale for place in span)))
    return whole


def _paste(lines: np.ndarray, piece: np.ndarray, span: Span) -> None:
    """Fade `piece` into `lines` along the first axis."""
    lines[span.fade_stop : span.stop] = piece[span.fade_stop - span.start :]
    old = lines[span.fade_start : span.fade_stop]
    new = piece[span.fade_start - span.start : span.fade_stop - span.start].astype(np.float32)
    weight = (np.arange(len(old), dtype=np.float32) + 0.5) / max(len(old), 1)
    new -= old
    new *= weight[:, None, None]
    new += old
    old[...] = np.rint(new, out=new)


def measure_receptive_radius(infer: Infer, size: Size, scale: int) -> int:
    """How many pixels from a cut the model's output still changes visibly, on uint8 pictures.

    This is the effective receptive field. The theoretical one of a U-shaped network is larger than
    a tile, and an ONNX file does not state it.
    """
    width, height = size
    coarse = np.random.RandomState(0).randint(32, 224, (height // 3 + 1, width // 3 + 1, 3))
    texture = cv2.resize(coarse.astype(np.uint8), size, interpolation=cv2.INTER_LINEAR)
    cut = width // 4
    changed = texture.copy()
    changed[:, :cut] = texture[:, width - cut :]  # other content, the same statistics
    difference = cv2.absdiff(infer(texture), infer(changed))
    by_column = difference.mean(axis=(0, 2), dtype=np.float32)[cut * scale :]
    # Global pooling moves every column alike, and no margin mends that.
    moved = np.flatnonzero(by_column > by_column.min() + VISIBLE_LEVELS)
    return int(moved[-1]) // scale + 1 if len(moved) else 0
