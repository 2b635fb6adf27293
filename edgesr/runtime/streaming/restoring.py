"""Restoring what sources give: frames, and pictures with their alpha and depth."""

from typing import Callable

import cv2
import numpy as np

from ..inference.restorer import History, Restorer
from ..media.frames import Frame
from ..media.pictures import Picture, to_8_bits, to_array


def restore_picture(restorer: Restorer, picture: Picture) -> np.ndarray:
    """Grey, BGR or BGRA pixels for a file, at the picture's depth."""
    result = restorer.restore_with_alpha(picture.bgr, picture.alpha, picture.lost)
    return to_array(picture._replace(bgr=result)) if picture.alpha is None else result


def restoring(restorer: Restorer) -> Callable[[Frame], Frame]:
    """The loop's work for one source. Frames of a video share a history, and pictures do not."""
    history = History()

    def work(frame: Frame) -> Frame:
        if frame.picture is None:
            return frame._replace(data=restorer.restore(frame.data, frame.lost, history))
        result = restore_picture(restorer, frame.picture)
        bgr = cv2.cvtColor(result, cv2.COLOR_GRAY2BGR) if result.ndim == 2 else result[..., :3]
        return frame._replace(data=to_8_bits(bgr), result=result)

    return work
