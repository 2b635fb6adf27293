"""Playing a file as if it were a camera."""

import logging
from typing import Optional, Set

from ..errors import EdgesrError
from ..frames import BadFrame, Pacer, Size, Source
from ..live import Feed, LiveSource
from ..sources import LIVE_SIZE, SLIDESHOW_FPS, open_source

log = logging.getLogger(__name__)


def open_as_live(spec: str, size: Optional[Size], live_size: Optional[Size]) -> Source:
    """Open any source as a live one. A file plays over and over at its own rate."""
    source = open_source(spec, size, live_size)
    if source.live:
        return source

    def play() -> Feed:
        current, pacer = source, Pacer(source.fps or SLIDESHOW_FPS)
        reported: Set[str] = set()
        while True:
            with current:
                yield from _paced(current, pacer, reported)
            current = open_source(spec, size)

    return LiveSource(source.name, play, size or live_size or LIVE_SIZE)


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
