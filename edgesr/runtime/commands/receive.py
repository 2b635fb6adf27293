"""`edgesr receive`: radio samples back to pictures."""

from typing import Optional

import typer

from .options import (
    BACKEND,
    FORCE,
    FRAMES,
    JSON,
    MODEL,
    THREADS,
    finish_stream,
    locator,
    use_one_blas_thread,
)
from .run import OUT_HELP

SOURCE_HELP = (
    "A SigMF recording or archive, a folder of them, bare samples (.cf32, .ci16, .ci8, .cu8), "
    "or ZeroMQ's tcp://HOST:PORT."
)
CHANNEL = (
    "Ratio {ratio}, SNR about {snr_db:.1f} dB, erased {erased:.1%}, carrier offset "
    "{carrier:+.5f} cycles a symbol, clock {clock_ppm:+.0f} ppm."
)


def receive(
    ctx: typer.Context,
    model: str = MODEL,
    source: str = typer.Argument(..., metavar="SOURCE", help=SOURCE_HELP),
    out: str = typer.Option(..., "--out", metavar="DEST", help=OUT_HELP),
    upscale: Optional[str] = typer.Option(
        None, "--upscale", metavar="MODEL", help="Pass each picture through this model too."
    ),
    sps: int = typer.Option(
        1, "--sps", min=1, max=16, help="Samples a symbol, after the matched filter."
    ),
    frames: Optional[int] = FRAMES,
    timeout: Optional[float] = typer.Option(
        None, "--timeout", min=0.1, metavar="SECONDS", help="End a stream that has no frames."
    ),
    fps: Optional[float] = typer.Option(
        None, "--fps", min=0.01, max=1000, help="Rate of the video. Default: the sender's."
    ),
    pull: bool = typer.Option(False, "--pull", help="Be a ZeroMQ PULL socket, not a SUB."),
    backend: str = BACKEND,
    threads: Optional[int] = THREADS,
    force: bool = FORCE,
    as_json: bool = JSON,
) -> None:
    """Decode I/Q samples from a recording or a radio."""
    use_one_blas_thread()
    from ..streaming.receive import receive as receive_stream

    options = upscale, sps, frames, timeout, fps, pull, backend, threads, force
    report = receive_stream(locator(ctx), model, source, out, *options)
    finish_stream(report, "received", [CHANNEL], as_json)
