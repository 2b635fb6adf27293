"""Between BGR and the Y, U and V planes of video, by the matrix that its tags name."""

from fractions import Fraction
from typing import List, NamedTuple, Sequence

import cv2
import numpy as np

from ..common.sizes import Size, size_of

# The codes of ITU-T H.273, which H.264 and FFmpeg use.
BT709, UNSPECIFIED, BT470, BT601, BT2020 = 1, 2, 5, 6, 9
_RED_AND_BLUE_WEIGHTS = {
    BT709: (0.2126, 0.0722),
    BT470: (0.299, 0.114),
    BT601: (0.299, 0.114),
    BT2020: (0.2627, 0.0593),
}


class Tags(NamedTuple):
    """What a video says about how to show its pixels."""

    pixel_shape: Fraction = Fraction(1)
    """A pixel's width over its height."""
    matrix: int = UNSPECIFIED
    primaries: int = UNSPECIFIED
    transfer: int = UNSPECIFIED


def _assumed_matrix(size: Size) -> int:
    """What players take an untagged video of this size for."""
    return BT709 if size[0] >= 1280 or size[1] > 576 else BT601


def output_tags(tags: Tags, size: Size) -> Tags:
    """Complete a source's tags. HD never gets BT.601, since some players go by size alone."""
    return Tags(
        tags.pixel_shape.limit_denominator(10_000),
        tags.matrix if tags.matrix in (BT709, BT2020) else _assumed_matrix(size),
        *(BT709 if code in (0, UNSPECIFIED) else code for code in (tags.primaries, tags.transfer)),
    )


def _yuv_from_bgr(matrix: int, full_range: bool) -> np.ndarray:
    """4x4, on (B, G, R, 1)."""
    red, blue = _RED_AND_BLUE_WEIGHTS[matrix]
    luma = np.array([blue, 1 - red - blue, red])
    rows = [luma, ((1, 0, 0) - luma) / (2 - 2 * blue), ((0, 0, 1) - luma) / (2 - 2 * red)]
    result = np.eye(4)
    result[:3, :3] = np.array(rows) * (1 if full_range else np.array([[219], [224], [224]]) / 255)
    result[:3, 3] = 0 if full_range else 16, 128, 128
    return result


def from_planes(planes: Sequence[np.ndarray], matrix: int, full_range: bool) -> np.ndarray:
    """FFmpeg's quick conversion is darker and has blocky chroma, and its exact one is slow."""
    size = size_of(planes[0])
    matrix = matrix if matrix in _RED_AND_BLUE_WEIGHTS else _assumed_matrix(size)
    yuv = cv2.merge([planes[0], *(cv2.resize(plane, size) for plane in planes[1:])])
    return cv2.transform(yuv, np.linalg.inv(_yuv_from_bgr(matrix, full_range))[:3])


def to_planes(bgr: np.ndarray, matrix: int, full_range: bool = False) -> List[np.ndarray]:
    """4:2:0, from a picture with even sides."""
    luma, *chroma = cv2.split(cv2.transform(bgr, _yuv_from_bgr(matrix, full_range)[:3]))
    half = bgr.shape[1] // 2, bgr.shape[0] // 2
    return [luma, *(cv2.resize(plane, half, interpolation=cv2.INTER_AREA) for plane in chroma)]
