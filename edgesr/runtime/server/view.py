"""The newest pair of frames, for any number of viewers."""

import threading
import time
from typing import Iterator, Optional, Tuple

import cv2
import numpy as np

from ..media.frames import Frame, Sink

JPEG_QUALITY = 88
REPEAT_S = 1.0
STALE_S = 5.0
"""A source that has given nothing for this long is unhealthy."""


class View(Sink):
    """Takes frames whose data is (input, output). Viewers do the encoding, once for them all."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self.open = True
        self._number = 0
        self._pair: Optional[Tuple[np.ndarray, np.ndarray]] = None
        self._written = 0.0
        self._encoding = threading.Lock()
        self._encoded: Tuple[int, bytes, bytes] = (0, b"", b"")

    def write(self, frame: Frame) -> None:
        with self._changed:
            self._number, self._pair = self._number + 1, frame.data
            self._written = time.monotonic()
            self._changed.notify_all()

    def close(self) -> None:
        self.open = False

    @property
    def fresh(self) -> bool:
        return self._pair is not None and time.monotonic() - self._written < STALE_S

    def newest(self, seen: int, wait_s: float) -> Optional[Tuple[int, bytes, bytes]]:
        """The number, and input and output as JPEG, of the newest frame unless it is `seen`."""
        with self._changed:
            if not self._changed.wait_for(lambda: self._number not in (0, seen), wait_s):
                return None
        with self._encoding:
            with self._changed:
                number, pair = self._number, self._pair
            if pair is not None and number != self._encoded[0]:
                self._encoded = number, _jpeg(pair[0]), _jpeg(pair[1])
            return self._encoded

    def follow(self) -> Iterator[bytes]:
        """The newest output whenever the taker is ready. A pause repeats the last one."""
        seen = 0
        while self.open:
            newest = self.newest(seen, REPEAT_S) or self.newest(0, 0)
            if newest is None:
                return
            seen = newest[0]
            yield newest[2]


def _jpeg(bgr: np.ndarray) -> bytes:
    return cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])[1].tobytes()
