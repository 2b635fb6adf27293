"""`send`: pictures to radio samples, or to the picture link."""

from typing import Optional

from ..bundle import CODEC, Bundle
from ..common.errors import EdgesrError
from ..common.sizes import Size
from ..media.locations import Kind, parse_sink, parse_source
from ..media.picture_link import LinkSink
from ..media.sources import open_source
from .job import Report, stream
from .transmit import transmit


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
        options = fps, push, backend, threads, force
        return transmit(bundle, origin, destination, size, frames, *options)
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
