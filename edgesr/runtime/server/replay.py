"""Playing files over and over as if they were a camera. They may go away and come back."""

import logging
import threading
import time
from functools import partial
from typing import Callable, Optional, Set

from ..common.errors import EdgesrError
from ..common.sizes import DEFAULT_SIZE, Size
from ..media.frames import DEFAULT_FPS, BadFrame, Frame, Pacer, Source
from ..media.intake import Intake
from ..media.live import Feed, LiveSource
from ..media.locations import Location
from ..media.sources import SLIDESHOW_FPS, PictureSource, open_source

log = logging.getLogger(__name__)

SLIDE_SIDE = 960
"""Longer pictures are scaled down, unless --size is larger. They would take seconds each."""


def open_as_live(
    where: Location,
    size: Optional[Size],
    live_size: Optional[Size],
    lost: Optional[str] = None,
    hardware: bool = False,
    hints: bool = False,
) -> Source:
    """Open any source as a live one. `size` is for video; pictures are restored whole."""
    source = open_source(where, size, live_size, lost, hardware, hints=hints)
    if source.live:
        return source
    source.close()
    if isinstance(source, PictureSource):
        side = max(SLIDE_SIDE, *size or (0, 0))
        intake = Intake((side, side), lost, hints=hints)
        return Slideshow(source.name, lambda: PictureSource(where.path, intake))
    reopen = partial(open_source, where)
    intake = Intake(size or live_size or DEFAULT_SIZE, lost, hints=hints)
    return LiveSource(source.name, lambda: _repeat(reopen(), reopen), intake)


class Slideshow(Source):
    """Pictures with their masks, alpha and depth. A folder is read anew at each round."""

    live = True

    def __init__(self, name: str, reopen: Callable[[], Source]) -> None:
        self.name, self._reopen = name, reopen
        self._round: Source = reopen()
        self._stopped = threading.Event()
        self._reported: Set[str] = set()
        self._due: Optional[float] = None

    def read(self) -> Optional[Frame]:
        while not self._stopped.wait(max((self._due or 0) - time.monotonic(), 0)):
            frame = _next_good(self._round, self._reported)
            if frame is None and self._due is None:
                raise EdgesrError(f"{self.name} has no readable frame. Give another source.")
            frame = frame or self._begin_round()
            self._due = time.monotonic() + 1 / SLIDESHOW_FPS
            if frame:
                return frame
        return None

    def _begin_round(self) -> Optional[Frame]:
        try:
            self._round = self._reopen()
        except EdgesrError as error:
            _report(error, self._reported)
        return _next_good(self._round, self._reported)

    def stop(self) -> None:
        self._stopped.set()


def _repeat(source: Source, reopen: Callable[[], Source]) -> Feed:
    """Ends when the video cannot be played again. `LiveSource` then waits for it."""
    pacer = Pacer(source.fps or DEFAULT_FPS)
    reported: Set[str] = set()
    while True:
        played = False
        try:
            with source:
                for frame in iter(partial(_next_good, source, reported), None):
                    pacer.wait()
                    played = True
                    yield frame.data
            if not played:
                return
            source = reopen()
        except (EdgesrError, OSError):
            return


def _next_good(source: Source, reported: Set[str]) -> Optional[Frame]:
    while True:
        try:
            return source.read()
        except BadFrame as error:
            _report(error, reported)


def _report(error: EdgesrError, reported: Set[str]) -> None:
    if str(error) not in reported:  # once, not at every round
        reported.add(str(error))
        log.warning("Skipped: %s", error)
