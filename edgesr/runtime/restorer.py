"""Restoring pictures of any size with one model."""

import logging
import math
import threading
from typing import List, Optional, Tuple

import cv2
import numpy as np

from .backends import open_backend
from .bundle import Bundle
from .errors import EdgesrError
from .frames import Frame, Size, size_of
from .limits import MAX_OUTPUT_PIXELS
from .pictures import Picture, to_8_bits
from .tiling import (
    ALIGN,
    Infer,
    Span,
    infer_padded,
    infer_tiled,
    least_tile,
    measure_reach,
    plan_axis,
)

log = logging.getLogger(__name__)

WHOLE_PIXELS = 960 * 540
"""A model of free size takes up to this many pixels at once; its memory grows with them."""
FREE_TILE = 512
PROBE_SIZE = (256, 64)
MIN_MARGIN = 12
"""Keeps most of a lost block's surroundings in view, however short the model's reach."""


class Restorer:
    """A model ready to run. Threads may share it; they take turns, tile by tile."""

    def __init__(
        self, bundle: Bundle, backend: str = "auto", threads: Optional[int] = None
    ) -> None:
        self.bundle = bundle
        self._backend = open_backend(bundle, "model", backend, threads)
        self.description = self._backend.description
        self._reach: Optional[int] = None
        self._queue, self._busy = threading.Lock(), threading.Lock()

    def restore(self, bgr: np.ndarray) -> np.ndarray:
        """HxWx3 BGR of any size, uint8 or uint16, to the same at `bundle.scale` times the size."""
        if bgr.dtype not in (np.uint8, np.uint16) or bgr.shape[2:] != (3,) or not bgr.size:
            raise EdgesrError(f"Expected a uint8 HxWx3 BGR picture, not {bgr.dtype} {bgr.shape}.")
        (width, height), scale = size_of(bgr), self.bundle.scale
        if width * height * scale**2 > MAX_OUTPUT_PIXELS:
            raise EdgesrError(
                f"{width}x{height} at {scale} times the size is past the limit of "
                f"{MAX_OUTPUT_PIXELS:,} pixels. Scale it down with --size."
            )
        return infer_tiled(bgr, self._infer_tile, *self._plan(width, height), scale)

    def restore_picture(self, picture: Picture) -> Picture:
        """Restore the colours at their own depth. Alpha is interpolated."""
        bgr, alpha = self.restore(picture.bgr), picture.alpha
        if alpha is not None:
            alpha = cv2.resize(alpha, size_of(bgr), interpolation=cv2.INTER_CUBIC)
        return picture._replace(bgr=bgr, alpha=alpha)

    def restore_frame(self, frame: Frame) -> Frame:
        """The loop's work."""
        result = self.restore_picture(frame.picture or Picture(frame.data))
        return frame._replace(data=to_8_bits(result.bgr), result=result)

    def _plan(self, width: int, height: int) -> Tuple[List[Span], List[Span]]:
        """Rows and columns of tiles."""
        tile = self.bundle.size
        if tile is None:
            tile = (width, height) if width * height <= WHOLE_PIXELS else (FREE_TILE, FREE_TILE)
        if width <= tile[0] and height <= tile[1]:
            return plan_axis(height, height, 0), plan_axis(width, width, 0)
        align = ALIGN * self.bundle.stride // math.gcd(ALIGN, self.bundle.stride)
        reach = self._measured_reach((width, height), tile)

        def plan(length: int, most: int) -> List[Span]:
            margin = min(max(reach, MIN_MARGIN), most // 4)
            side = most if self.bundle.size else least_tile(length, most, margin, align)
            return plan_axis(length, side, margin, align)

        return plan(height, tile[1]), plan(width, tile[0])

    def _measured_reach(self, size: Size, tile: Size) -> int:
        if self._reach is None:
            log.info(
                "%dx%d is restored in tiles of up to %dx%d. A model that pools over the whole "
                "picture gives slightly different results that way.",
                *(*size, *tile),
            )
            probe = self.bundle.size or PROBE_SIZE
            self._reach = measure_reach(self._infer_tile, probe, self.bundle.scale)
        return self._reach

    def _infer_tile(self, tile: np.ndarray) -> np.ndarray:
        infer: Infer = self._backend.infer if tile.dtype == np.uint8 else self._infer_16_bits
        # Waiting at `_queue` stops one thread from taking the model again ahead of the others.
        with self._queue:
            self._busy.acquire()
        try:
            return infer_padded(tile, infer, self.bundle.size or size_of(tile), self.bundle.scale)
        finally:
            self._busy.release()

    def _infer_16_bits(self, bgr: np.ndarray) -> np.ndarray:
        tensor = bgr.transpose(2, 0, 1)[None, ::-1] / np.float32(65535)
        planes = self._backend.infer_tensor(tensor)[0, ::-1]
        return cv2.merge([np.rint(plane.clip(0, 1) * 65535).astype(np.uint16) for plane in planes])

    def close(self) -> None:
        with self._busy:
            self._backend.close()

    def __enter__(self) -> "Restorer":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
