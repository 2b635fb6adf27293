"""`edgesr export`."""

from pathlib import Path

import typer

import edgesr
from edgesr.cli.options import SIZE
from edgesr.cli.output import show
from edgesr.runtime.commands.options import FORCE, JSON, optional_size


def export(
    model: str = typer.Argument(..., metavar="MODEL", help="A name or a .safetensors file."),
    size: str | None = SIZE,
    out: Path = typer.Option(..., "--out", metavar="BUNDLE", help="The folder to write."),
    trt: bool = typer.Option(False, "--trt", help="Also build FP16 engines on this machine."),
    picture_only: bool = typer.Option(
        False, "--picture-only", help="Leave out the mask of lost pixels, as DeepStream needs."
    ),
    lost: str | None = typer.Option(
        None, "--lost", metavar="black", help="Likewise, but the graph takes zero blocks as lost."
    ),
    force: bool = FORCE,
    as_json: bool = JSON,
) -> None:
    """Write a checked bundle to copy to the device."""
    report = edgesr.export_model(model, out, optional_size(size), trt, force, picture_only, lost)
    lines = [
        "Wrote {} for {}x{} inputs, within TensorRT 8.2's rules.".format(out, *report["size"]),
        f"ONNX Runtime matches torch to {report['torch_disagreement']:.1e}; "
        f"FP16 costs at most {report['fp16_cost_db']:.3f} dB.",
        *(engine["summary"] for engine in report["engines"]),
    ]
    show(report, lines, as_json)
