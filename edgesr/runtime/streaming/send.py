"""`send`: pictures to radio samples, or to the picture link."""

from typing import Optional

from ..bundle import CODEC, Bundle
from ..common.errors import EdgesrError
from ..common.sizes import Size
from ..inference.ratios import Ratio
from ..media.live import LiveSource
from ..media.locations import Kind, parse_sink, parse_source
from ..media.picture_link import LinkSink
from ..media.sources import open_source
from .job import Report, live_size, stream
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
    bitrate: Optional[int] = None,
    datatype: Optional[str] = None,
    ratio: Ratio = None,
) -> Report:
    origin, destination = parse_source(source), parse_sink(out)
    if bundle.task == CODEC:
        if bitrate:
            raise EdgesrError(f"--bitrate is for the picture link, and {bundle.name} is a codec.")
        options = fps, push, backend, threads, force, datatype, ratio
        return transmit(bundle, origin, destination, size, frames, *options)
    if destination.kind is not Kind.UDP:
        raise EdgesrError(
            f"--out: {bundle.name} is a picture model, whose frames go to udp://HOST:PORT. "
            "For I/Q samples, give a codec such as cbjscc-nano."
        )
    if datatype or ratio is not None:
        option = "--datatype" if datatype else "--ratio"
        raise EdgesrError(f"{option} is for a codec's samples, and {bundle.name} is not a codec.")
    # The receiver's model enlarges frames again, to the source's size or to its own.
    box, reduce_by = (size, 1) if size else (live_size(bundle), bundle.scale)
    with open_source(origin, box, reduce_by=reduce_by) as opened:
        if isinstance(opened, LiveSource):
            opened.max_fps = fps
        report, sink = stream(
            opened, lambda x: x, lambda _: LinkSink(destination, opened, bitrate, fps), frames
        )
    return {"model": bundle.name, "backend": None, **report, **sink.summary()}
