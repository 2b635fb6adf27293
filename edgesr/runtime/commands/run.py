"""`edgesr run`: restore a picture, a folder, a video or a camera."""

import logging
import os
from contextlib import ExitStack
from pathlib import Path
from typing import Optional

import typer

from ..files import refuse_overwrite
from .options import BACKEND, JSON, MODEL, SIZE, THREADS, locate, optional_size, print_json

log = logging.getLogger(__name__)

SOURCE_HELP = (
    "A picture, folder or video; a camera (0, /dev/video0, csi://0); rtsp://...; "
    "the picture link (udp://HOST:PORT); or gst:PIPELINE."
)


def run(
    ctx: typer.Context,
    model: str = MODEL,
    source: str = typer.Argument(..., metavar="SOURCE", help=SOURCE_HELP),
    out: str = typer.Option(
        ..., "--out", metavar="DEST", help="A picture, folder or video; window; or gst:PIPELINE."
    ),
    size: Optional[str] = SIZE,
    frames: Optional[int] = typer.Option(None, "--frames", min=1, help="Stop after this many."),
    backend: str = BACKEND,
    threads: Optional[int] = THREADS,
    force: bool = typer.Option(False, "--force", help="Replace a recording of a live source."),
    as_json: bool = JSON,
) -> None:
    """Restore a picture, a folder, a video or a live source."""
    from ..loop import run_loop, stop_on_signals
    from ..restorer import Restorer
    from ..sinks import open_sink
    from ..sources import open_source

    box, bundle = optional_size(size), locate(ctx, model)
    with ExitStack() as stack:
        restorer = stack.enter_context(Restorer(bundle, backend, threads))
        opened = stack.enter_context(open_source(source, box, bundle.size))
        if opened.live:
            keep_recording(out, force)
        stop = stack.enter_context(stop_on_signals())
        sink = stack.enter_context(open_sink(out, opened))
        log.info("Running %s with %s.", bundle.name, restorer.description)
        tally = run_loop(opened, restorer.restore_frame, sink, stop, frames, progress=True)
    summary = tally.summary()
    if as_json:
        print_json({"model": bundle.name, "backend": restorer.description, **summary})
    log.info(
        "Frames restored: %d in %.1f s (%.3g a second)%s.",
        *(tally.frames, summary["seconds"], summary["fps"]),
        f", dropped: {opened.dropped}" if opened.live else "",
    )
    tally.check()
    if stop.signal and not (opened.live or tally.finished):
        log.warning("Stopped before the end of %s.", opened.name)
        raise typer.Exit(128 + stop.signal)


def keep_recording(out: str, force: bool) -> None:
    """A file can be restored again, but what a camera saw cannot."""
    if os.path.isfile(out):
        refuse_overwrite(Path(out), force)
    elif os.path.isdir(out):
        for earlier in Path(out).glob("[0-9]" * 6 + ".png"):
            refuse_overwrite(earlier, force)
