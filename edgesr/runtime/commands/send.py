"""`edgesr send`: pictures to radio samples, or to the picture link."""

import logging
from contextlib import ExitStack
from typing import Optional

import typer

from ..errors import EdgesrError
from .options import (
    BACKEND,
    JSON,
    MODEL,
    SIZE,
    THREADS,
    locate,
    optional_size,
    print_json,
    use_one_blas_thread,
)

log = logging.getLogger(__name__)

SOURCE_HELP = "A picture, folder or video; a camera (0, /dev/video0, csi://0); rtsp://...; gst:..."
OUT_HELP = (
    "For a codec: NAME.sigmf-meta, NAME.cf32, a folder, or ZeroMQ's tcp://HOST:PORT to bind. "
    "For a picture model: udp://HOST:PORT, where `run` or `serve` listens."
)


def send(
    ctx: typer.Context,
    model: str = MODEL,
    source: str = typer.Argument(..., metavar="SOURCE", help=SOURCE_HELP),
    out: str = typer.Option(..., "--out", metavar="DEST", help=OUT_HELP),
    size: Optional[str] = SIZE,
    frames: Optional[int] = typer.Option(None, "--frames", min=1, help="Stop after this many."),
    fps: Optional[float] = typer.Option(
        None, "--fps", min=0.01, max=1000, help="Send at most this many frames a second."
    ),
    push: bool = typer.Option(False, "--push", help="Be a ZeroMQ PUSH socket, not a PUB."),
    backend: str = BACKEND,
    threads: Optional[int] = THREADS,
    force: bool = typer.Option(False, "--force", help="Replace a recording of a live source."),
    as_json: bool = JSON,
) -> None:
    """Send pictures or video: a codec's I/Q samples to a radio, or small frames over UDP."""
    use_one_blas_thread()
    from ..loop import run_loop, stop_on_signals
    from ..picture_link import LinkSink, is_link
    from ..radio.codec import Codec
    from ..radio.sending import SampleSink, encoding, open_sample_sink
    from ..sources import open_source

    box, bundle = optional_size(size), locate(ctx, model)
    is_codec = bundle.family == "cbjscc"
    if not (is_codec or is_link(out)):
        raise EdgesrError(
            f"--out: {bundle.name} is a picture model, whose frames go to udp://HOST:PORT. "
            "For I/Q samples, give a codec such as cbjscc-nano."
        )
    with ExitStack() as stack:
        codec = stack.enter_context(Codec(bundle, backend, threads)) if is_codec else None
        runs_on = codec.open("encoder").description if codec else None
        opened = stack.enter_context(open_source(source, box, bundle.size))
        stop = stack.enter_context(stop_on_signals())
        sink = stack.enter_context(
            open_sample_sink(out, opened, bundle, stop, fps, push, force)
            if codec
            else LinkSink(out, opened, fps)
        )
        if codec:
            log.info("Encoding with %s on %s.", bundle.name, runs_on)
        work = encoding(codec) if codec else lambda frame: frame
        tally = run_loop(opened, work, sink, stop, frames, progress=True)
    radio = sink.summary() if isinstance(sink, SampleSink) else {}
    report = {"model": bundle.name, "backend": runs_on, **tally.summary(), **radio}
    if as_json:
        print_json(report)
    log.info("Frames sent: {frames} in {seconds:.1f} s ({fps:.1f} a second).".format(**report))
    if radio and tally.frames:
        figures = "Samples: {samples:,}, of which framing {overhead:.1%}. PAPR: {papr_db:.1f} dB."
        log.info(figures.format(**report))
    tally.check()
    if stop.signal and not (opened.live or tally.finished):
        raise typer.Exit(128 + stop.signal)
