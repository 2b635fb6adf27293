"""`edgesr info`."""

from collections.abc import Iterator
from typing import Any

import typer

import edgesr
from edgesr.cli.options import SET, SIZE
from edgesr.cli.output import show
from edgesr.runtime.commands.options import JSON, optional_size


def info(
    model: str = typer.Argument(..., metavar="MODEL", help="Any model, or a recipe."),
    size: str | None = SIZE,
    settings: list[str] = SET,
    as_json: bool = JSON,
) -> None:
    """Show a model's parameters, cost, Nano estimate and lineage."""
    report = edgesr.info(model, optional_size(size), settings)
    show(report, _info_lines(report), as_json)


def _info_lines(report: dict[str, Any]) -> Iterator[str]:
    yield "{model}: {family} x{scale}, {params:,} parameters".format(**report)
    for name, graph in report["graphs"].items():
        cost = "{} at {}x{}: {:.2f} GMAC".format(name, *report["size"], graph["gmacs"])
        fast, slow = graph["nano_estimate_ms"]
        yield f"{cost}; Jetson Nano estimate, not measured: {fast:.0f} to {slow:.0f} ms"
    for entry in report.get("lineage", []):
        teacher = f" from {entry['teacher']['name']}" if entry["teacher"] else ""
        yield (
            f"{entry['command']}{teacher}: {entry['steps']} steps in {entry['minutes']:.0f} min on "
            f"{entry['device']}; {entry['validation_db']:.2f} dB in validation"
        )
