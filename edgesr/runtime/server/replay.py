"""Playing a file as if it were a camera."""

import logging
from typing import Optional, Set

from ..common.errors import EdgesrError
from ..common.sizes import DEFAULT_SIZE, Size
from ..media.frames import BadFrame, Pacer, Source
from ..media.intake import Intake
from ..media.live import Feed, LiveSource
from ..media.locations import Location
from ..media.sources import SLIDESHOW_FPS, open_source

log = logging.getLogger(__name__)


def open_as_live(
    where: Location, size: Optional[Size], live_size: Optional[Size], lost: Optional[str] = None
) -> Source:
    """Open any source as a live one. A file plays over and over at its own rate."""
    source = open_source(where, size, live_size, lost)
    if source.live:
        return source

    def play() -> Feed:
        current, pacer = source, Pacer(source.fps or SLIDESHOW_FPS)
        reported: Set[str] = set()
        while True:
            with current:
                yield from _paced(current, pacer, reported)
            current = open_source(where, size)

    return LiveSource(source.name, play, Intake(size or live_size or DEFAULT_SIZE, lost))


def _paced(source: Source, pacer: Pacer, reported: Set[str]) -> Feed:
    played = False
    while True:
        try:
            frame = source.read()
        except BadFrame as error:
            if str(error) not in reported:  # once, not at every round
                reported.add(str(error))
                log.warning("Skipped: %s", error)
            continue
        if frame is None:
            break
        pacer.wait()
        played = True
        yield frame.data
    if not played:
        raise EdgesrError(f"{source.name} has no readable frame. Give another source.")
