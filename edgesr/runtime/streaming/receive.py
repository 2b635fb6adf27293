"""`receive`: radio samples back to pictures."""

import logging
from contextlib import ExitStack
from functools import partial
from typing import Optional

from ..bundle import Bundle, Locate
from ..common.errors import EdgesrError
from ..inference.codec import Codec
from ..inference.restorer import Restorer
from ..media.frames import Frame
from ..media.locations import Kind, parse_sink, parse_source
from ..media.pictures import is_picture
from ..media.sinks import keep_recording, open_sink
from ..radio.receiving import RecordingSource, SampleSource, StreamSource
from ..radio.weights import Decoders
from ..radio.zeromq import Listener
from .job import Report, stream
from .restoring import restoring

log = logging.getLogger(__name__)


def receive(
    locate: Locate,
    model: str,
    source: str,
    out: str,
    upscale: Optional[str] = None,
    sps: int = 1,
    frames: Optional[int] = None,
    timeout: Optional[float] = None,
    fps: Optional[float] = None,
    pull: bool = False,
    backend: str = "auto",
    threads: Optional[int] = None,
    force: bool = False,
) -> Report:
    origin, destination = parse_source(source), parse_sink(out)
    if origin.kind not in (Kind.PATH, Kind.ZEROMQ):
        hint = " `run` and `serve` take the picture link." if origin.kind is Kind.UDP else ""
        raise EdgesrError(
            f"Cannot receive from {origin.name}. Give a SigMF recording, a folder of them, "
            f"a .cf32 file, or ZeroMQ's tcp://HOST:PORT.{hint}"
        )
    with ExitStack() as stack:
        codec = Codec(locate(model, None), backend, threads)
        decoders = stack.enter_context(Decoders(codec, partial(_earlier, locate, model)))
        runs_on, enlarge = codec.open("decoder").description, None
        if upscale:
            restorer = Restorer(locate(upscale, None), backend, threads)
            enlarge = restoring(stack.enter_context(restorer))

        def work(frame: Frame) -> Frame:
            sender = decoders.for_tag(frame.data.model) or codec
            frame = frame._replace(data=sender.decode(frame.data.symbols, frame.data.size))
            return enlarge(frame) if enlarge else frame

        opened: SampleSource
        is_file = destination.kind is Kind.PATH
        if origin.kind is Kind.ZEROMQ:
            keep_recording(destination, force)
            opened = StreamSource(Listener(origin.text, pull), decoders, sps, is_file, timeout)
        else:
            opened = RecordingSource(origin.path, decoders, sps)
        stack.enter_context(opened)
        opened.fps = fps or opened.fps
        holds_one = is_file and is_picture(destination.path) and not destination.is_folder
        if holds_one and (frames == 1 or not opened.count):
            log.info("%s takes the first frame only.", out)
            opened.count = frames = 1
        log.info("Decoding with %s on %s.", codec.bundle.name, runs_on)
        report, _ = stream(opened, work, lambda _: open_sink(destination, opened), frames)
    return {"model": codec.bundle.name, "backend": runs_on, **report, **opened.summary()}


def _earlier(locate: Locate, model: str, tag: int) -> Optional[Bundle]:
    """A shipped codec's earlier weights stay beside it as NAME-TAG, for their recordings."""
    try:
        return locate(f"{model}-{tag:04x}", None)
    except EdgesrError:
        return None
