"""`pipeline`: distill, prune, export and bench, each stage resuming where it stopped."""

import json
import logging
import shutil
from pathlib import Path
from typing import Any

from edgesr import api
from edgesr.catalog import find_weights
from edgesr.evaluation.samples import TESTING, TRAINING, sample_photos
from edgesr.export.bundle import check_export_size
from edgesr.networks.config import CASRConfig
from edgesr.networks.model_file import load_model
from edgesr.networks.widths import build_network
from edgesr.pipeline.report import PRESETS, compare_pictures, write_report
from edgesr.pruning.channels import plan_cuts
from edgesr.pruning.schedule import prune
from edgesr.runtime.errors import EdgesrError
from edgesr.runtime.files import refuse_overwrite, write_atomically
from edgesr.runtime.pictures import refuse_inputs
from edgesr.training.jobs import Run, Source, distill
from edgesr.training.loop import Length
from edgesr.training.objectives import check_pair
from edgesr.training.photos import split_photos
from edgesr.training.recipe import load_recipe

log = logging.getLogger(__name__)

DEMO_MINUTES = 2.0
DISTILL_SHARE = 0.6
ROUNDS = 3
BENCH_FRAMES = 20


def run_pipeline(
    out: Source,
    data: Source | None = None,
    teacher: Source = "casr-teacher",
    student: Source = "casr-nano",
    size: tuple[int, int] = (320, 180),
    ratio: float = 0.3,
    steps: int | None = None,
    minutes: float | None = None,
    seed: int = 0,
    device: str = "auto",
    settings: list[str] | None = None,
    force: bool = False,
) -> dict[str, Any]:
    """Leave the models, the bundle and report.html in `out`. The length covers all training."""
    out, settings = Path(out), settings or []
    recipe = load_recipe(student, settings)
    if not isinstance(recipe.network, CASRConfig):
        raise EdgesrError(f"--student {student} is a codec. Run distill, prune and export on it.")
    # Whatever a later stage would refuse is refused before the training.
    network = build_network(recipe.network)
    check_pair(load_model(find_weights(teacher)).network, network)
    plan_cuts(network, ratio)
    check_export_size(size, network.scale)
    distilled, pruned, bundle = (
        out / "student.safetensors",
        out / "pruned.safetensors",
        out / "bundle",
    )
    refuse_inputs([find_weights(teacher)], [distilled, pruned])
    if steps is None and minutes is None:
        steps, minutes = (recipe.schedule.steps, None) if data else (None, DEMO_MINUTES)
    if data is not None:
        held_out = split_photos(Path(data))[1]
    asked = [data, teacher, recipe.model_dump(mode="json"), size, ratio, steps, minutes, seed]
    finished = _open_job(out, json.dumps(asked, default=str), [distilled, pruned, bundle], force)
    if data is None:
        data, held_out = _copy(sample_photos(TRAINING), out / "samples"), sample_photos(TESTING)
    shutil.rmtree(out / "held-out", ignore_errors=True)
    tests = _copy(held_out, out / "held-out")

    def run(target: Path, share: float) -> Run:
        length = Length(steps, minutes).share(share)
        return Run(data, target, length.steps, length.minutes, seed, device, settings, True)

    stages = {
        "distill": lambda: distill(teacher, student, run(distilled, DISTILL_SHARE)),
        "prune": lambda: prune(
            distilled, run(pruned, 1 - DISTILL_SHARE), ratio, rounds=ROUNDS, teacher=teacher
        ),
    }
    for name, stage in stages.items():
        if name not in finished:
            stage()
            finished.append(name)
            _save_job(out, json.dumps(asked, default=str), finished)
    log.info("Exporting.")
    exported = api.export_model(pruned, bundle, size, trt=True, force=True)
    for engine in exported["engines"]:
        log.info("%s", engine["summary"])

    log.info("Measuring each stage.")
    models = {"teacher": teacher, "distilled": distilled, "pruned": pruned}
    report = {
        "report": str(out / "report.html"),
        "size": list(size),
        "test_photos": len(held_out),
        "stages": {name: _measure(model, tests, size) for name, model in models.items()},
        "export": exported,
        "bench": api.bench(bundle, frames=5 * BENCH_FRAMES, target="jetson-nano"),
    }
    write_atomically(out / "report.json", json.dumps(report, indent=1).encode())
    write_report(report, compare_pictures(models, tests), out / "report.html")
    (out / "unfinished.json").unlink()
    return report


def _open_job(out: Path, asked: str, results: list[Path], force: bool) -> list[str]:
    """The stages that an interrupted run of this same job finished."""
    state = out / "unfinished.json"
    if state.is_file() and (stored := json.loads(state.read_bytes()))["asked"] == asked:
        return stored["finished"]
    for path in [out / "report.html", *results, out / "samples", out / "held-out"]:
        refuse_overwrite(path, force)
    _save_job(out, asked, [])
    return []


def _save_job(out: Path, asked: str, finished: list[str]) -> None:
    write_atomically(
        out / "unfinished.json", json.dumps({"asked": asked, "finished": finished}).encode()
    )


def _copy(paths: list[Path], folder: Path) -> Path:
    for index, path in enumerate(paths):  # numbered, since subfolders may repeat a name
        write_atomically(folder / f"{index:02}-{path.name}", path.read_bytes())
    return folder


def _measure(model: Source, tests: Path, size: tuple[int, int]) -> dict[str, Any]:
    timing = api.bench(model, size, BENCH_FRAMES)
    scores = {preset: api.evaluate(model, tests, channel=preset) for preset in PRESETS}
    graph = timing["graphs"]["model"]
    return {
        "params": timing["params"],
        "gmacs": graph["gmacs"],
        "latency_ms": timing["latency_ms"]["p50"],
        "backend": timing["backend"],
        "nano_estimate_ms": graph["nano_estimate_ms"],
        "psnr_db": {preset: score["psnr_db"] for preset, score in scores.items()},
        "bicubic_psnr_db": {
            preset: score["bicubic"]["psnr_db"] for preset, score in scores.items()
        },
    }
