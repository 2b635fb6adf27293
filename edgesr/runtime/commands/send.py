"""`edgesr send`: pictures to radio samples, or to the picture link."""

from typing import Optional

import typer

from .options import (
    BACKEND,
    FRAMES,
    JSON,
    MODEL,
    SIZE,
    THREADS,
    finish_stream,
    locator,
    optional_size,
    use_one_blas_thread,
)

SOURCE_HELP = "A picture, folder or video; a camera (0, /dev/video0, csi://0); rtsp://...; gst:..."
SAMPLES = "Samples: {samples:,}, of which framing {overhead:.1%}. PAPR: {papr_db:.1f} dB."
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
    frames: Optional[int] = FRAMES,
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
    from ..streaming.send import send as send_stream

    box, bundle = optional_size(size), locator(ctx)(model, None)
    report = send_stream(bundle, source, out, box, frames, fps, push, backend, threads, force)
    finish_stream(report, "sent", [SAMPLES] if "samples" in report else [], as_json)
