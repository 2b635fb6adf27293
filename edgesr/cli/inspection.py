"""The workstation commands that do not train: export, eval, degrade and info."""

from collections.abc import Iterator
from enum import StrEnum
from pathlib import Path
from typing import Any

import typer

import edgesr
from edgesr.cli.output import show, table
from edgesr.cli.training import SEED, SET
from edgesr.runtime.bundle import CODEC
from edgesr.runtime.commands.options import FORCE, JSON, MODEL, optional_size
from edgesr.runtime.common.errors import EdgesrError


class Fading(StrEnum):
    NONE = "none"
    EQUALISED = "rayleigh"
    BLIND = "rayleigh-blind"


SIZE = typer.Option(
    None, "--size", metavar="WxH", help="The input size. Default: 320x180; for a codec 768x512."
)
CHANNEL = typer.Option(None, "--channel", metavar="PRESET", help="clean, mild, moderate or severe.")
LOSS = typer.Option(0.0, "--loss", min=0, max=0.99, help="The share of symbol packets erased.")


def export(
    model: str = typer.Argument(..., metavar="MODEL", help="A name or a .safetensors file."),
    size: str | None = SIZE,
    out: Path = typer.Option(..., "--out", metavar="BUNDLE", help="The folder to write."),
    trt: bool = typer.Option(False, "--trt", help="Also build FP16 engines on this machine."),
    force: bool = FORCE,
    as_json: bool = JSON,
) -> None:
    """Write a checked bundle to copy to the device."""
    report = edgesr.export_model(model, out, optional_size(size), trt, force)
    lines = [
        "Wrote {} for {}x{} inputs, within TensorRT 8.2's rules.".format(out, *report["size"]),
        f"ONNX Runtime matches torch to {report['torch_disagreement']:.1e}; "
        f"FP16 costs at most {report['fp16_cost_db']:.3f} dB.",
        *(engine["summary"] for engine in report["engines"]),
    ]
    show(report, lines, as_json)


def evaluate(
    model: str = MODEL,
    data: Path = typer.Option(..., "--data", metavar="DIR", help="The ground truth."),
    inputs: Path | None = typer.Option(
        None, "--inputs", metavar="DIR", help="Low-resolution pictures of the same names."
    ),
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
    snrs_db = None if snr is None else [_decibels(part) for part in snr.split(",")]
    report = edgesr.evaluate(model, data, inputs, channel, snrs_db, fadings, loss, seed)
    if plot:
        from edgesr.evaluation.plots import plot_codec

        plot_codec(report, plot)
    show(report, (_codec_lines if "points" in report else _restorer_lines)(report), as_json)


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
        report = edgesr.degrade_pictures(source, out, channel or "moderate", scale, seed)
    elif snr is not None and channel is None and scale == 1:
        report = edgesr.degrade_recordings(source, out, _decibels(snr), fading, loss, seed, force)
    else:
        raise EdgesrError(
            "Give --channel and --scale for pictures, or --snr for recordings. "
            "--rayleigh and --loss go with --snr."
        )
    show(report, [f"Files written to {out}: {len(report['written'])}."], as_json)


def info(
    model: str = typer.Argument(..., metavar="MODEL", help="Any model, or a recipe."),
    size: str | None = SIZE,
    settings: list[str] = SET,
    as_json: bool = JSON,
) -> None:
    """Show a model's parameters, cost, Nano estimate and lineage."""
    report = edgesr.info(model, optional_size(size), settings)
    show(report, _info_lines(report), as_json)


def _decibels(text: str) -> float:
    try:
        if -100 <= float(text) <= 200:
            return float(text)
    except ValueError:
        pass
    raise EdgesrError(f"--snr: {text!r} is not a number of dB from -100 to 200.")


def _check_plot(plot: Path, model: str, force: bool) -> None:
    from edgesr.export.cache import locate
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
