"""What the device commands share. Use an option as a default: `backend: str = BACKEND`."""

import json
import logging
import os
import re
from pathlib import Path
from typing import Any, Dict, List, Optional, Tuple

import typer

from ..bundle import Locate
from ..common.errors import EdgesrError
from ..common.limits import parse_size

log = logging.getLogger(__name__)

MODEL = typer.Argument(
    ...,
    metavar="MODEL",
    help="A bundle folder or .onnx file; on a workstation also a name, .safetensors or .pth file.",
)
BACKEND = typer.Option(
    "auto", "--backend", help="auto, tensorrt, cuda or cpu. The last two are ONNX Runtime."
)
THREADS = typer.Option(
    None, "--threads", min=1, max=1024, help="CPU threads for inference. Default: every core."
)
SIZE = typer.Option(None, "--size", metavar="WxH", help="Scale the source down to fit this first.")
LOST = typer.Option(
    None, "--lost", metavar="black", help="Take zero blocks as lost by the link, and fill them."
)
FRAMES = typer.Option(None, "--frames", min=1, help="Stop after this many.")
FORCE = typer.Option(False, "--force", help="Replace files that are already there.")
BITRATE = typer.Option(
    None,
    "--bitrate",
    metavar="RATE",
    help="Bits a second, like 300k or 2M. Default: 1M for udp://, else constant quality.",
)
HARDWARE_DECODE = typer.Option(
    False,
    "--hardware-decode",
    help="Decode udp:// with a Jetson's hardware, which may hide lost packets less well.",
)
JSON = typer.Option(False, "--json", help="Print the report as JSON.")


def locator(ctx: typer.Context) -> Locate:
    """How to find MODEL. The workstation puts a function that can export models in `ctx.obj`."""
    from ..inference.foreign import read_bundle

    return ctx.obj or (lambda model, size: read_bundle(Path(model)))


def use_one_blas_thread() -> None:
    """Call before numpy is imported.

    Framing's products are small, and after each of them OpenBLAS's threads would spin on the
    cores that the network needs.
    """
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def optional_size(text: Optional[str]) -> Optional[Tuple[int, int]]:
    """The value of `--size` as (width, height), if it was given."""
    return None if text is None else parse_size(text)


def optional_bitrate(text: Optional[str]) -> Optional[int]:
    """The value of `--bitrate` in bits a second, if it was given."""
    if text is None:
        return None
    match = re.fullmatch(r"([0-9]{1,10}(?:\.[0-9]+)?)([km]?)", text.strip().lower())
    rate = float(match.group(1)) * {"": 1, "k": 1e3, "m": 1e6}[match.group(2)] if match else 0
    if not 1e4 <= rate <= 2e8:
        raise EdgesrError(f"--bitrate cannot be {text!r}. Give 10k to 200M, like 300k or 1.5M.")
    return round(rate)


def print_json(report: Any) -> None:
    typer.echo(json.dumps(report, indent=2, default=str))


def finish_stream(report: Dict[str, Any], done: str, lines: List[str], as_json: bool) -> None:
    """Tell how a stream went, in words and in the exit status. `done` is such as "sent"."""
    if as_json:
        print_json(report)
    rate = "{frames} in {seconds:.1f} s ({fps:.3g} a second)".format(**report)
    dropped = f", dropped: {report['dropped']}" if report["dropped"] else ""
    log.info("Frames %s: %s%s.", done, rate, dropped)
    if report.get("bitrate"):
        lost = ""
        if "packets_lost" in report:
            sent = report["packets_lost"] + report["packets_received"]
            lost = f" Packets lost: {report['packets_lost']} of {sent}."
        log.info("Bit rate: %.0f kbit/s.%s", report["bitrate"] / 1000, lost)
    for line in lines if report["frames"] else []:
        log.info("%s", line.format(**report))
    if report["failed"]:
        raise EdgesrError(
            f"{report['failed']} of {report['failed'] + report['frames']} frames or pictures of "
            f"{report['source']} were skipped, for the reasons above."
        )
    if report["signal"]:
        log.warning("Stopped before the end of %s.", report["source"])
        raise typer.Exit(128 + report["signal"])
