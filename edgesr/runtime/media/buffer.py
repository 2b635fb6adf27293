"""Handing frames from the thread that receives them to the one that works on them."""

import threading
from typing import Optional

from .frames import Frame


class FrameBuffer:
    """Holds one frame: the newest, or with `keep_all` each in turn, holding the producer back."""

    def __init__(self, keep_all: bool = False) -> None:
        self.dropped = 0
        self.closed = threading.Event()
        self._keep_all = keep_all
        self._frame: Optional[Frame] = None
        self._error: Optional[Exception] = None
        self._changed = threading.Condition()

    def put(self, frame: Frame) -> None:
        with self._changed:
            if self._keep_all:
                self._changed.wait_for(lambda: self._frame is None or self.closed.is_set())
            else:
                self.dropped += self._frame is not None
            self._frame = frame
            self._changed.notify_all()

    def get(self) -> Optional[Frame]:
        """Wait for a frame. Once closed and empty, give None or raise the producer's error."""
        with self._changed:
            self._changed.wait_for(lambda: self._frame is not None or self.closed.is_set())
            frame, self._frame = self._frame, None
            self._changed.notify_all()
        if frame is None and self._error:
            raise self._error
        return frame

    def close(self, error: Optional[Exception] = None) -> None:
        with self._changed:
            self._error = self._error or error
            self.closed.set()
            self._changed.notify_all()
