"""`pipeline`: distill, prune, export and bench, each stage resuming where it stopped."""

import json
import logging
import tempfile
from pathlib import Path
from typing import Any

from edgesr import api
from edgesr.catalog import StrPath, find_weights
from edgesr.channels.config import PRESETS
from edgesr.evaluation.samples import TESTING, TRAINING, sample_photos
from edgesr.export.bundle import check_export_size, export_model
from edgesr.networks.model_file import load_model
from edgesr.networks.widths import build_network
from edgesr.pipeline.report import compare_pictures, write_report
from edgesr.pruning.channels import plan_cuts
from edgesr.pruning.schedule import prune
from edgesr.runtime.bundle import RESTORATION
from edgesr.runtime.common.errors import EdgesrError
from edgesr.runtime.common.files import refuse_inputs, refuse_overwrite, write_atomically
from edgesr.runtime.common.sizes import DEFAULT_SIZE
from edgesr.tasks import task_of
from edgesr.training.checkpoint import differences
from edgesr.training.dataset import split_photos
from edgesr.training.jobs import Run, distill
from edgesr.training.recipe import load_recipe

log = logging.getLogger(__name__)

DEMO_MINUTES = 2.0
DISTILL_SHARE = 0.6
ROUNDS = 3
BENCH_FRAMES = 20


def run_pipeline(
    out: StrPath,
    data: StrPath | None = None,
    teacher: StrPath = "casr-teacher",
    student: StrPath = "casr-nano",
    size: tuple[int, int] = DEFAULT_SIZE,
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
    network = build_network(recipe.network)
    if network.task != RESTORATION:
        raise EdgesrError(f"--student {student} is a codec. Run distill, prune and export on it.")
    # Whatever a later stage would refuse is refused before the training.
    task_of(network).check_teacher(task_of(load_model(find_weights(teacher)).network))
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
    length = Run(out, out, steps, minutes).length(0)
    held_out = split_photos(Path(data))[1] if data else sample_photos(TESTING)
    asked = [data, teacher, recipe.model_dump(mode="json"), ratio, steps, minutes, seed]
    journal = _Journal(out / "unfinished.json", json.dumps(asked, default=str))
    if not journal.resume():
        for path in (out / "report.html", out / "report.json", distilled, pruned, bundle):
            refuse_overwrite(path, force)
        journal.save()

    with tempfile.TemporaryDirectory() as scratch:
        photos = data or _copy(sample_photos(TRAINING), Path(scratch, "samples"))
        tests = _copy(held_out, Path(scratch, "tests"))

        def run(target: Path, share: float) -> Run:
            part = length.share(share)
            return Run(photos, target, part.steps, part.minutes, seed, device, settings, force=True)

        if "distill" not in journal.finished or not distilled.exists():
            distill(teacher, student, run(distilled, DISTILL_SHARE))
            journal.save("distill")
        if "prune" not in journal.finished or not pruned.exists():
            prune(distilled, run(pruned, 1 - DISTILL_SHARE), ratio, rounds=ROUNDS, teacher=teacher)
            journal.save("prune")
        exported = export_model(pruned, bundle, size, trt=True, force=True)
        log.info("Measuring each stage.")
        models = {"teacher": teacher, "distilled": distilled, "pruned": pruned}
        report = {
            "report": str(out / "report.html"),
            "size": list(size),
            "test_photos": len(held_out),
            "skipped_photos": load_model(pruned).lineage[-1]["skipped_photos"],
            "stages": {name: _measure(model, tests, size) for name, model in models.items()},
            "export": exported,
            "bench": api.bench(bundle, target="jetson-nano"),
        }
        write_atomically(out / "report.json", json.dumps(report, indent=1).encode())
        write_report(report, compare_pictures(models, tests), out / "report.html")
    journal.path.unlink()
    return report


class _Journal:
    """Which stages of an unfinished job are done."""

    def __init__(self, path: Path, job: str) -> None:
        self.path, self.job = path, job
        self.finished: list[str] = []

    def resume(self) -> bool:
        """Whether this same job was under way."""
        stored = json.loads(self.path.read_bytes()) if self.path.is_file() else {}
        if "job" not in stored:
            return False
        was, now = (
            {str(place): value for place, value in enumerate(json.loads(job))}
            for job in (stored["job"], self.job)
        )
        if differences(was, now):
            return False
        self.finished = stored["finished"]
        return True

    def save(self, *stages: str) -> None:
        self.finished += stages
        write_atomically(
            self.path, json.dumps({"job": self.job, "finished": self.finished}).encode()
        )


def _copy(paths: list[Path], folder: Path) -> Path:
    for index, path in enumerate(paths):  # numbered, since subfolders may repeat a name
        write_atomically(folder / f"{index:02}-{path.name}", path.read_bytes())
    return folder


def _measure(model: StrPath, tests: Path, size: tuple[int, int]) -> dict[str, Any]:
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
