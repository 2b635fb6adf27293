"""When frames are shown: placing them in time, and keeping to it."""

import time
from typing import Optional

from .frames import DEFAULT_FPS, Frame, Source

MAX_DRIFT_S = 1.0
MIN_STEP_S = 0.002
"""Matroska counts in milliseconds, and two frames must not share one."""


class Timeline:
    """Each frame's time in the output, which starts at 0 for all but a video file."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._start: Optional[float] = None
        self._next = 0.0

    def time_of(self, frame: Frame) -> float:
        source, stated = self._source, frame.time
        if not source.live:
            shown = self._next if stated is None else stated
            self._next = shown + 1 / (source.fps or DEFAULT_FPS)
            return shown
        moment = frame.captured if stated is None else stated
        self._start = moment if self._start is None else self._start
        shown = max(moment - self._start, self._next)
        # Frames with no time of their own may come in bursts, which the source's rate spreads out.
        self._next = shown + (1 / source.fps if stated is None and source.fps else MIN_STEP_S)
        return shown


class SenderClock:
    """Maps a sender's times to ours. They are steadier than arrivals, until they jump."""

    def __init__(self) -> None:
        self._offset, self._last = 0.0, -float("inf")

    def local(self, stated: Optional[float], now: float) -> float:
        if stated is None:
            return now
        if stated <= self._last or abs(stated + self._offset - now) > MAX_DRIFT_S:
            self._offset = now - stated
        self._last = stated
        return stated + self._offset


class RealTime:
    """Holds a file's frames until their times, without hurrying after a delay."""

    def __init__(self) -> None:
        self._offset = -float("inf")

    def wait(self, shown: float) -> None:
        now = time.monotonic()
        self._offset = max(self._offset, now - shown)
        time.sleep(max(0.0, shown + self._offset - now))
