"""What happens to every picture and frame on its way in: finding its losses, then scaling it."""

from typing import Optional, Tuple

import cv2
import numpy as np

from ..common.loss import Hint, black_is_lost, find_lost_blocks
from ..common.sizes import Size, size_of
from ..common.transparency import fill_hidden
from .frames import Frame, numbered, shrink
from .pictures import Picture

HINT_FRAMES = 25
"""One frame in this many is looked at for the hint about --lost."""


class Intake:
    """Scales down to fit `box`. `lost` is the value of --lost.

    What is larger than the box becomes at least `reduce_by` times smaller. `hints` is for
    commands and models that can act on --lost.
    """

    def __init__(
        self,
        box: Optional[Size] = None,
        lost: Optional[str] = None,
        reduce_by: int = 1,
        hints: bool = True,
    ) -> None:
        self.box, self._black_is_lost, self._hint = box, black_is_lost(lost), Hint()
        self._reduce_by, self._hints = reduce_by, hints

    def picture(self, picture: Picture, name: str) -> Picture:
        """A mask that came with the file wins over a guess."""
        lost = picture.lost if picture.lost is not None else self._lost(picture.bgr, name)
        bgr, alpha = picture.bgr, picture.alpha
        if alpha is not None:
            alpha = shrink(alpha, self._box_for(bgr))
            if size_of(alpha) != size_of(bgr):  # or invisible colours would blend into the edge
                bgr = fill_hidden(bgr, picture.alpha)
        bgr, lost = self._shrink(bgr, lost)
        return picture._replace(bgr=bgr, alpha=alpha, lost=lost)

    def frame(self, bgr: np.ndarray, number: int, captured: float, source: str) -> Frame:
        looks = self._black_is_lost or number % HINT_FRAMES == 1
        bgr, lost = self._shrink(bgr, self._lost(bgr, source) if looks else None)
        return Frame(bgr, numbered(number), captured, lost=lost)

    def _lost(self, bgr: np.ndarray, name: str) -> Optional[np.ndarray]:
        if self._black_is_lost:
            return find_lost_blocks(bgr)
        if self._hints:
            self._hint.look_at(bgr, name)
        return None

    def _box_for(self, bgr: np.ndarray) -> Optional[Size]:
        (width, height), box, factor = size_of(bgr), self.box, self._reduce_by
        if box is None or (width <= box[0] and height <= box[1]):
            return box
        return min(box[0], -(-width // factor)), min(box[1], -(-height // factor))

    def _shrink(
        self, bgr: np.ndarray, lost: Optional[np.ndarray]
    ) -> Tuple[np.ndarray, Optional[np.ndarray]]:
        """Average only what arrived. A pixel stays lost where little of it did."""
        box = self._box_for(bgr)
        result = shrink(bgr, box)
        if lost is None or size_of(result) == size_of(bgr):
            return result, lost
        kept = shrink(1 - lost.astype(np.float32), box)[..., None]
        result = (result / np.maximum(kept, 0.25)).round().clip(0, np.iinfo(bgr.dtype).max)
        result, lost = result.astype(bgr.dtype), (kept[..., 0] < 0.25).view(np.uint8)
        # For models that take no mask.
        planes = [cv2.inpaint(plane, lost, 1, cv2.INPAINT_NS) for plane in cv2.split(result)]
        return cv2.merge(planes), lost
