"""`edgesr degrade`."""

from pathlib import Path

import typer

import edgesr
from edgesr.cli.options import CHANNEL, LOSS, SEED, decibels
from edgesr.cli.output import show
from edgesr.runtime.commands.options import FORCE, JSON
from edgesr.runtime.common.errors import EdgesrError


def degrade(
    source: Path = typer.Argument(
        ..., metavar="SOURCE", help="A picture, a SigMF recording, or a folder of either."
    ),
    out: Path = typer.Option(..., "--out", metavar="DEST"),
    channel: str | None = CHANNEL,
    scale: int = typer.Option(1, "--scale", min=1, max=16, help="Reduce pictures by this first."),
    snr: str | None = typer.Option(
        None, "--snr", metavar="DB", help="Damage recordings, at this SNR."
    ),
    fading: bool = typer.Option(False, "--rayleigh", help="Give each recording one random gain."),
    loss: float = LOSS,
    seed: int = SEED,
    force: bool = FORCE,
    as_json: bool = JSON,
) -> None:
    """Put pictures (default: the moderate preset) or I/Q recordings through a simulated link."""
    if snr is None and not (fading or loss):
        report = edgesr.degrade_pictures(source, out, channel or "moderate", scale, seed, force)
    elif snr is not None and channel is None and scale == 1:
        report = edgesr.degrade_recordings(source, out, decibels(snr), fading, loss, seed, force)
    else:
        raise EdgesrError(
            "Give --channel and --scale for pictures, or --snr for recordings. "
            "--rayleigh and --loss go with --snr."
        )
    show(report, [f"Files written to {out}: {len(report['written'])}."], as_json)
