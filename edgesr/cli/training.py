"""The commands that train: pipeline, train, distill and prune."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

import edgesr
from edgesr.cli.options import SEED, SET
from edgesr.cli.output import show, table
from edgesr.runtime.commands.options import FORCE, JSON
from edgesr.runtime.common.limits import parse_size
from edgesr.runtime.common.sizes import DEFAULT_SIZE

if TYPE_CHECKING:
    from edgesr.networks.model_file import Model

SIZE = "{}x{}".format(*DEFAULT_SIZE)
DATA = typer.Option(..., "--data", metavar="DIR", help="A folder of photos; some are held out.")
OUT = typer.Option(..., "--out", metavar="FILE", help="The .safetensors file to write.")
STEPS = typer.Option(None, "--steps", min=0, help="Train for this many steps.")
MINUTES = typer.Option(None, "--minutes", help="Train for this long.")
DEVICE = typer.Option("auto", "--device", help="auto, cpu, cuda or cuda:N.")
INIT = typer.Option(None, "--init", metavar="MODEL", help="Start from these weights.")
RATIO = typer.Option(0.3, "--ratio", help="The share of each layer's channels to remove.")


def pipeline(
    out: Path = typer.Option(
        ..., "--out", metavar="DIR", help="For the models, bundle and report."
    ),
    data: Path | None = typer.Option(None, "--data", metavar="DIR", help="Default: sample photos."),
    teacher: str = typer.Option("casr-teacher", "--teacher", metavar="MODEL"),
    student: str = typer.Option("casr-nano", "--student", metavar="RECIPE"),
    size: str = typer.Option(SIZE, "--size", metavar="WxH", help="The engine's input size."),
    ratio: float = RATIO,
    steps: int | None = STEPS,
    minutes: float | None = MINUTES,
    seed: int = SEED,
    device: str = DEVICE,
    settings: list[str] = SET,
    force: bool = FORCE,
    as_json: bool = JSON,
) -> None:
    """Distill, prune, export, bench, and write an HTML report."""
    from edgesr.pipeline.report import stage_rows

    report = edgesr.run_pipeline(
        out,
        data,
        teacher,
        student,
        parse_size(size),
        ratio,
        steps,
        minutes,
        seed,
        device,
        settings,
        force,
    )
    ends = [engine["summary"] for engine in report["export"]["engines"]]
    ends += [f"Jetson Nano budget: {report['bench']['verdict']}", f"Report: {report['report']}"]
    show(report, [*table(stage_rows(report)), *ends], as_json)


def train(
    recipe: str = typer.Argument(..., metavar="RECIPE", help="A name or a TOML file."),
    data: Path = DATA,
    out: Path = OUT,
    init: str | None = INIT,
    steps: int | None = STEPS,
    minutes: float | None = MINUTES,
    seed: int = SEED,
    device: str = DEVICE,
    settings: list[str] = SET,
    force: bool = FORCE,
    as_json: bool = JSON,
) -> None:
    """Train a recipe's network. The same command resumes a stopped run."""
    run = edgesr.Run(data, out, steps, minutes, seed, device, settings, force)
    _show_run(edgesr.train(recipe, run, init), out, as_json)


def distill(
    teacher: str = typer.Option(..., "--teacher", metavar="MODEL"),
    student: str = typer.Option(..., "--student", metavar="RECIPE"),
    data: Path = DATA,
    out: Path = OUT,
    init: str | None = INIT,
    alpha: float | None = typer.Option(
        None, "--alpha", help="Weight of the outputs; 0.6 unless the recipe says."
    ),
    beta: float | None = typer.Option(
        None, "--beta", help="Weight of the embeddings; 0.4 unless the recipe says."
    ),
    steps: int | None = STEPS,
    minutes: float | None = MINUTES,
    seed: int = SEED,
    device: str = DEVICE,
    settings: list[str] = SET,
    force: bool = FORCE,
    as_json: bool = JSON,
) -> None:
    """Train a student to match a teacher's outputs and embeddings."""
    weights = [
        f"distill.{k}={v}" for k, v in {"alpha": alpha, "beta": beta}.items() if v is not None
    ]
    run = edgesr.Run(data, out, steps, minutes, seed, device, [*settings, *weights], force)
    _show_run(edgesr.distill(teacher, student, run, init), out, as_json)


def prune(
    model: str = typer.Argument(..., metavar="MODEL", help="A name or a .safetensors file."),
    ratio: float = RATIO,
    data: Path = DATA,
    out: Path = OUT,
    max_drop: float = typer.Option(
        0.05, "--max-drop", help="The share of its PSNR that it may lose."
    ),
    rounds: int | None = typer.Option(None, "--rounds", min=1, help="Default: one for each layer."),
    teacher: str | None = typer.Option(
        None, "--teacher", metavar="MODEL", help="Fine-tune by distilling."
    ),
    steps: int | None = STEPS,
    minutes: float | None = MINUTES,
    seed: int = SEED,
    device: str = DEVICE,
    settings: list[str] = SET,
    force: bool = FORCE,
    as_json: bool = JSON,
) -> None:
    """Remove the weakest channels layer by layer, fine-tuning and checking each round."""
    run = edgesr.Run(data, out, steps, minutes, seed, device, settings, force)
    entry = edgesr.prune(model, run, ratio, max_drop, rounds, teacher).lineage[-1]
    if not _is_first_process():
        return
    sides = [_summary(model, entry["before_db"]), _summary(out, entry["validation_db"])]
    rows = [
        ["", "before", "after"],
        *([cut["layer"], cut["before"], cut["after"]] for cut in entry["cuts"]),
        ["parameters", *(f"{side['params']:,}" for side in sides)],
        ["GMAC at {}x{}".format(*sides[0]["size"]), *(f"{side['gmacs']:.2f}" for side in sides)],
        ["validation PSNR, dB", *(f"{side['psnr_db']:.2f}" for side in sides)],
    ]
    report = {"out": str(out), "before": sides[0], "after": sides[1], **entry}
    show(report, table(rows), as_json)


def _summary(model: str | Path, psnr_db: float) -> dict[str, Any]:
    facts = edgesr.info(model)
    return {key: facts[key] for key in ("params", "size", "gmacs", "widths")} | {"psnr_db": psnr_db}


def _is_first_process() -> bool:
    from edgesr.training.devices import rank

    return rank() == 0


def _show_run(model: "Model", out: Path, as_json: bool) -> None:
    entry = model.lineage[-1]
    line = (
        f"Wrote {out}: {entry['steps']} steps, {entry['validation_db']:.2f} dB on held-out photos."
    )
    if _is_first_process():
        show({"out": str(out), "model_id": model.model_id, **entry}, [line], as_json)
