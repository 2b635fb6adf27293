"""`train` and `distill`: from a recipe and a folder of photos to a model file."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from edgesr.catalog import StrPath, find_weights
from edgesr.networks.model_file import Model, load_model, save_model
from edgesr.networks.registry import Network
from edgesr.networks.widths import build_network
from edgesr.runtime.common.errors import EdgesrError
from edgesr.runtime.common.files import refuse_inputs, refuse_overwrite
from edgesr.tasks import task_of
from edgesr.tasks.recipe import Recipe
from edgesr.training.checkpoint import Progress
from edgesr.training.dataset import PhotoDataset
from edgesr.training.devices import describe_device, open_device, rank
from edgesr.training.loop import Length, Trainer
from edgesr.training.recipe import load_recipe


@dataclass(frozen=True)
class Run:
    """The options of every command that trains."""

    data: StrPath
    out: StrPath
    steps: int | None = None
    minutes: float | None = None
    seed: int = 0
    device: str = "auto"
    settings: list[str] = field(default_factory=list)
    """Lines of TOML that override the recipe, such as "data.batch=8"."""
    force: bool = False

    @property
    def folder(self) -> Path:
        """Holds the checkpoint and the TensorBoard log."""
        return Path(self.out).with_suffix(".run")

    def length(self, default_steps: int) -> Length:
        if self.minutes is not None and not self.minutes > 0:
            raise EdgesrError(f"--minutes must be above 0, not {self.minutes}.")
        unset = self.steps is None and self.minutes is None
        return Length(default_steps if unset else self.steps, self.minutes)

    def open(self, *inputs: StrPath | None) -> list[Model | None]:
        """Check the destination before any work, and load the models that the run reads."""
        out = Path(self.out)
        if out.suffix != ".safetensors" or out.is_dir():
            raise EdgesrError(f"--out {out} must be a file name that ends in .safetensors.")
        paths = [None if name is None else find_weights(name) for name in inputs]
        refuse_inputs([path for path in paths if path], [out])
        refuse_overwrite(out, self.force)
        return [load_model(path) if path else None for path in paths]

    def dataset(self, recipe: Recipe) -> PhotoDataset:
        return PhotoDataset(Path(self.data), recipe.data, open_device(self.device), self.seed)


def identify(recipe: Recipe, dataset: PhotoDataset, **models: Model | None) -> dict[str, Any]:
    """What makes two runs the same run. The length is left out, so it may change on resuming."""
    names = sorted(bytes(path.relative_to(dataset.folder)) for path in dataset.paths)
    return {
        "recipe": recipe.model_dump(mode="json"),
        "seed": dataset.seed,
        "data": hashlib.sha256(b"\0".join(names)).hexdigest()[:16],
        **{role: model and model.model_id for role, model in models.items()},
    }


def record(
    command: str, runs: list[Progress], dataset: PhotoDataset, teacher: Model | None
) -> dict[str, Any]:
    """A lineage entry."""
    seconds = sum(run.seconds for run in runs)
    return {
        "command": command,
        "teacher": teacher and {"name": teacher.name, "model_id": teacher.model_id},
        "steps": sum(run.step for run in runs),
        "minutes": round(seconds / 60, 2),
        "cpu_minutes": round(sum(run.cpu_seconds for run in runs) / 60, 2),
        "data_share": round(sum(run.data_seconds for run in runs) / (seconds or 1), 3),
        "device": describe_device(dataset.device),
        "seed": dataset.seed,
        "photos": len(dataset.paths) - len(dataset.unreadable),
        "skipped_photos": len(dataset.unreadable),
        "validation_db": runs[-1].best_db,
        "curve": runs[-1].history,
    }


def train(recipe: StrPath, run: Run, init: StrPath | None = None) -> Model:
    """Train a recipe's network against the ground truth, from scratch or from `init`."""
    return _fit("train", recipe, run, init, None)


def distill(teacher: StrPath, student: StrPath, run: Run, init: StrPath | None = None) -> Model:
    """Train the `student` recipe's network to match `teacher`."""
    return _fit("distill", student, run, init, teacher)


def _fit(
    command: str, name: StrPath, run: Run, init: StrPath | None, teacher_name: StrPath | None
) -> Model:
    # Distillation has no perceptual term, so later fine-tuning must not inherit one.
    recipe = load_recipe(
        name, [*run.settings, "loss.perceptual=0"] if teacher_name else run.settings
    )
    length = run.length(recipe.schedule.steps)
    start, teacher = run.open(init, teacher_name)
    torch.manual_seed(run.seed)
    network = _starting_network(recipe, name, start)
    if teacher:
        task_of(network).check_teacher(task_of(teacher.network))
    dataset = run.dataset(recipe)
    objective = task_of(network).objective(recipe, teacher.network if teacher else None)
    identity = identify(recipe, dataset, init=start, teacher=teacher)
    trainer = Trainer(objective, dataset, run.folder, identity)
    progress = trainer.run(length, command)
    entry = {**record(command, [progress], dataset, teacher), "init": identity["init"]}
    lineage = [*(start.lineage if start else []), entry]
    model = Model(Path(run.out).stem, network.cpu().eval(), identity["recipe"], lineage)
    if rank() == 0:
        save_model(model, Path(run.out))
        trainer.checkpoint.path.unlink(missing_ok=True)
    return model


def _starting_network(recipe: Recipe, name: StrPath, start: Model | None) -> Network:
    if start is None:
        return build_network(recipe.network)
    if adapted := start.network.adapted(recipe.network):
        return adapted
    raise EdgesrError(
        f"--init {start.name} has another network than the recipe {name}. "
        "Use the recipe that it was made from, or leave out --init."
    )
