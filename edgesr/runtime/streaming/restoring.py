"""Restoring what sources give: frames, and pictures with their alpha and depth."""

from typing import Callable

import cv2
import numpy as np

from ..common.transparency import fill_hidden, on_white
from ..inference.restorer import History, Restorer
from ..media.frames import Frame
from ..media.pictures import Picture, to_8_bits, to_array


def restore_picture(restorer: Restorer, picture: Picture) -> np.ndarray:
    """Grey, BGR or BGRA pixels for a file, at the picture's depth."""
    bgr = fill_hidden(picture.bgr, picture.alpha)
    result = restorer.restore_with_alpha(bgr, picture.alpha, picture.lost)
    return to_array(picture._replace(bgr=result)) if picture.alpha is None else result


def for_screen(pixels: np.ndarray) -> np.ndarray:
    """uint8 BGR of grey, BGR or BGRA pixels of any depth."""
    pixels = to_8_bits(pixels)
    if pixels.ndim == 2:
        return cv2.cvtColor(pixels, cv2.COLOR_GRAY2BGR)
    return on_white(pixels) if pixels.shape[2] == 4 else pixels


def restoring(restorer: Restorer) -> Callable[[Frame], Frame]:
    """The loop's work for one source. Frames of a video share a history, and pictures do not."""
    history = History()

    def work(frame: Frame) -> Frame:
        if frame.picture is None:
            return frame._replace(data=restorer.restore(frame.data, frame.lost, history))
        result = restore_picture(restorer, frame.picture)
        return frame._replace(data=for_screen(result), result=result)

    return work
