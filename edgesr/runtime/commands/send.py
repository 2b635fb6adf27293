"""`edgesr send`: pictures to radio samples, or to the picture link."""

from typing import Optional

import typer

from .options import (
    BACKEND,
    FORCE,
    FRAMES,
    JSON,
    MODEL,
    SIZE,
    THREADS,
    finish_stream,
    locator,
    optional_bitrate,
    optional_size,
    use_one_blas_thread,
)

SOURCE_HELP = "A picture, folder or video; a camera (0, /dev/video0, csi://0); rtsp://...; gst:..."
SAMPLES = (
    "Samples: {samples:,} at ratio {ratio}, of which framing {overhead:.1%}. "
    "PAPR: {papr_db:.1f} dB."
)
RATIO = typer.Option(
    None,
    "--ratio",
    metavar="1/N",
    help="A codec's symbols for each colour value: 1/6, 1/12, 1/24 or 1/48 with cbjscc-nano. "
    "Default: the highest.",
)
DATATYPE_HELP = (
    "Sample type of a recording: cf32_le, ci16_le, ci8 or cu8. "
    "Default: by the ending of --out, else cf32_le."
)
OUT_HELP = (
    "For a codec: NAME.sigmf-meta, bare samples (NAME.cf32, .ci16, .ci8, .cu8), a folder, "
    "or ZeroMQ's tcp://HOST:PORT to bind. "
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
    ratio: Optional[str] = RATIO,
    bitrate: Optional[str] = typer.Option(
        None, "--bitrate", metavar="RATE", help="Bits a second to udp://, like 300k. Default: 1M."
    ),
    datatype: Optional[str] = typer.Option(None, "--datatype", metavar="TYPE", help=DATATYPE_HELP),
    push: bool = typer.Option(False, "--push", help="Be a ZeroMQ PUSH socket, not a PUB."),
    backend: str = BACKEND,
    threads: Optional[int] = THREADS,
    force: bool = FORCE,
    as_json: bool = JSON,
) -> None:
    """Send pictures or video: a codec's I/Q samples to a radio, or H.264 over UDP."""
    use_one_blas_thread()
    from ..streaming.send import send as send_stream

    box, rate = optional_size(size), optional_bitrate(bitrate)
    options = frames, fps, push, backend, threads, force, rate, datatype, ratio
    report = send_stream(locator(ctx)(model, None), source, out, box, *options)
    finish_stream(report, "sent", [SAMPLES] if "samples" in report else [], as_json)
