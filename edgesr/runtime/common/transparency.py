"""Keeping colours that nobody sees out of those that show."""

from typing import Optional

import cv2
import numpy as np


def fill_hidden(bgr: np.ndarray, alpha: Optional[np.ndarray]) -> np.ndarray:
    """Give each pixel of alpha 0 the nearest visible colour, so that scaling leaves no fringe."""
    if alpha is None or alpha.all() or not alpha.any():
        return bgr
    hidden = alpha == 0
    # The visible pixels are numbered from 1, row by row.
    _, nearest = cv2.distanceTransformWithLabels(
        hidden.view(np.uint8), cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL
    )
    return bgr[~hidden][nearest - 1]


def on_white(bgra: np.ndarray) -> np.ndarray:
    """BGR that looks as `bgra` does on a white page."""
    ink, alpha = cv2.bitwise_not(bgra[..., :3]), cv2.cvtColor(bgra[..., 3], cv2.COLOR_GRAY2BGR)
    return cv2.bitwise_not(cv2.multiply(ink, alpha, scale=1 / np.iinfo(bgra.dtype).max))
