"""`send`: pictures to radio samples, or to the picture link."""

import logging
from typing import Optional

from ..bundle import CODEC, Bundle
from ..common.errors import EdgesrError
from ..common.sizes import Size
from ..inference.codec import Codec
from ..media.locations import Kind, parse_sink, parse_source
from ..media.picture_link import LinkSink
from ..media.sources import open_source
from ..radio.sending import encoding, open_sample_sink
from .job import Report, stream

log = logging.getLogger(__name__)


def send(
    bundle: Bundle,
    source: str,
    out: str,
    size: Optional[Size] = None,
    frames: Optional[int] = None,
    fps: Optional[float] = None,
    push: bool = False,
    backend: str = "auto",
    threads: Optional[int] = None,
    force: bool = False,
) -> Report:
    origin, destination = parse_source(source), parse_sink(out)
    if bundle.task == CODEC:
        with Codec(bundle, backend, threads) as codec:
            runs_on = codec.open("encoder").description
            with open_source(origin, size, bundle.size) as opened:
                log.info("Encoding with %s on %s.", bundle.name, runs_on)
                report, sink = stream(
                    opened,
                    encoding(codec),
                    lambda stop: open_sample_sink(
                        destination, opened, bundle, stop, fps, push, force
                    ),
                    frames,
                )
        return {"model": bundle.name, "backend": runs_on, **report, **sink.summary()}
    if destination.kind is not Kind.UDP:
        raise EdgesrError(
            f"--out: {bundle.name} is a picture model, whose frames go to udp://HOST:PORT. "
            "For I/Q samples, give a codec such as cbjscc-nano."
        )
    with open_source(origin, size, bundle.size) as opened:
        report, _ = stream(
            opened, lambda x: x, lambda _: LinkSink(destination, opened, fps), frames
        )
    return {"model": bundle.name, "backend": None, **report}
