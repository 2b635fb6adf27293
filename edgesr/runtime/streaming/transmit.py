"""`send` with a codec: pictures to radio samples."""

import logging
from typing import Optional

from ..bundle import Bundle
from ..common.sizes import Size
from ..inference.codec import Codec
from ..media.locations import Location
from ..media.sources import open_source
from ..radio.sending import encoding, open_sample_sink
from .job import Report, stream

log = logging.getLogger(__name__)


def transmit(
    bundle: Bundle,
    origin: Location,
    destination: Location,
    size: Optional[Size],
    frames: Optional[int],
    fps: Optional[float],
    push: bool,
    backend: str,
    threads: Optional[int],
    force: bool,
    datatype: Optional[str] = None,
) -> Report:
    with Codec(bundle, backend, threads) as codec:
        runs_on = codec.open("encoder").description
        with open_source(origin, size, bundle.size) as opened:
            log.info("Encoding with %s on %s.", bundle.name, runs_on)
            options = fps, push, force, datatype
            report, sink = stream(
                opened,
                encoding(codec),
                lambda stop: open_sample_sink(destination, opened, bundle, stop, *options),
                frames,
            )
    return {"model": bundle.name, "backend": runs_on, **report, **sink.summary()}
