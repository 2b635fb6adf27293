"""`edgesr run`: restore a picture, a folder, a video or a camera."""

from typing import Optional

import typer

from .options import (
    BACKEND,
    FRAMES,
    JSON,
    LOST,
    MODEL,
    SIZE,
    THREADS,
    finish_stream,
    locator,
    optional_size,
)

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
    lost: Optional[str] = LOST,
    frames: Optional[int] = FRAMES,
    backend: str = BACKEND,
    threads: Optional[int] = THREADS,
    force: bool = typer.Option(False, "--force", help="Replace a recording of a live source."),
    as_json: bool = JSON,
) -> None:
    """Restore a picture, a folder, a video or a live source."""
    from ..streaming.run import run as run_stream

    box, bundle = optional_size(size), locator(ctx)(model, None)
    report = run_stream(bundle, source, out, box, frames, backend, threads, force, lost)
    finish_stream(report, "restored", [], as_json)
