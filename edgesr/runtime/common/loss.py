"""Which pixels a link lost. A mask is uint8 HxW, 1 where a pixel is lost.

A zero block may be a lost packet or part of a QR code, and no rule can tell. So nothing counts as
lost unless the caller, the file or `--lost black` says so.
"""

import logging
from typing import Any, Optional

import cv2
import numpy as np

from .errors import EdgesrError

log = logging.getLogger(__name__)

BLACK = "black"
BLOCK = 8
BLACK_BLOCKS = 5
"""A zero square of this many blocks a side is too large to be chance loss."""


def black_is_lost(lost: Optional[str]) -> bool:
    """The value of `--lost`, checked."""
    if lost not in (None, BLACK):
        raise EdgesrError(f"--lost cannot be {lost!r}. Give --lost {BLACK}, or leave it out.")
    return lost == BLACK


def mask_for(bgr: np.ndarray, lost: Any) -> Optional[np.ndarray]:
    """The mask that `lost` stands for: None, "black", or an HxW array that is true where lost."""
    if lost is None or isinstance(lost, str):
        return find_lost_blocks(bgr) if black_is_lost(lost) else None
    if np.shape(lost) != bgr.shape[:2]:
        raise EdgesrError(f"`lost` has the shape {np.shape(lost)}, not {bgr.shape[:2]}.")
    return (np.asarray(lost) != 0).view(np.uint8)


def find_lost_blocks(bgr: np.ndarray) -> Optional[np.ndarray]:
    """Zero blocks on the 8 px grid, but not those of bars, large areas and night scenes."""
    height, width = bgr.shape[:2]
    nonzero = cv2.bitwise_not(cv2.inRange(bgr, (0, 0, 0), (0, 0, 0)))
    grown = cv2.copyMakeBorder(nonzero, 0, -height % BLOCK, 0, -width % BLOCK, cv2.BORDER_REPLICATE)
    grid = grown.shape[1] // BLOCK, grown.shape[0] // BLOCK
    lit = cv2.resize(grown, grid, interpolation=cv2.INTER_AREA) / np.float32(255)
    zero = lit == 0
    if not zero.any():
        return None
    square = np.ones((BLACK_BLOCKS, BLACK_BLOCKS), np.uint8)
    large = cv2.morphologyEx(zero.view(np.uint8), cv2.MORPH_OPEN, square) > 0
    lost = zero & ~large & ~zero.all(0) & ~zero.all(1)[:, None]
    balance = np.where(lost, 0, lit - 0.5).astype(np.float32)  # lit pixels against black ones
    lost &= cv2.filter2D(balance, -1, square.astype(np.float32), borderType=0) > 0.01
    pixels = lost.view(np.uint8).repeat(BLOCK, 0).repeat(BLOCK, 1)
    return pixels[:height, :width] if lost.any() else None


class Hint:
    """Says once that input looks damaged, though nothing was said to be lost."""

    def __init__(self) -> None:
        self._given = False

    def look_at(self, bgr: np.ndarray, name: str) -> None:
        lost = None if self._given else find_lost_blocks(bgr)
        # A code or a chart has many zero blocks too, but few tones.
        if lost is not None and len(np.unique(bgr[::4, ::4, 1])) > 32:
            self._given = True
            log.info("%s has black blocks. If a link lost them, pass --lost black.", name)
