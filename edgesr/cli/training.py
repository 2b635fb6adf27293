"""The commands that train: pipeline, train, distill and prune."""

import inspect
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

import edgesr
from edgesr.cli.options import SEED, SET
from edgesr.cli.output import show, table
from edgesr.pipeline.notes import pruning_notes, training_notes
from edgesr.runtime.commands.bench import FPS, MAX_PARAMS, TARGET, verdict_lines
from edgesr.runtime.commands.options import FORCE, JSON, LOST, optional_size

if TYPE_CHECKING:
    from edgesr.networks.model_file import Model
    from edgesr.training.jobs import Run

DATA = typer.Option(..., "--data", metavar="DIR", help="Photos or videos; some are held out.")
INPUTS = typer.Option(
    None, "--inputs", metavar="DIR", help="Your own low-resolution inputs, named like --data's."
)
OUT = typer.Option(
    ..., "--out", metavar="FILE", help="The .safetensors file to write; .onnx if it was imported."
)
STEPS = typer.Option(None, "--steps", min=0, help="Train for this many steps.")
MINUTES = typer.Option(None, "--minutes", help="Train for this long.")
DEVICE = typer.Option("auto", "--device", help="auto, cpu, cuda or cuda:N.")
INIT = typer.Option(
    None,
    "--init",
    metavar="MODEL",
    help="Start from these weights, or `none`. Default: shipped ones.",
)
RATIO = typer.Option(0.3, "--ratio", help="The share of each layer's channels to remove.")
MAX_DROP = typer.Option(0.05, "--max-drop", help="The share of its PSNR that pruning may cost.")


def _run(
    data: Path = DATA,
    out: Path = OUT,
    inputs: Path | None = INPUTS,
    lost: str | None = LOST,
    steps: int | None = STEPS,
    minutes: float | None = MINUTES,
    seed: int = SEED,
    device: str = DEVICE,
    settings: list[str] = SET,
    force: bool = FORCE,
) -> "Run":
    return edgesr.Run(data, out, steps, minutes, seed, device, settings, force, inputs, lost)


def _with_run(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the options of `_run`, in place of its first parameter."""
    shared, own = (list(inspect.signature(each).parameters.values()) for each in (_run, command))

    def whole(**options: Any) -> None:
        command(_run(*(options.pop(each.name) for each in shared)), **options)

    whole.__name__, whole.__doc__ = command.__name__, command.__doc__
    whole.__signature__ = inspect.Signature([*shared, *own[1:]])  # type: ignore[attr-defined]
    return whole


def pipeline(
    out: Path = typer.Option(
        ..., "--out", metavar="DIR", help="For the models, bundle and report."
    ),
    data: Path | None = typer.Option(None, "--data", metavar="DIR", help="Default: sample photos."),
    teacher: str = typer.Option("casr-teacher", "--teacher", metavar="MODEL"),
    student: str = typer.Option("casr-nano", "--student", metavar="RECIPE"),
    init: str | None = INIT,
    model: str | None = typer.Option(
        None,
        "--model",
        metavar="MODEL",
        help="Prune this model, yours or anyone's, and distill none.",
    ),
    size: str | None = typer.Option(
        None, "--size", metavar="WxH", help="The engine's input size. Default: 320x180."
    ),
    target: str | None = TARGET,
    fps: float | None = FPS,
    max_params: int | None = MAX_PARAMS,
    ratio: float = RATIO,
    max_drop: float = MAX_DROP,
    steps: int | None = STEPS,
    minutes: float | None = MINUTES,
    seed: int = SEED,
    device: str = DEVICE,
    settings: list[str] = SET,
    force: bool = FORCE,
    as_json: bool = JSON,
) -> None:
    """Distill, prune, export, bench, and write an HTML report."""
    from edgesr.pipeline.report import conclusions, stage_rows

    first = out, data, teacher, student, optional_size(size), ratio, steps, minutes, seed, device
    limits = target, fps, max_params, max_drop
    report = edgesr.run_pipeline(*first, settings, force, model, init, *limits)
    ends = [engine["summary"] for engine in report["export"]["engines"]]
    ends += verdict_lines(report["bench"] | {"published": []})  # `bench` shows those
    ends += [*conclusions(report), f"Report: {report['report']}"]
    show(report, [*table(stage_rows(report)), *ends], as_json)


@_with_run
def train(
    run: "Run",
    recipe: str = typer.Argument(
        ..., metavar="RECIPE", help="A name, a TOML file or an imported model."
    ),
    init: str | None = INIT,
    as_json: bool = JSON,
) -> None:
    """Train a recipe's network. The same command resumes a stopped run."""
    _show_run(edgesr.train(recipe, run, init), run.out, as_json)


@_with_run
def distill(
    run: "Run",
    teacher: str = typer.Option(..., "--teacher", metavar="MODEL"),
    student: str = typer.Option(..., "--student", metavar="RECIPE"),
    init: str | None = INIT,
    alpha: float | None = typer.Option(
        None, "--alpha", help="Weight of the outputs; 0.6 unless the recipe says."
    ),
    beta: float | None = typer.Option(
        None, "--beta", help="Weight of the embeddings; 0.4 unless the recipe says."
    ),
    as_json: bool = JSON,
) -> None:
    """Train a student to match a teacher's outputs and embeddings."""
    weights = [
        f"distill.{k}={v}" for k, v in {"alpha": alpha, "beta": beta}.items() if v is not None
    ]
    run = replace(run, settings=[*run.settings, *weights])
    _show_run(edgesr.distill(teacher, student, run, init), run.out, as_json)


@_with_run
def prune(
    run: "Run",
    model: str = typer.Argument(
        ..., metavar="MODEL", help="A name or a model file, edgesr's or anyone's."
    ),
    ratio: float = RATIO,
    max_drop: float = MAX_DROP,
    rounds: int | None = typer.Option(
        None, "--rounds", min=1, help="Default: one for each layer; for an imported model, 1."
    ),
    teacher: str | None = typer.Option(
        None, "--teacher", metavar="MODEL", help="Fine-tune by distilling."
    ),
    as_json: bool = JSON,
) -> None:
    """Remove the weakest channels layer by layer, fine-tuning and checking each round."""
    from edgesr.pipeline.measure import time_briefly

    out, entry = run.out, edgesr.prune(model, run, ratio, max_drop, rounds, teacher).lineage[-1]
    if not _is_first_process():
        return
    sides = [_summary(model, entry["before_db"]), _summary(out, entry["validation_db"])]
    rows = [
        ["", "before", "after"],
        *([cut["layer"], cut["before"], cut["after"]] for cut in entry["cuts"]),
        ["parameters", *(f"{side['params']:,}" for side in sides)],
        [
            "GMAC at {}x{}".format(*sides[0]["size"]),
            *(f"{side['gmacs'] or math.nan:.2f}" for side in sides),
        ],
        ["validation PSNR, dB", *(f"{side['psnr_db']:.2f}" for side in sides)],
    ]
    timing = time_briefly([out, model], tuple(sides[0]["size"]))
    report = {"out": str(out), "before": sides[0], "after": sides[1], **entry}
    report["speedup"] = timing["vs"]["speedup"]
    speed = f"It runs {report['speedup']:.2f} times as fast, measured on {timing['backend']}."
    show(report, [*table(rows), *pruning_notes(entry), speed, *_comparison(entry)], as_json)


def _summary(model: str | Path, psnr_db: float) -> dict[str, Any]:
    facts = edgesr.info(model)
    return {key: facts[key] for key in ("params", "size", "gmacs", "widths")} | {"psnr_db": psnr_db}


def _is_first_process() -> bool:
    from edgesr.training.devices import rank

    return rank() == 0


def _show_run(model: "Model", out: str | Path, as_json: bool) -> None:
    entry = model.lineage[-1]
    line = f"Wrote {out}: {entry['steps']} steps, {entry['validation_db']:.2f} dB in validation."
    lines = [line, *training_notes(entry), *_comparison(entry)]
    if _is_first_process():
        show({"out": str(out), "model_id": model.model_id, **entry}, lines, as_json)


def _comparison(entry: dict[str, Any]) -> Iterator[str]:
    found = entry["comparison"]
    whose = "of your photos" if found["own_photos"] else "sample photos (yours are too few)"
    yield f"\nPSNR in dB on {found['photos']} {whose}, which neither trained it nor chose it:"
    shipped = {found["shipped"]["name"]: found["shipped"]["scores"]} if found["shipped"] else {}
    models = {"before": found["before"], "after": found["after"], **shipped}
    rows = [
        [name, *(f"{scores[key]:.2f}" if key in scores else "" for key in found["after"])]
        for name, scores in models.items()
        if scores
    ]
    yield from table([["", *found["after"]], *rows])
    yield found["summary"]
