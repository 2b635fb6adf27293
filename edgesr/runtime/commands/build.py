"""`build`: TensorRT engines for this machine."""

from pathlib import Path

import typer

from .options import JSON, print_json

BUNDLE = typer.Argument(..., metavar="BUNDLE", help="A bundle folder, or a fixed-size .onnx file.")


def build(
    bundle: Path = BUNDLE,
    fp32: bool = typer.Option(False, "--fp32", help="Build in FP32: slower, but cannot overflow."),
    fp16: bool = typer.Option(False, "--fp16", help="Build in FP16 though the bundle has INT8."),
    force: bool = typer.Option(False, "--force", help="Build even if the engines are up to date."),
    as_json: bool = JSON,
) -> None:
    """Build and check TensorRT engines for this machine."""
    from ..backends.tensorrt.engines import build_engines
    from ..common.machine import board_name
    from ..inference.foreign import read_bundle

    reports = build_engines(read_bundle(bundle), not board_name(), force, fp32, fp16)
    if as_json:
        print_json({"engines": [report._asdict() for report in reports]})
    else:
        typer.echo("\n".join(str(report) for report in reports))
