"""--out-size: bringing results to any size."""

from fractions import Fraction
from typing import Optional

import cv2
import numpy as np

from ..common.sizes import Size, size_of
from ..media.frames import Frame, Work, centred

STRETCH = 0.01
"""A shape this near the right one is stretched to it, and gets no bars."""


def resizing(work: Work, size: Optional[Size]) -> Work:
    """`work`, then scaling to exactly `size`, in square pixels and with the shape kept."""
    if size is None:
        return work

    def resized(frame: Frame) -> Frame:
        frame = work(frame)
        shape = float(frame.tags.pixel_shape)
        return frame._replace(
            data=_fitted(frame.data, size, shape),
            result=None if frame.result is None else _fitted(frame.result, size, shape),
            tags=frame.tags._replace(pixel_shape=Fraction(1)),
        )

    return resized


def _fitted(pixels: np.ndarray, size: Size, pixel_shape: float) -> np.ndarray:
    width, height = size_of(pixels)
    wider = width * pixel_shape / height / (size[0] / size[1])
    inner = size
    if abs(wider - 1) > STRETCH:
        inner = max(1, round(size[0] * min(wider, 1))), max(1, round(size[1] / max(wider, 1)))
    grows = inner[0] * inner[1] > width * height
    method = cv2.INTER_CUBIC if grows else cv2.INTER_AREA
    return centred(cv2.resize(pixels, inner, interpolation=method), size)
