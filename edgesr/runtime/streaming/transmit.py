"""`send` with a codec: pictures to radio samples."""

import logging
from typing import Optional

from ..bundle import Bundle
from ..common.sizes import Size
from ..inference.codec import Codec
from ..inference.ratios import Ratio, halvings_for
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
    ratio: Ratio = None,
) -> Report:
    halvings = halvings_for(bundle, ratio)
    with Codec(bundle, backend, threads) as codec:
        runs_on = codec.open("encoder").description
        with open_source(origin, size, bundle.size) as opened:
            log.info("Encoding with %s on %s.", bundle.name, runs_on)
            options = fps, push, force, datatype
            report, sink = stream(
                opened,
                encoding(codec, halvings),
                lambda stop: open_sample_sink(destination, opened, bundle, stop, *options),
                frames,
            )
    report = {**report, **sink.summary(), "ratio": str(codec.ratios[halvings])}
    return {"model": bundle.name, "backend": runs_on, **report}
