"""Restoring what sources give: frames, and pictures with their alpha and depth."""

from typing import Optional

import cv2
import numpy as np

from ..common.transparency import fill_hidden, on_white
from ..inference.flow import Motion, find_motion
from ..inference.restorer import History, Restorer
from ..media.frames import Frame, Work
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


def preparing(restorer: Restorer, first: Optional[Work] = None) -> Optional[Work]:
    """What may run beside the previous frame's inference: `first`, then any optical flow."""
    if not restorer.takes_flow:
        return first
    last: Optional[Motion] = None

    def prepare(frame: Frame) -> Frame:
        nonlocal last
        frame = first(frame) if first else frame
        if frame.picture is not None:
            return frame
        last = find_motion(last, frame.data, frame.lost)
        return frame._replace(motion=last)

    return prepare


def restoring(restorer: Restorer) -> Work:
    """The loop's work for one source. Frames of a shot share a history, and pictures do not."""
    history, shot = History(), 0

    def work(frame: Frame) -> Frame:
        nonlocal shot
        if frame.picture is not None:
            result = restore_picture(restorer, frame.picture)
            return frame._replace(data=for_screen(result), result=result)
        if frame.shot != shot:
            shot = frame.shot
            restorer.forget(history)
        large = restorer.restore_with_alpha(frame.data, None, frame.lost, history, frame.motion)
        return frame._replace(data=large, motion=None)

    return work
