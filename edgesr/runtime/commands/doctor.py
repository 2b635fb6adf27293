"""`doctor`: what is missing or mismatched on this machine."""

from pathlib import Path
from typing import Optional

import typer

from .options import JSON, print_json

BUNDLE = typer.Argument(None, metavar="[BUNDLE]", help="Also check this bundle and its engines.")


def doctor(bundle: Optional[Path] = BUNDLE, as_json: bool = JSON) -> None:
    """Say what is missing or mismatched on this machine, and how to fix it."""
    from ..bench.diagnosis import PROBLEM, diagnose

    findings = diagnose(bundle)
    healthy = all(finding.status != PROBLEM for finding in findings)
    if as_json:
        print_json({"ok": healthy, "findings": [finding._asdict() for finding in findings]})
    else:
        for finding in findings:
            typer.echo(f"{finding.status:<9}{finding.name}: {finding.detail}")
            if finding.fix:
                typer.echo(f"{'':<9}{finding.fix}")
    if not healthy:
        raise typer.Exit(1)
