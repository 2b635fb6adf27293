"""`edgesr eval`."""

from collections.abc import Iterator
from enum import StrEnum
from pathlib import Path
from typing import Any

import typer

import edgesr
from edgesr.cli.options import CHANNEL, LOSS, SEED, decibels
from edgesr.cli.output import show, table
from edgesr.runtime.bundle import CODEC
from edgesr.runtime.commands.options import FORCE, JSON, LOST, MODEL
from edgesr.runtime.common.errors import EdgesrError


class Fading(StrEnum):
    NONE = "none"
    EQUALISED = "rayleigh"
    BLIND = "rayleigh-blind"


def evaluate(
    model: str = MODEL,
    data: Path = typer.Option(..., "--data", metavar="DIR", help="The ground truth."),
    inputs: Path | None = typer.Option(
        None, "--inputs", metavar="DIR", help="Low-resolution pictures of the same names."
    ),
    lost: str | None = LOST,
    channel: str | None = CHANNEL,
    snr: str | None = typer.Option(
        None, "--snr", metavar="DB,DB", help="For a codec. Default: 1,4,7,13,19."
    ),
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
    if plot:
        _check_plot(plot, model, force)
    fadings: list[Any] = [each.value for each in fading]
    snrs_db = None if snr is None else [decibels(part) for part in snr.split(",")]
    report = edgesr.evaluate(model, data, inputs, channel, snrs_db, fadings, loss, seed, lost)
    if plot:
        from edgesr.evaluation.plots import plot_codec

        plot_codec(report, plot)
    show(report, (_codec_lines if "points" in report else _restorer_lines)(report), as_json)


def _check_plot(plot: Path, model: str, force: bool) -> None:
    from edgesr.export.locate import locate
    from edgesr.runtime.common.files import refuse_overwrite

    if plot.suffix.lower() not in (".png", ".svg", ".pdf") or locate(model).task != CODEC:
        raise EdgesrError("--plot draws a codec's curves, to a .png, .svg or .pdf file.")
    refuse_overwrite(plot, force)


def _pair(score: dict[str, float]) -> list[str]:
    return [f"{score['psnr_db']:.2f}", f"{score['ssim']:.4f}"]


def _restorer_lines(report: dict[str, Any]) -> Iterator[str]:
    yield f"{report['model']} x{report['scale']} on {report['inputs']}, luma; {report['backend']}"
    rows = [[each["name"], *_pair(each), *_pair(each["bicubic"])] for each in report["pictures"]]
    mean = ["mean", *_pair(report), *_pair(report["bicubic"])]
    yield from table([["", "PSNR, dB", "SSIM", "bicubic PSNR", "SSIM"], *rows, mean])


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
