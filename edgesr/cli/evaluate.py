"""`edgesr eval`."""

from collections.abc import Iterator
from enum import StrEnum
from pathlib import Path
from typing import Any

import typer

import edgesr
from edgesr.cli.options import CHANNEL, LOSS, SEED, decibels
from edgesr.cli.output import show, table
from edgesr.cli.training import INPUTS
from edgesr.runtime.bundle import CODEC
from edgesr.runtime.commands.options import FORCE, JSON, LOST, MODEL
from edgesr.runtime.commands.send import RATIO
from edgesr.runtime.common.errors import EdgesrError
from edgesr.runtime.common.files import Output


class Fading(StrEnum):
    NONE = "none"
    EQUALISED = "rayleigh"
    BLIND = "rayleigh-blind"


def evaluate(
    model: str = MODEL,
    data: Path = typer.Option(
        ..., "--data", metavar="DIR", help="The ground truth: photos or videos."
    ),
    vs: str | None = typer.Option(
        None, "--vs", metavar="MODEL", help="A second model, scored on the same damage."
    ),
    inputs: Path | None = INPUTS,
    lost: str | None = LOST,
    channel: str | None = CHANNEL,
    snr: str | None = typer.Option(
        None, "--snr", metavar="DB,DB", help="For a codec. Default: 1,4,7,13,19."
    ),
    ratio: str | None = RATIO,
    fading: list[Fading] = typer.Option(
        [], "--fading", help="Repeatable. Default: none and rayleigh."
    ),
    loss: float = LOSS,
    plot: Path | None = typer.Option(
        None, "--plot", metavar="FILE", help="Draw a codec's curves to a .png, .svg or .pdf file."
    ),
    seed: int = SEED,
    force: bool = FORCE,
    as_json: bool = JSON,
) -> None:
    """Measure PSNR and SSIM, beside bicubic or, for a codec, the paper and JPEG."""
    output = _plot_output(plot, model, force) if plot else None
    fadings: list[Any] = [each.value for each in fading]
    snrs_db = None if snr is None else [decibels(part) for part in snr.split(",")]
    options = inputs, channel, snrs_db, fadings, loss, seed, lost, vs, ratio
    report = edgesr.evaluate(model, data, *options)
    if output:
        from edgesr.evaluation.plots import plot_codec

        with output.open() as scratch:
            plot_codec(report, scratch)
    show(report, (_codec_lines if "points" in report else _restorer_lines)(report), as_json)


def _plot_output(plot: Path, model: str, force: bool) -> Output:
    from edgesr.export.locate import locate

    if plot.suffix.lower() not in (".png", ".svg", ".pdf") or locate(model).task != CODEC:
        raise EdgesrError("--plot draws a codec's curves, to a .png, .svg or .pdf file.")
    return Output(plot, force)


def _pair(score: dict[str, float]) -> list[str]:
    return [f"{score['psnr_db']:.2f}", f"{score['ssim']:.4f}"]


def _restorer_lines(report: dict[str, Any]) -> Iterator[str]:
    yield f"{report['model']} x{report['scale']} on {report['inputs']}, luma; {report['backend']}"
    rival, videos = report["vs"], "flicker" in report
    theirs = {each["name"]: each for each in rival["pictures"]} if rival else {}

    def row(name: str, ours: dict[str, Any], other: dict[str, Any] | None) -> list[str]:
        cells = [name]
        for score in (ours, *([other] if rival else []), ours["bicubic"]):
            cells += _pair(score) if score else ["", ""]
            cells += [f"{score['flicker']:.2f}" if score and "flicker" in score else ""] * videos
        return cells

    head = [""]
    for name in ("PSNR, dB", *([f"{rival['model']} PSNR"] if rival else []), "bicubic PSNR"):
        head += [name, "SSIM", *["flicker"] * videos]
    rows = [row(each["name"], each, theirs.get(each["name"])) for each in report["pictures"]]
    yield from table([head, *rows, row("mean", report, rival)])
    if rival:
        gain_db = report["psnr_db"] - rival["psnr_db"]
        yield f"{report['model']} against {rival['model']}: {gain_db:+.2f} dB"


def _codec_lines(report: dict[str, Any]) -> Iterator[str]:
    yield f"{report['model']} at ratio {report['ratio']:.4f}, RGB; pictures: {report['pictures']}"
    rows = [
        [
            point["fading"].replace("none", "awgn"),
            f"{point['snr_db']:g}",
            *_pair(point),
            *_pair(point["jpeg_at_capacity"]),
            ", ".join(f"{width}: {db:.2f}" for width, db in point["paper_kodak_psnr_db"].items()),
        ]
        for point in report["points"]
    ]
    head = ["", "SNR, dB", "PSNR, dB", "SSIM", "JPEG at capacity", "SSIM", "the paper, on Kodak"]
    yield from table([head, *rows])
    if report.get("vs"):
        yield from _codec_lines(report["vs"])
