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
from .pictures import Picture, to_8_bits, to_array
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
FREE_TILE = 384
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
        return self._tiled(bgr, self._infer_tile)

    def restore_picture(self, picture: Picture) -> np.ndarray:
        """Grey, BGR or BGRA pixels for a file, at the picture's depth. Alpha is interpolated."""
        if picture.alpha is None:
            return to_array(picture._replace(bgr=self.restore(picture.bgr)))
        # Joining colours and alpha tile by tile saves a second copy of a large result.
        return self._tiled(to_array(picture), self._infer_with_alpha)

    def restore_frame(self, frame: Frame) -> Frame:
        """The loop's work."""
        if frame.picture is None:
            return frame._replace(data=self.restore(frame.data))
        result = self.restore_picture(frame.picture)
        bgr = cv2.cvtColor(result, cv2.COLOR_GRAY2BGR) if result.ndim == 2 else result[..., :3]
        return frame._replace(data=to_8_bits(bgr), result=result)

    def _tiled(self, pixels: np.ndarray, infer: Infer) -> np.ndarray:
        (width, height), scale = size_of(pixels), self.bundle.scale
        if width * height * scale**2 > MAX_OUTPUT_PIXELS:
            raise EdgesrError(
                f"{width}x{height} at {scale} times the size is past the limit of "
                f"{MAX_OUTPUT_PIXELS:,} pixels. Scale it down with --size."
            )
        return infer_tiled(pixels, infer, *self._plan(width, height), scale)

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

    def _infer_with_alpha(self, bgra: np.ndarray) -> np.ndarray:
        bgr = self._infer_tile(cv2.cvtColor(bgra, cv2.COLOR_BGRA2BGR))
        alpha = cv2.resize(bgra[..., 3], size_of(bgr), interpolation=cv2.INTER_CUBIC)
        return to_array(Picture(bgr, alpha))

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
