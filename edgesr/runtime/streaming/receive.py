"""`receive`: radio samples back to pictures."""

import logging
from contextlib import ExitStack
from typing import Optional

from ..bundle import Locate
from ..common.errors import EdgesrError
from ..inference.codec import Codec
from ..inference.restorer import Restorer
from ..media.frames import Frame, Work
from ..media.locations import Kind, parse_sink, parse_source
from ..media.pictures import is_picture
from ..media.sinks import open_sink
from ..radio.receiving import RecordingSource, SampleSource, StreamSource
from ..radio.weights import Decoders
from ..radio.zeromq import Listener
from .job import Report, stream
from .restoring import preparing, restoring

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
            f"bare samples such as NAME.cf32, or ZeroMQ's tcp://HOST:PORT.{hint}"
        )
    with ExitStack() as stack:
        codec = Codec(locate(model, None), backend, threads)
        decoders = stack.enter_context(Decoders(codec, lambda tag: locate(f"{model}-{tag}", None)))
        runs_on = codec.open("decoder").description

        def decode(frame: Frame) -> Frame:
            header, symbols = frame.data.header, frame.data.symbols
            sender = decoders.for_header(header, origin.name)
            return frame._replace(data=sender.decode(symbols, header.size))

        work: Work = decode
        prepare = None
        if upscale:
            restorer = stack.enter_context(Restorer(locate(upscale, None), backend, threads))
            prepare, work = preparing(restorer, decode), restoring(restorer)

        opened: SampleSource
        is_file = destination.kind is Kind.PATH
        if origin.kind is Kind.ZEROMQ:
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
        report, _ = stream(
            opened, work, lambda _: open_sink(destination, opened, force), frames, prepare
        )
    return {"model": codec.bundle.name, "backend": runs_on, **report, **opened.summary()}
