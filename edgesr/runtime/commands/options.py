"""What the device commands share. Use an option as a default: `backend: str = BACKEND`."""

import json
import os
from pathlib import Path
from typing import Any, Optional, Tuple

import typer

from ..bundle import Bundle, read_bundle
from ..limits import parse_size

MODEL = typer.Argument(
    ...,
    metavar="MODEL",
    help="A bundle folder or .onnx file; on a workstation also a name or .safetensors file.",
)
BACKEND = typer.Option(
    "auto", "--backend", help="auto, tensorrt, cuda or cpu. The last two are ONNX Runtime."
)
THREADS = typer.Option(
    None, "--threads", min=1, max=1024, help="CPU threads for inference. Default: every core."
)
SIZE = typer.Option(None, "--size", metavar="WxH", help="Scale the source down to fit this first.")
FORCE = typer.Option(False, "--force", help="Replace what is already there.")
JSON = typer.Option(False, "--json", help="Print the report as JSON.")


def locate(ctx: typer.Context, model: str, size: Optional[Tuple[int, int]] = None) -> Bundle:
    """The bundle for MODEL. The workstation puts a resolver that can export models in `ctx.obj`."""
    return ctx.obj(model, size) if ctx.obj else read_bundle(Path(model))


def use_one_blas_thread() -> None:
    """Call before numpy is imported.

    Framing's products are small, and after each of them OpenBLAS's threads would spin on the
    cores that the network needs.
    """
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def optional_size(text: Optional[str]) -> Optional[Tuple[int, int]]:
    """The value of `--size` as (width, height), if it was given."""
    return None if text is None else parse_size(text)


def print_json(report: Any) -> None:
    typer.echo(json.dumps(report, indent=2, default=str))
