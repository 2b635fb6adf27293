"""`run`: restoring a picture, a folder, a video or a live source."""

import logging
from typing import Optional

from ..bundle import Bundle
from ..common.sizes import Size
from ..inference.restorer import Restorer
from ..media.locations import parse_sink, parse_source
from ..media.sinks import open_sink
from ..media.sources import open_source
from .job import Report, live_size, stream
from .resizing import resizing
from .restoring import preparing, restoring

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
    out_size: Optional[Size] = None,
    bitrate: Optional[int] = None,
    hardware_decode: bool = False,
) -> Report:
    origin, destination = parse_source(source), parse_sink(out)
    with Restorer(bundle, backend, threads) as restorer:
        options = size, live_size(bundle), lost, hardware_decode
        with open_source(origin, *options, hints=restorer.takes_mask) as opened:
            log.info("Running %s with %s.", bundle.name, restorer.description)
            prepare, work = preparing(restorer), resizing(restoring(restorer), out_size)
            report, _ = stream(
                opened,
                work,
                lambda _: open_sink(destination, opened, force, bitrate),
                frames,
                prepare,
            )
    return {"model": bundle.name, "backend": restorer.description, **report}
