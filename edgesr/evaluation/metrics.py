"""PSNR and SSIM by the protocol of the super-resolution literature, on BGR of 8 or 16 bits."""

from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

from edgesr.runtime.inference.narrow_range import resized

PEAK = 255.0
MAX_PSNR_DB = 100.0
"""For identical pictures, so that means and JSON stay finite."""


class Score(NamedTuple):
    psnr_db: float
    ssim: float


def luma(bgr: np.ndarray) -> np.ndarray:
    """BT.601 Y in 16..235, unrounded, so that 16 bits keep their depth."""
    return 16 + bgr @ np.array([24.966, 128.553, 65.481]) / (
        65535 if bgr.dtype == np.uint16 else 255
    )


def psnr_db(first: np.ndarray, second: np.ndarray) -> float:
    error = cv2.norm(first, second, cv2.NORM_L2SQR) / first.size
    return min(float(10 * np.log10(PEAK**2 / max(error, 1e-30))), MAX_PSNR_DB)


def ssim(first: np.ndarray, second: np.ndarray) -> float:
    """With an 11x11 Gaussian window of sigma 1.5, where it fits whole; colours are averaged.

    scikit-image gives the same value in twice the time.
    """

    def mean(values: np.ndarray) -> np.ndarray:
        return cv2.GaussianBlur(values, (11, 11), 1.5)[5:-5, 5:-5]

    x, y = first.astype(np.float64), second.astype(np.float64)
    mean_x, mean_y = mean(x), mean(y)
    product, squares = mean_x * mean_y, mean_x**2 + mean_y**2
    c1, c2 = (0.01 * PEAK) ** 2, (0.03 * PEAK) ** 2
    structure = (2 * (mean(x * y) - product) + c2) / (mean(x * x + y * y) - squares + c2)
    return float(((2 * product + c1) / (squares + c1) * structure).mean())


def score_rgb(output: np.ndarray, target: np.ndarray) -> Score:
    return Score(psnr_db(output, target), ssim(output, target))


def score_luma(output: np.ndarray, target: np.ndarray, border: int) -> Score:
    inner = slice(border, -border or None)
    return score_rgb(luma(output[inner, inner]), luma(target[inner, inner]))


def mean_score(scores: list[Score]) -> dict[str, float]:
    """The mean over pictures, not the PSNR of their pooled error."""
    return dict(zip(Score._fields, np.mean(scores, axis=0).tolist(), strict=True))


def bicubic(bgr: np.ndarray, scale: int) -> np.ndarray:
    """Pillow's bicubic, the baseline of published tables."""
    size = bgr.shape[1] * scale, bgr.shape[0] * scale
    if bgr.dtype == np.uint16:
        return np.rint(resized(bgr, scale)).clip(0, 65535).astype(np.uint16)
    return np.asarray(Image.fromarray(bgr).resize(size, Image.Resampling.BICUBIC))


def crop_to_multiple(bgr: np.ndarray, scale: int) -> np.ndarray:
    return bgr[: bgr.shape[0] // scale * scale, : bgr.shape[1] // scale * scale]
