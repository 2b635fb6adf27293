"""Printing a command's report."""

from collections.abc import Iterable, Sequence
from typing import Any

import typer

from edgesr.runtime.commands.options import print_json


def show(report: dict[str, Any], lines: Iterable[str], as_json: bool) -> None:
    """Print `report` or `lines`, then exit with 1 if the report tells of files left out."""
    if as_json:
        print_json(report)
    else:
        typer.echo("\n".join(lines))
    if count := len(report.get("failed", [])) or report.get("skipped_photos"):
        typer.echo(f"Error: finished, but without the files named above ({count}).", err=True)
        raise typer.Exit(1)


def table(rows: Sequence[Sequence[Any]]) -> list[str]:
    """Aligned lines: the first column to the left, the rest to the right."""
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [
        "  ".join([name.ljust(widths[0]), *map(str.rjust, rest, widths[1:])])
        for name, *rest in cells
    ]
