"""Optical flow between frames, on the CPU, for models that reuse their last output."""

from typing import NamedTuple, Optional, Tuple

import cv2
import numpy as np

LEAST_SIDE = 24
"""Smaller frames have too few patches to match."""
LEAST_CORRELATION = 0.7
"""Frames that match less well once aligned are on two sides of a cut."""
MISMATCH_LEVELS, MISMATCH_TIMES = 16, 2
"""A place may differ by this many levels, plus so many times the frame's mean, which noise sets."""
PAN_SIZE, LEAST_PAN = (64, 48), 3
"""A pan is looked for in frames resized to this, and counts from this many of their own pixels."""


class Motion(NamedTuple):
    """A frame's guide and mask, and its flow from the frame whose guide is `previous`."""

    guide: np.ndarray
    lost: Optional[np.ndarray]
    flow: np.ndarray
    previous: Optional[np.ndarray]


def find_motion(last: Optional[Motion], bgr: np.ndarray, lost: Optional[np.ndarray]) -> Motion:
    """`last` is that of the frame before."""
    previous, lost_before = (last.guide, last.lost) if last else (None, None)
    current = guide(bgr, lost)
    kept = np.ones_like(current)
    for mask in (lost, lost_before):
        if mask is not None and mask.shape == kept.shape:
            kept *= 1 - mask
    return Motion(current, lost, estimate_flow(previous, current, kept), previous)


def guide(bgr: np.ndarray, lost: Optional[np.ndarray] = None) -> np.ndarray:
    """The uint8 grey picture that is matched, with lost pixels filled from around them."""
    grey = cv2.cvtColor(bgr, cv2.COLOR_BGR2GRAY)
    if grey.dtype != np.uint8:
        grey = cv2.convertScaleAbs(grey, alpha=1 / 257)
    if lost is None:
        return grey
    kept = 1 - lost
    sums, counts = (cv2.boxFilter(x, cv2.CV_32F, (19, 19)) for x in (grey * kept, kept))
    return cv2.copyTo(cv2.convertScaleAbs(sums / (counts + 1e-6)), lost, grey)


def estimate_flow(
    previous: Optional[np.ndarray], current: np.ndarray, compared: Optional[np.ndarray] = None
) -> np.ndarray:
    """float32 [3, H, W] from two guides: x and y to each pixel's place in the previous frame, and
    1 where that frame shows it. All is 0 if it shows something else, or there is none.

    Within the mask `compared`, a place that has changed counts as not shown too.
    """
    height, width = current.shape
    result = np.zeros((3, height, width), np.float32)
    if previous is None or previous.shape != current.shape or min(height, width) < LEAST_SIDE:
        return result
    # Full resolution matters most; dense patches and refinement cost four times as much for little.
    search = cv2.DISOpticalFlow_create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)  # type: ignore[attr-defined]
    search.setFinestScale(0)
    search.setPatchStride(6)
    search.setGradientDescentIterations(8)
    x, y = cv2.split(cv2.blur(search.calc(current, previous, _pan(previous, current)), (7, 7)))
    columns, rows = _places(x, y)
    aligned = cv2.remap(previous, columns, rows, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    if _correlation(aligned, current) >= LEAST_CORRELATION:
        shown = _inside(columns, rows)
        if compared is not None:
            shown &= _unchanged(cv2.absdiff(aligned, current) * compared)
        result[0], result[1], result[2] = x, y, shown
    return result


def flow_of_tile(flow: np.ndarray, rows: slice, columns: slice) -> np.ndarray:
    """A tile remembers only itself, so what moves in from its neighbours is new to it."""
    part = flow[:, rows, columns]
    if part.shape == flow.shape:
        return flow
    x, y, shown = part
    return np.stack([x, y, shown * _inside(*_places(x, y))])


def _pan(previous: np.ndarray, current: np.ndarray) -> Optional[np.ndarray]:
    """The whole frame's shift as a first guess at the flow, which the search might not reach."""
    small = (cv2.resize(x, PAN_SIZE, interpolation=cv2.INTER_AREA) for x in (current, previous))
    now, before = ((x - x.mean()).astype(np.float32) for x in small)
    peak = cv2.phaseCorrelate(now, before, cv2.createHanningWindow(PAN_SIZE, cv2.CV_32F))[0]
    shares = np.divide(peak, PAN_SIZE)
    shift = shares * current.shape[::-1]
    if np.hypot(*shift) < LEAST_PAN or np.abs(shares).max() >= 0.5:  # flat frames give that
        return None
    return cv2.merge([np.full(current.shape, along, np.float32) for along in shift])


def _places(x: np.ndarray, y: np.ndarray) -> Tuple[np.ndarray, np.ndarray]:
    rows, columns = (np.arange(length, dtype=np.float32) for length in x.shape)
    return x + columns, y + rows[:, None]


def _inside(columns: np.ndarray, rows: np.ndarray) -> np.ndarray:
    height, width = columns.shape
    return (columns > -0.5) & (columns < width - 0.5) & (rows > -0.5) & (rows < height - 0.5)


def _unchanged(difference: np.ndarray) -> np.ndarray:
    """False around a thing that came or went, as things do when frames are dropped."""
    mismatch = cv2.blur(difference, (5, 5))
    most = int(MISMATCH_LEVELS + MISMATCH_TIMES * cv2.mean(mismatch)[0])
    return cv2.dilate(mismatch, np.ones((5, 5), np.uint8)) <= min(most, 255)


def _correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Of the pictures without their noise. Two flat ones of one brightness count as alike."""
    a, b = (cv2.blur(picture, (3, 3)) for picture in (first, second))
    spread = sum(float(cv2.meanStdDev(picture)[1][0, 0]) ** 2 for picture in (a, b))
    return 1 - cv2.norm(a, b, cv2.NORM_L2SQR) / a.size / (spread + 50)
