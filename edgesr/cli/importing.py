"""`edgesr import`."""

from pathlib import Path

import typer

import edgesr
from edgesr.cli.info import info_lines
from edgesr.cli.output import show
from edgesr.runtime.commands.options import FORCE, JSON, optional_size
from edgesr.runtime.common.errors import EdgesrError


def import_model(
    model: str = typer.Argument(..., metavar="MODEL", help="An .onnx, .pth or .safetensors file."),
    out: Path = typer.Option(..., "--out", metavar="FILE", help="The .onnx file to write."),
    input_range: str | None = typer.Option(
        None, "--input-range", metavar="BLACK..WHITE", help="Default: found by trying the model."
    ),
    output_range: str | None = typer.Option(
        None, "--output-range", metavar="BLACK..WHITE", help="Likewise."
    ),
    size: str | None = typer.Option(
        None, "--size", metavar="WxH", help="For a network that exports only at a fixed size."
    ),
    force: bool = FORCE,
    as_json: bool = JSON,
) -> None:
    """Write anyone's model in the standard form. Other commands do this by themselves."""
    ranges = _range(input_range, "--input-range"), _range(output_range, "--output-range")
    report = edgesr.import_model(model, out, optional_size(size), *ranges, force)
    show(report, [*info_lines(report), f"Wrote {out}."], as_json)


def _range(text: str | None, option: str) -> tuple[float, float] | None:
    if text is None:
        return None
    try:
        black, white = map(float, text.split(".."))
        if abs(black) + abs(white) < 1e6:
            return black, white
    except ValueError:
        pass
    raise EdgesrError(f"{option}: {text!r} is not a range. Give one like 0..255 or -1..1.")
