"""Restoring pictures of any size with one model."""

import threading
from collections import defaultdict
from functools import partial
from typing import Any, Callable, Dict, Optional

import cv2
import numpy as np

from ..backends import Arrays, State, open_backend
from ..bundle import Bundle
from ..common.closing import Closing
from ..common.errors import EdgesrError
from ..common.limits import MAX_OUTPUT_PIXELS
from ..common.loss import mask_for
from ..common.sizes import Size, size_of
from .flow import Motion, find_motion, flow_of_tile
from .narrow_range import is_narrow, restore_narrow
from .tiling import Span, TilePlanner, crop, infer_tiled, measure_receptive_radius, padded

WHOLE_PIXELS = 960 * 540
"""A model of dynamic shape takes up to this many pixels at once; its memory grows with them."""
DYNAMIC_TILE = 384
PROBE_SIZE = (256, 64)
MIN_MARGIN = 12
"""Keeps most of a lost block's surroundings in view, however small the receptive field."""
NOTICE = (
    "%dx%d is restored in tiles of up to %dx%d. A model that pools over the whole picture gives "
    "slightly different results that way."
)


class History:
    """What a model with state remembers of one stream of frames. Pass it with each of them."""

    def __init__(self) -> None:
        self.size: Optional[Size] = None
        self.tiles: Dict[Any, State] = defaultdict(dict)
        self.last: Optional[Motion] = None

    def follow(
        self, bgr: np.ndarray, lost: Optional[np.ndarray], found: Optional[Motion]
    ) -> np.ndarray:
        """The flow to the next frame. One found ahead counts only if it starts at the last."""
        if not (found and self.last and found.previous is self.last.guide):
            again = find_motion(self.last, bgr, lost)
            # The next one found ahead starts at `found`, and must be known for that.
            found = again._replace(guide=found.guide) if found else again
        self.last = found
        return found.flow


class Restorer(Closing):
    """A model ready to run. Threads may share it; they take turns, tile by tile."""

    def __init__(
        self, bundle: Bundle, backend: str = "auto", threads: Optional[int] = None
    ) -> None:
        self.bundle = bundle
        self._backend = open_backend(bundle, "model", backend, threads)
        self.description = self._backend.description
        inputs = {port.name for port in self._backend.graph.inputs}
        self.takes_mask, self.takes_flow = "lost" in inputs, "flow" in inputs
        self._planner = TilePlanner(bundle, WHOLE_PIXELS, DYNAMIC_TILE, self._margin, NOTICE)
        self._queue, self._busy = threading.Lock(), threading.Lock()

    def restore(
        self, bgr: np.ndarray, lost: Any = None, history: Optional[History] = None
    ) -> np.ndarray:
        """HxWx3 BGR of any size, uint8 or uint16, to the same at `bundle.scale` times the size.

        `lost` is "black" to take zero blocks as lost, or an HxW mask. By default nothing is.
        """
        if bgr.dtype not in (np.uint8, np.uint16) or bgr.shape[2:] != (3,) or not bgr.size:
            raise EdgesrError(f"Expected a uint8 HxWx3 BGR picture, not {bgr.dtype} {bgr.shape}.")
        return self.restore_with_alpha(bgr, None, mask_for(bgr, lost), history)

    def restore_with_alpha(
        self,
        bgr: np.ndarray,
        alpha: Optional[np.ndarray],
        lost: Optional[np.ndarray] = None,
        history: Optional[History] = None,
        motion: Optional[Motion] = None,
    ) -> np.ndarray:
        """BGRA if there is an alpha, which is interpolated. `motion` saves finding the flow."""
        size, scale = size_of(bgr), self.bundle.scale
        if size[0] * size[1] * scale**2 > MAX_OUTPUT_PIXELS:
            raise EdgesrError(
                f"{size[0]}x{size[1]} at {scale} times the size is past the limit of "
                f"{MAX_OUTPUT_PIXELS:,} pixels. Scale it down with --size."
            )
        narrow = is_narrow(bgr, lost)
        if history and (narrow or history.size != size):
            self.forget(history)
            history.size = size
            history = None if narrow else history
        maps = {"lost": lost} if lost is not None and self.takes_mask else {}
        flow = history.follow(bgr, lost, motion) if history and self.takes_flow else None

        def infer(row: Span, column: Span) -> np.ndarray:
            state = history.tiles[row, column] if history else None
            parts = {name: crop(each, row, column) for name, each in maps.items()}
            if flow is not None:
                rows, columns = (slice(span.start, span.stop) for span in (row, column))
                parts["flow"] = flow_of_tile(flow, rows, columns).transpose(1, 2, 0)
            tile = crop(bgr, row, column)
            if narrow:  # Each is stretched by its own range, so an earlier state would not fit.
                model = partial(self._infer_tile, maps=parts)
                result = restore_narrow(model, tile, parts.get("lost"))
            else:
                result = self._infer_tile(tile, parts, state)
            if alpha is None:
                return result
            # Joining colours and alpha tile by tile saves a second copy of a large result.
            grown = cv2.resize(
                crop(alpha, row, column), size_of(result), interpolation=cv2.INTER_CUBIC
            )
            return np.dstack([result, grown])

        try:
            return infer_tiled(infer, *self._planner.plan(size), scale)
        except EdgesrError:
            if history:  # its state no longer belongs to its last frame
                self.forget(history)
            raise

    def stream(self) -> Callable[..., np.ndarray]:
        """`restore` for the frames of one video, in order. A model with state then uses it."""
        return partial(self.restore, history=History())

    def forget(self, history: History) -> None:
        """Make the stream's next frame its first."""
        history.last = None
        with self._busy:
            while history.tiles:
                self._backend.reset(history.tiles.popitem()[1])

    def _margin(self) -> int:
        probe = self.bundle.size or PROBE_SIZE
        return max(measure_receptive_radius(self._infer_tile, probe, self.bundle.scale), MIN_MARGIN)

    def _infer_tile(
        self, tile: np.ndarray, maps: Optional[Arrays] = None, state: Optional[State] = None
    ) -> np.ndarray:
        """`maps` are the other inputs by name, HW or HWC like the tile."""
        (width, height), scale, graph = size_of(tile), self.bundle.scale, self._backend.graph
        tile, deep = padded(tile, self.bundle.size or (width, height)), tile.dtype != np.uint8
        inputs: Arrays = {graph.input.name: _from_16_bits(tile) if deep else tile}
        for name, each in (maps or {}).items():
            inputs[name] = np.atleast_3d(padded(each, size_of(tile))).transpose(2, 0, 1)[None]
        # Waiting at `_queue` stops one thread from taking the model again ahead of the others.
        with self._queue:
            self._busy.acquire()
        try:
            result = self._backend.run(inputs, state, raw=deep)[graph.output.name]
        finally:
            self._busy.release()
        result = _to_16_bits(result) if deep else result
        return np.ascontiguousarray(result[: height * scale, : width * scale])

    def close(self) -> None:
        with self._busy:
            self._backend.close()


def _from_16_bits(bgr: np.ndarray) -> np.ndarray:
    return bgr.transpose(2, 0, 1)[None, ::-1] / np.float32(65535)


def _to_16_bits(tensor: np.ndarray) -> np.ndarray:
    return cv2.merge([np.rint(x.clip(0, 1) * 65535).astype(np.uint16) for x in tensor[0, ::-1]])
