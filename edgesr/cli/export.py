"""`edgesr export`."""

from pathlib import Path

import typer

import edgesr
from edgesr.cli.options import SIZE
from edgesr.cli.output import show
from edgesr.runtime.commands.options import FORCE, JSON, optional_size


def export(
    model: str = typer.Argument(
        ..., metavar="MODEL", help="A name or a model file, edgesr's or anyone's."
    ),
    size: str | None = SIZE,
    out: Path = typer.Option(..., "--out", metavar="BUNDLE", help="The folder to write."),
    trt: bool = typer.Option(False, "--trt", help="Also build engines on this machine."),
    target: str | None = typer.Option(
        None, "--target", metavar="BOARD", help="The board whose TensorRT must take the model."
    ),
    int8: bool = typer.Option(False, "--int8", help="Add INT8, for CPUs and boards that have it."),
    data: Path | None = typer.Option(
        None, "--data", metavar="DIR", help="Photos to calibrate INT8 on. Default: built-in ones."
    ),
    fp32: bool = typer.Option(False, "--fp32", help="Leave FP16 out, if the model cannot bear it."),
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
    options = optional_size(size), trt, force, picture_only, lost
    report = edgesr.export_model(
        model, out, *options, target=target, int8=int8, data=data, fp32=fp32
    )
    half = "" if fp32 else f"; FP16 costs at most {report['fp16_cost_db']:.3f} dB"
    lines = [
        "Wrote {} for {}x{} inputs, within TensorRT {}'s rules.".format(
            out, *report["size"], report["tensorrt"]
        ),
        f"ONNX Runtime matches torch to {report['torch_disagreement']:.1e}{half}.",
        *(
            f"INT8 for {'TensorRT' if form == 'INT8' else 'CPUs'} does {found['share']:.0%} of the "
            f"work, and costs at most {found['cost_db']:.3f} dB."
            for form, found in report["int8"].items()
        ),
        *(engine["summary"] for engine in report["engines"]),
    ]
    show(report, lines, as_json)
