"""Between 8-bit BGR pictures and the graphs' float tensors, on the CPU."""

import cv2
import numpy as np

STRIP_PIXELS = 2**16
"""Whole planes would be fresh pages for every frame, and faulting them in costs more than the
conversion. Strips reuse the same few."""


def picture_to_tensor(picture: np.ndarray) -> np.ndarray:
    """uint8 BGR HWC to float32 RGB NCHW in 0..1."""
    tensor = np.empty((1, 3, picture.shape[0], picture.shape[1]), np.float32)
    for plane, target in zip(cv2.split(picture), tensor[0, ::-1]):
        np.divide(plane, np.float32(255), out=target)
    return tensor


def tensor_to_picture(tensor: np.ndarray) -> np.ndarray:
    """float32 RGB NCHW in 0..1 to uint8 BGR HWC, rounded and clipped."""
    height, width = tensor.shape[2:]
    picture = np.empty((height, width, 3), np.uint8)
    rows = max(1, STRIP_PIXELS // width)
    for top in range(0, height, rows):
        # addWeighted scales, rounds and saturates in one vector pass; convertScaleAbs would
        # mirror negative values instead of clipping them.
        planes = [
            cv2.addWeighted(plane, 255, plane, 0, 0, dtype=cv2.CV_8U)
            for plane in tensor[0, ::-1, top : top + rows]
        ]
        cv2.merge(planes, picture[top : top + rows])
    return picture


def all_finite(tensor: np.ndarray) -> bool:
    # A norm carries any NaN or infinity, in one pass and with no temporary array.
    return bool(np.isfinite(cv2.norm(tensor.reshape(-1, tensor.shape[-1]), cv2.NORM_L1)))
