"""`pipeline`: distill, prune, export and bench, each stage resuming where it stopped."""

import json
import logging
import tempfile
from pathlib import Path
from typing import Any

from edgesr import api
from edgesr.catalog import AnyModel, StrPath, find_weights
from edgesr.channels.config import PRESETS
from edgesr.evaluation.samples import TESTING, TRAINING, sample_photos
from edgesr.export.bundle import check_export_size, export_model
from edgesr.export.tracing import own_size, trace
from edgesr.networks.model_file import Model
from edgesr.networks.widths import build_network
from edgesr.opening import open_model
from edgesr.pipeline.measure import measure_stages
from edgesr.pipeline.report import render_report
from edgesr.pruning.channels import plan_cuts
from edgesr.pruning.schedule import DEFAULT_STEPS, MAX_DROP, check_max_drop, prune
from edgesr.runtime.bench.budget import choose_budget
from edgesr.runtime.bundle import RESTORATION
from edgesr.runtime.common.errors import EdgesrError
from edgesr.runtime.common.files import Output, already_exists, refuse_inputs, write_atomically
from edgesr.runtime.common.sizes import Size
from edgesr.tasks import task_of
from edgesr.training.checkpoint import differences
from edgesr.training.jobs import Run, distill, stored_recipe
from edgesr.training.recipe import load_recipe
from edgesr.training.split import DataSplit

log = logging.getLogger(__name__)

DEMO_MINUTES = 2.0
DISTILL_SHARE = 0.6
ROUNDS = 3
DEFAULT_TARGET = "jetson-nano"
BENCH_GMACS = 1000
"""Of work, at most, goes into timing the bundle."""


def run_pipeline(
    out: StrPath,
    data: StrPath | None = None,
    teacher: AnyModel = "casr-teacher",
    student: StrPath = "casr-nano",
    size: Size | None = None,
    ratio: float = 0.3,
    steps: int | None = None,
    minutes: float | None = None,
    seed: int = 0,
    device: str = "auto",
    settings: list[str] | None = None,
    force: bool = False,
    model: AnyModel | None = None,
    init: StrPath | None = None,
    target: str | None = None,
    fps: float | None = None,
    max_params: int | None = None,
    max_drop: float = MAX_DROP,
) -> dict[str, Any]:
    """Leave the models, the bundle and report.html in `out`. The length covers all training.

    With `model` there is no distillation, and that model is pruned in the student's place.
    """
    out, settings, distills = Path(out), settings or [], model is None
    target = target or (None if fps or max_params else DEFAULT_TARGET)
    choose_budget(target, fps, max_params)
    if model is None:
        recipe = load_recipe(student, settings)
        first, source = Model(str(student), build_network(recipe.network)), teacher
    elif (teacher, student, init) != ("casr-teacher", "casr-nano", None):
        raise EdgesrError("--model is pruned as it is. Leave out --teacher, --student and --init.")
    else:
        first, source = open_model(model, size), model
        recipe = stored_recipe(first, settings)
    network, size = first.network, size or own_size(first.network)
    if network.task != RESTORATION:
        raise EdgesrError(f"{first.name} is a codec. Run distill, prune and export on it.")
    # Whatever a later stage would refuse is refused before the training.
    origin = open_model(teacher) if distills else first
    task_of(network).check_teacher(task_of(origin.network))
    plan_cuts(network, ratio)
    check_max_drop(max_drop)
    check_export_size(size, network.scale)
    if not distills:
        trace(network, size)
    distilled, pruned = out / "student.safetensors", out / f"pruned{first.suffix}"
    bundle, pages = out / "bundle", [out / "report.html", out / "report.json"]
    files = [*pages, *[distilled] * distills, pruned]
    refuse_inputs([find_weights(source)] if isinstance(source, str | Path) else [], files)
    if steps is None and minutes is None:
        full = recipe.schedule.steps if distills else DEFAULT_STEPS
        steps, minutes = (full, None) if data else (None, DEMO_MINUTES)
    length = Run(out, out, steps, minutes).length(0)
    split = DataSplit(Path(data)) if data else None
    named = source if isinstance(source, str | Path) else origin.model_id
    asked = [data, named, recipe.model_dump(mode="json"), ratio, steps, minutes, seed, init]
    journal = _Journal(out / "unfinished.json", json.dumps(asked, default=str))
    # Only what is there now may be replaced, and not what appears during the hours to come.
    existing = [path for path in (*files, bundle) if path.exists()]
    if not journal.resume():
        if existing and not force:
            raise already_exists(existing[0])
        journal.save()
    page, facts = (Output(path, force=True) for path in pages)

    with tempfile.TemporaryDirectory() as scratch:
        folder = data or _copy(sample_photos(TRAINING), Path(scratch, "samples"))

        def run(path: Path, share: float) -> Run:
            part = length.share(share)
            options = part.steps, part.minutes, seed, device, settings
            return Run(folder, path, *options, force=path in existing)

        if distills and ("distill" not in journal.finished or not distilled.exists()):
            distill(teacher, student, run(distilled, DISTILL_SHARE), init)
            journal.save("distill")
        if "prune" not in journal.finished or not pruned.exists():
            if distills:
                share = 1 - DISTILL_SHARE
                prune(distilled, run(pruned, share), ratio, max_drop, ROUNDS, teacher)
            else:
                prune(source, run(pruned, 1), ratio, max_drop)
            journal.save("prune")
    replaces = bundle in existing
    exported = export_model(pruned, bundle, size, trt=True, force=replaces, target=target)

    log.info("Measuring each stage.")
    lineage = open_model(pruned).lineage[-1 - distills :]
    shipped = lineage[-1]["comparison"]["shipped"]
    models: dict[str, AnyModel] = {"shipped": shipped["name"]} if shipped else {}
    models |= {"teacher": teacher, "distilled": distilled} if distills else {"original": source}
    link = recipe.picture_link.model_copy(update={"clean_share": 0.0})
    links = (
        PRESETS
        if network.trained_on_link
        else {next(iter(lineage[-1]["comparison"]["after"])): link}
    )
    tests = (split and split.testing) or sample_photos(TESTING)
    stages, pictures = measure_stages({**models, "pruned": pruned}, tests, links, size)
    frames = min(max(round(BENCH_GMACS / (stages["pruned"]["gmacs"] or 1)), 3), 100)
    report = {
        "report": str(page.path),
        "size": list(size),
        "demo": data is None,
        "test_photos": len(tests),
        "own_test_photos": bool(split and split.testing),
        "skipped_photos": lineage[-1]["skipped_photos"],
        "runs": {entry["command"]: entry for entry in lineage},
        "stages": stages,
        "export": exported,
        "bench": api.bench(bundle, frames=frames, target=target, fps=fps, max_params=max_params),
    }
    facts.write(json.dumps(report, indent=1).encode())
    page.write(render_report(report, pictures).encode(errors="replace"))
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
