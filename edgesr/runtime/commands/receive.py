"""`edgesr receive`: radio samples back to pictures."""

import logging
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Optional

import typer

from ..bundle import Bundle
from ..errors import EdgesrError
from .options import BACKEND, JSON, MODEL, THREADS, locate, print_json, use_one_blas_thread
from .run import keep_recording

log = logging.getLogger(__name__)

SOURCE_HELP = "A SigMF recording, a folder of them, a .cf32 file, or ZeroMQ's tcp://HOST:PORT."
CHANNEL = (
    "SNR about {snr_db:.1f} dB, erased {erased:.1%}, carrier offset {carrier:+.5f} cycles a "
    "symbol, clock {clock_ppm:+.0f} ppm."
)


def receive(
    ctx: typer.Context,
    model: str = MODEL,
    source: str = typer.Argument(..., metavar="SOURCE", help=SOURCE_HELP),
    out: str = typer.Option(
        ..., "--out", metavar="DEST", help="A picture, folder or video; window; or gst:PIPELINE."
    ),
    upscale: Optional[str] = typer.Option(
        None, "--upscale", metavar="MODEL", help="Pass each picture through this model too."
    ),
    sps: int = typer.Option(
        1, "--sps", min=1, max=16, help="Samples a symbol, after the matched filter."
    ),
    frames: Optional[int] = typer.Option(None, "--frames", min=1, help="Stop after this many."),
    timeout: Optional[float] = typer.Option(
        None, "--timeout", min=0.1, metavar="SECONDS", help="End a stream that has no frames."
    ),
    fps: Optional[float] = typer.Option(
        None, "--fps", min=0.01, max=1000, help="Rate of the video. Default: the sender's."
    ),
    pull: bool = typer.Option(False, "--pull", help="Be a ZeroMQ PULL socket, not a SUB."),
    backend: str = BACKEND,
    threads: Optional[int] = THREADS,
    force: bool = typer.Option(False, "--force", help="Replace a recording of a live stream."),
    as_json: bool = JSON,
) -> None:
    """Decode I/Q samples from a recording or a radio."""
    use_one_blas_thread()
    from ..capture import is_pipeline, public_name
    from ..frames import Frame
    from ..loop import run_loop, stop_on_signals
    from ..picture_link import is_link
    from ..pictures import is_picture
    from ..radio.codec import Codec
    from ..radio.receiving import RecordingSource, SampleSource, StreamSource
    from ..radio.zeromq import Listener, is_stream
    from ..restorer import Restorer
    from ..sinks import open_sink

    if "://" in source and not is_stream(source):
        hint = " `run` and `serve` take the picture link." if is_link(source) else ""
        raise EdgesrError(f"Cannot receive from {public_name(source)}. {SOURCE_HELP}{hint}")
    bundle = locate(ctx, model)
    with ExitStack() as stack:
        codec = stack.enter_context(Codec(bundle, backend, threads, partial(_earlier, ctx, model)))
        runs_on, restorer = codec.open("decoder").description, None
        if upscale:
            restorer = stack.enter_context(Restorer(locate(ctx, upscale), backend, threads))

        def work(frame: Frame) -> Frame:
            sender = codec.for_tag(frame.data.model) or codec
            bgr = sender.decode(frame.data.symbols, frame.data.size)
            return frame._replace(data=restorer.restore(bgr) if restorer else bgr)

        opened: SampleSource
        if is_stream(source):
            keep_recording(out, force)
            is_watched = out == "window" or is_pipeline(out) or is_link(out)
            opened = StreamSource(Listener(source, pull), codec, sps, not is_watched, timeout)
        else:
            opened = RecordingSource(Path(source), codec, sps)
        stack.enter_context(opened)
        opened.fps = fps or opened.fps
        if is_picture(Path(out)) and not Path(out).is_dir() and (frames == 1 or not opened.count):
            log.info("%s takes the first frame only.", out)
            opened.count = frames = 1
        stop = stack.enter_context(stop_on_signals())
        sink = stack.enter_context(open_sink(out, opened))
        log.info("Decoding with %s on %s.", bundle.name, runs_on)
        tally = run_loop(opened, work, sink, stop, frames, progress=True)
    report = {"model": bundle.name, "backend": runs_on, **tally.summary(), **opened.summary()}
    if as_json:
        print_json(report)
    log.info("Frames received: {frames} in {seconds:.1f} s ({fps:.1f} a second).".format(**report))
    if tally.frames:
        log.info(CHANNEL.format(**report))
    tally.check()
    if stop.signal and not (opened.live or tally.finished):
        raise typer.Exit(128 + stop.signal)


def _earlier(ctx: typer.Context, model: str, tag: int) -> Optional[Bundle]:
    """A shipped codec's earlier weights stay beside it as NAME-TAG, for their recordings."""
    try:
        return locate(ctx, f"{model}-{tag:04x}") if ctx.obj else None
    except EdgesrError:
        return None
