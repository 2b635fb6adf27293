"""Finding what a graph expects by trying it, and folding that into the graph.

The standard form maps float32 1x3xHxW RGB in 0..1 to the same at a whole multiple of the size.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
from onnx import ModelProto

from edgesr.networks.imported.graph import Builder, Runner, wrap
from edgesr.runtime.common.errors import EdgesrError
from edgesr.runtime.common.limits import MAX_SCALE, check_size
from edgesr.runtime.common.probing import Range
from edgesr.runtime.common.sizes import Size

LUMA = np.array([0.299, 0.587, 0.114], np.float32).reshape(1, 3, 1, 1)
STEP = 64
"""Sides that are a multiple of this suit every stride."""
Inner = Callable[[str], str]


class Layout(NamedTuple):
    channels: int
    channels_last: bool
    size: Size | None
    """The one that the graph declares."""


class Geometry(NamedTuple):
    scale: int
    trim: int
    """Output pixels missing at each edge."""
    multiple: int
    """Of which the input's sides must be."""
    size: Size | None
    """Set if the graph takes no other."""
    tried: Size

    @property
    def margin(self) -> int:
        """Input pixels to add at each edge."""
        return math.ceil(self.trim / self.scale)


@cache
def _photo() -> np.ndarray:
    from skimage import data

    return data.coffee()[40:, 150:].transpose(2, 0, 1)[None] / np.float32(255)


def probe_photo(size: Size, channels: int = 3) -> np.ndarray:
    (width, height), photo = size, _photo()
    grow = max(height - photo.shape[2], 0), max(width - photo.shape[3], 0)
    photo = np.pad(photo, [(0, 0), (0, 0), (0, grow[0]), (0, grow[1])], "reflect")
    photo = photo[:, :, :height, :width]
    return np.ascontiguousarray(photo) if channels == 3 else (photo * LUMA).sum(1, keepdims=True)


def find_layout(model: ModelProto) -> Layout:
    dims = model.graph.input[0].type.tensor_type.shape.dim
    shape = [max(dim.dim_value, 0) for dim in dims]
    last = len(shape) == 4 and shape[1] not in (1, 3) and shape[3] in (1, 3)
    if len(shape) != 4 or shape[0] > 1 or (not last and shape[1] not in (0, 1, 3)):
        raise EdgesrError(
            f"it is not a picture model: its input has the shape {[n or '?' for n in shape]}. "
            "Give one that takes one RGB or luma picture, as NCHW or NHWC."
        )
    channels, height, width = (shape[3], *shape[1:3]) if last else shape[1:]
    if height and width:
        check_size(width, height, "its input")
    return Layout(channels or 3, last, (width, height) if height and width else None)


def as_given(picture: np.ndarray, layout: Layout) -> np.ndarray:
    return picture.transpose(0, 2, 3, 1) if layout.channels_last else picture


def gives_channels_last(output: np.ndarray, layout: Layout) -> bool:
    return output.ndim == 4 and output.shape[1] != layout.channels == output.shape[3]


def find_geometry(run: Runner, layout: Layout) -> Geometry:
    """A graph that declares a size becomes dynamic, if it works at others."""

    @cache
    def fit(width: int, height: int) -> tuple[int, int] | None:
        """The scale and the trim that explain the output's size."""
        output = run(as_given(probe_photo((width, height), layout.channels), layout))
        if output is None or output.ndim != 4:
            return None
        output = output.transpose(0, 3, 1, 2) if gives_channels_last(output, layout) else output
        batch, channels, rows, columns = output.shape
        scale = (columns - rows) // (width - height) if width != height else -(-rows // height)
        trim = (height * scale - rows) // 2
        whole = (1, layout.channels, height * scale - 2 * trim, width * scale - 2 * trim)
        fits = (batch, channels, rows, columns) == whole and 0 <= 2 * trim < rows
        return (scale, trim) if fits and 1 <= scale <= MAX_SCALE else None

    declared = layout.size and fit(*layout.size)
    for side in (STEP, 2 * STEP):
        if not (found := fit(side + STEP, side)):
            continue
        if layout.size:  # its constants may crop whatever is larger
            larger = (n // STEP * STEP + STEP for n in layout.size)
            if not found == declared == fit(*larger):
                break
        steps = (n for n in (1, 2, 4, 8, 16, 32) if fit(side + STEP + n, side + n) == found)
        return Geometry(*found, next(steps, STEP), None, (side + STEP, side))
    if layout.size and declared:
        return Geometry(*declared, 1, layout.size, layout.size)
    raise EdgesrError(
        f"it is not a picture model: it gives no picture of 1 to {MAX_SCALE} times the size. "
        + (f"ONNX Runtime says: {run.error}" if run.error else "Give one that does.")
    )


def fold_layout(model: ModelProto, source_last: bool, result_last: bool) -> None:
    def around(add: Builder, picture: str, inner: Inner) -> str:
        result = inner(add("Transpose", picture, perm=[0, 2, 3, 1]) if source_last else picture)
        return add("Transpose", result, perm=[0, 3, 1, 2]) if result_last else result

    wrap(model, around)


def fold_geometry(model: ModelProto, geometry: Geometry) -> None:
    """Repeat the edges so that the graph gets a size that it likes, and cut the output to fit."""
    margin, multiple = geometry.margin, geometry.multiple

    def around(add: Builder, picture: str, inner: Inner) -> str:
        sides = add("Slice", add("Shape", picture), [2], [4])
        short = add("Mod", add("Sub", [-2 * margin], sides), [multiple])
        pads = add("Concat", [0, 0, margin, margin, 0, 0], add("Add", short, [margin]), axis=0)
        result = inner(add("Pad", picture, pads, mode="edge"))
        start = margin * geometry.scale - geometry.trim
        ends = add("Add", add("Mul", sides, [geometry.scale]), [start])
        return add("Slice", result, [start, start], ends, [2, 3])

    wrap(model, around)


def fold_ranges(model: ModelProto, source: Range, result: Range) -> None:
    def mapped(add: Builder, x: str, gain: float, offset: float) -> str:
        x = x if gain == 1 else add("Mul", x, float(gain))
        return add("Add", x, float(offset)) if offset else x

    def around(add: Builder, picture: str, inner: Inner) -> str:
        output = inner(mapped(add, picture, source[1] - source[0], source[0]))
        span = result[1] - result[0]
        return mapped(add, output, 1 / span, -result[0] / span)

    wrap(model, around)


def fold_luma(model: ModelProto, scale: int) -> None:
    """The graph restores the luma, and the colour is interpolated."""

    def around(add: Builder, picture: str, inner: Inner) -> str:
        luma = add("ReduceSum", add("Mul", picture, LUMA), [1])
        factors = [1.0, 1.0, scale, scale]
        colour = add("Resize", add("Sub", picture, luma), "", factors, mode="linear")
        return add("Add", inner(luma), colour)

    wrap(model, around)
