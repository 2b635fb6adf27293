"""`edgesr info`."""

from collections.abc import Iterator
from typing import Any

import typer

import edgesr
from edgesr.cli.options import SET, SIZE
from edgesr.cli.output import show
from edgesr.runtime.commands.bench import estimate_lines
from edgesr.runtime.commands.options import JSON, optional_size


def info(
    model: str = typer.Argument(..., metavar="MODEL", help="Any model, or a recipe."),
    size: str | None = SIZE,
    settings: list[str] = SET,
    as_json: bool = JSON,
) -> None:
    """Show a model's parameters, cost, estimated latency on each board and lineage."""
    report = edgesr.info(model, optional_size(size), settings)
    show(report, info_lines(report), as_json)


def info_lines(report: dict[str, Any]) -> Iterator[str]:
    yield "{model}: {family} x{scale}, {params:,} parameters".format(**report)
    for name, graph in report["graphs"].items():
        yield "{} at {}x{}: {:.2f} GMAC".format(name, *report["size"], graph["gmacs"])
        yield from (f"  {line}" for line in estimate_lines(graph))
    yield from (f"The original {change}." for change in report.get("conventions", []))
    yield from (f"Rewritten: {change}." for change in report.get("rewrites", []))
    for entry in report.get("lineage", []):
        teacher = f" from {entry['teacher']['name']}" if entry["teacher"] else ""
        yield (
            f"{entry['command']}{teacher}: {entry['steps']} steps in {entry['minutes']:.0f} min on "
            f"{entry['device']}; {entry['validation_db']:.2f} dB in validation"
        )
