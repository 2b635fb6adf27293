"""Restoring 16-bit frames whose values lie close together, as a thermal camera's do.

A model sees such a frame as flat grey, and its own small errors swamp the scene. So the model gets
the frame with its contrast raised, and only the detail that it adds is kept, on top of bicubic.
The gain comes from each pixel's surroundings, not from the frame's range. A hot object that comes
into view therefore shifts nothing elsewhere, and a stream does not flicker.
"""

from typing import Callable, Optional

import cv2
import numpy as np
from PIL import Image

from ..common.transparency import fill_hidden

TOP = 65535
_BICUBIC = 3  # Pillow has changed the name of this
SURROUNDINGS = 6.0
"""The sigma, in pixels, of the Gaussian that the local mean and contrast are taken over."""
CONTRAST = 0.1
"""The local standard deviation that the model sees, as a share of the full range."""
# Bicubic is hard to beat on blur and on noise, so the model's detail fades in between these.
SHARPNESS = (0.08, 0.2)
"""The share of the fine detail's energy that is in its finest part."""
OVER_NOISE = (8.0, 24.0)
"""That energy, against the least that is found nearby."""
MOST_DETAIL = 0.7


def is_narrow(bgr: np.ndarray, lost: Optional[np.ndarray]) -> bool:
    """Whether a 16-bit frame lies within 14 bits, or for the most part in an eighth of 16."""
    if bgr.dtype != np.uint16:
        return False
    step = max(min(bgr.shape[:2]) // 64, 1)
    sample = bgr[::step, ::step] if lost is None else bgr[::step, ::step][lost[::step, ::step] == 0]
    if not sample.size:
        return False
    low, high = np.percentile(sample, [10, 90])
    return bool(high - low < TOP / 8 or sample.max() < TOP / 4)


def restore_narrow(
    infer: Callable[[np.ndarray], np.ndarray], bgr: np.ndarray, lost: Optional[np.ndarray]
) -> np.ndarray:
    """`infer` restores uint16 BGR. It is told of `lost` by the caller."""
    bgr = bgr if lost is None else fill_hidden(bgr, 1 - lost)
    grey = (bgr == bgr[..., :1]).all()
    low_res = (bgr[..., :1] if grey else bgr).astype(np.float32)
    mean = _blur(low_res, SURROUNDINGS)
    span = np.sqrt(_energy(low_res - mean, SURROUNDINGS) + 1) / CONTRAST
    shown = np.clip(0.5 + (low_res - mean) / span, 0, 1)
    given = infer(np.broadcast_to(np.rint(shown * TOP), bgr.shape).astype(np.uint16, order="C"))
    given = (given.mean(2, np.float32, keepdims=True) if grey else given) / np.float32(TOP)
    scale = given.shape[0] // low_res.shape[0]
    if lost is not None:
        shown = np.where(lost[..., None], resized(given, 1 / scale), shown)
        low_res = np.where(lost[..., None], mean + (shown - 0.5) * span, low_res)
    plain = resized(low_res, scale)
    detail = (given - resized(shown, scale)) * resized(span, scale)
    # Reduced again, the result should be the input. That keeps the model from shifting a value.
    detail += resized(low_res - resized(plain + detail, 1 / scale), scale)
    result = plain + detail * resized(_trust(low_res), scale)
    return np.rint(result).clip(0, TOP).astype(np.uint16).repeat(3 if grey else 1, 2)


def _trust(pixels: np.ndarray) -> np.ndarray:
    """How much of the model's detail to keep at each pixel."""
    fine = pixels - _blur(pixels, 0.7)
    finest = fine - _blur(fine, 0.7)
    energy = _energy(finest, 2)
    quietest = cv2.erode(cv2.blur((finest**2).mean(2), (7, 7)), np.ones((33, 33), np.uint8))
    sharp = np.interp(energy / (_energy(fine, 2) + 1e-3), SHARPNESS, (0, 1))
    clear = np.interp(energy / (_blur(quietest, SURROUNDINGS) + 0.01), OVER_NOISE, (0, 1))
    return MOST_DETAIL * sharp * clear


def _blur(pixels: np.ndarray, sigma: float) -> np.ndarray:
    return np.atleast_3d(cv2.GaussianBlur(pixels, (0, 0), sigma))


def _energy(pixels: np.ndarray, sigma: float) -> np.ndarray:
    return _blur((pixels**2).mean(2), sigma)


def resized(pixels: np.ndarray, factor: float) -> np.ndarray:
    """Pillow's bicubic on HxWxC pixels of any depth, as float32."""
    size = round(pixels.shape[1] * factor), round(pixels.shape[0] * factor)
    planes = map(Image.fromarray, np.ascontiguousarray(pixels.transpose(2, 0, 1), np.float32))
    return np.dstack([np.asarray(each.resize(size, _BICUBIC)) for each in planes])
