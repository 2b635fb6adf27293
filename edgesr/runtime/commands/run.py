"""`edgesr run`: restore a picture, a folder, a video or a camera."""

from typing import Optional

import typer

from ..common.limits import parse_size
from .options import (
    BACKEND,
    BITRATE,
    FORCE,
    FRAMES,
    HARDWARE_DECODE,
    JSON,
    LOST,
    MODEL,
    SIZE,
    THREADS,
    finish_stream,
    locator,
    optional_bitrate,
    optional_size,
)

SOURCE_HELP = (
    "A picture, folder or video; a camera (0, /dev/video0, csi://0); rtsp://...; "
    "RTP or MPEG-TS on udp://HOST:PORT; or gst:PIPELINE."
)
OUT_HELP = (
    "A picture, folder or video; - for a pipe; window; udp://HOST:PORT; rtsp://...; "
    "or gst:PIPELINE."
)


def run(
    ctx: typer.Context,
    model: str = MODEL,
    source: str = typer.Argument(..., metavar="SOURCE", help=SOURCE_HELP),
    out: str = typer.Option(..., "--out", metavar="DEST", help=OUT_HELP),
    size: Optional[str] = SIZE,
    out_size: Optional[str] = typer.Option(
        None, "--out-size", metavar="WxH", help="Scale the result to this, with bars if needed."
    ),
    bitrate: Optional[str] = BITRATE,
    hardware_decode: bool = HARDWARE_DECODE,
    lost: Optional[str] = LOST,
    frames: Optional[int] = FRAMES,
    backend: str = BACKEND,
    threads: Optional[int] = THREADS,
    force: bool = FORCE,
    as_json: bool = JSON,
) -> None:
    """Restore a picture, a folder, a video or a live source."""
    from ..streaming.run import run as run_stream

    box, rate = optional_size(size), optional_bitrate(bitrate)
    final = None if out_size is None else parse_size(out_size, "--out-size")
    options = frames, backend, threads, force, lost, final, rate, hardware_decode
    report = run_stream(locator(ctx)(model, None), source, out, box, *options)
    finish_stream(report, "restored", [], as_json)
