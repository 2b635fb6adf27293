"""`run`: restoring a picture, a folder, a video or a live source."""

import logging
from typing import Optional

from ..bundle import Bundle
from ..common.sizes import Size
from ..inference.restorer import Restorer
from ..media.locations import parse_sink, parse_source
from ..media.sinks import keep_recording, open_sink
from ..media.sources import open_source
from .job import Report, stream
from .restoring import restoring

log = logging.getLogger(__name__)


def run(
    bundle: Bundle,
    source: str,
    out: str,
    size: Optional[Size] = None,
    frames: Optional[int] = None,
    backend: str = "auto",
    threads: Optional[int] = None,
    force: bool = False,
    lost: Optional[str] = None,
) -> Report:
    origin, destination = parse_source(source), parse_sink(out)
    with Restorer(bundle, backend, threads) as restorer:  # noqa: SIM117
        with open_source(origin, size, bundle.size, lost) as opened:
            if opened.live:
                keep_recording(destination, force)
            log.info("Running %s with %s.", bundle.name, restorer.description)
            report, _ = stream(
                opened, restoring(restorer), lambda _: open_sink(destination, opened), frames
            )
    return {"model": bundle.name, "backend": restorer.description, **report}
