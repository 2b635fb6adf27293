"""A source that keeps only the newest frame, and reconnects when its feed breaks."""

import logging
import threading
import time
from typing import Callable, Generator, Optional, Union

import numpy as np

from ..common.errors import EdgesrError
from ..common.sizes import Size, size_of
from .buffer import FrameBuffer
from .coding import NETWORK_TIMEOUT_S, Decoded
from .frames import Frame, Source
from .intake import Intake
from .timing import SenderClock

log = logging.getLogger(__name__)

Feed = Generator[Union[Decoded, np.ndarray, None], None, None]
"""Yields uint8 BGR frames as they come, or None while it has none, and ends when it breaks."""

FIRST_RETRY_S = 0.25
LAST_RETRY_S = 4.0
CLOSE_WAIT_S = NETWORK_TIMEOUT_S + 1


class LiveSource(Source):
    """`connect` opens the feed or raises EdgesrError. The first failure is the caller's."""

    live = True
    max_fps: Optional[float] = None
    """`read` gives no more frames a second than this, and the others are dropped."""

    def __init__(self, name: str, connect: Callable[[], Feed], intake: Intake) -> None:
        self.name = name
        self._connect = connect
        self._intake = intake
        self.buffer = FrameBuffer()
        self._stopped = self.buffer.closed
        self._number, self._clock = 0, SenderClock()
        self._due: Optional[float] = None
        self._seen_size: Optional[Size] = None
        self._thread = threading.Thread(target=self._capture, args=(connect(),), daemon=True)
        self._thread.start()

    def read(self) -> Optional[Frame]:
        if self.max_fps:
            now, period = time.monotonic(), 1 / self.max_fps
            due = max(self._due or now + period, now)
            self._due = due + period
            self._stopped.wait(due - now)
        return self.buffer.get()

    def stop(self) -> None:
        self.buffer.close()

    def close(self) -> None:
        self.stop()
        self._thread.join(CLOSE_WAIT_S)

    def _capture(self, feed: Optional[Feed]) -> None:
        try:
            while feed is not None:
                self._drain(feed)
                feed = self._reconnect()
        except Exception as error:
            self.buffer.close(error)

    def _drain(self, feed: Feed) -> None:
        try:
            for pixels in feed:
                if self._stopped.is_set():
                    return
                if pixels is not None:
                    self._offer(pixels if isinstance(pixels, Decoded) else Decoded(pixels))
            log.warning("Lost %s. Reconnecting.", self.name)
        finally:
            feed.close()

    def _offer(self, decoded: Decoded) -> None:
        self._number += 1
        pixels, now = decoded.pixels, time.monotonic()
        frame = self._intake.frame(pixels, self._number, now, self.name)
        shown = self._clock.local(decoded.time, now)
        frame = frame._replace(time=shown, tags=decoded.tags, shot=self.reconnects)
        if size_of(pixels) != self._seen_size and size_of(frame.data) != size_of(pixels):
            log.info(
                "Scaling %s down from %dx%d to %dx%d. Choose another size with --size.",
                *(self.name, *size_of(pixels), *size_of(frame.data)),
            )
        self._seen_size = size_of(pixels)
        self.buffer.put(frame)

    def _reconnect(self) -> Optional[Feed]:
        pause = FIRST_RETRY_S
        while not self._stopped.wait(pause):
            try:
                feed = self._connect()
            except EdgesrError:
                pause = min(2 * pause, LAST_RETRY_S)
            else:
                self.reconnects += 1
                log.info("Reconnected to %s.", self.name)
                return feed
        return None
