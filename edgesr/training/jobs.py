"""`train` and `distill`: from a recipe and a folder of photos to a model file."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from edgesr.catalog import find_weights
from edgesr.networks.casr import CASRNet
from edgesr.networks.config import CASRConfig
from edgesr.networks.deepen import deepened
from edgesr.networks.model_file import Model, load_model, save_model
from edgesr.networks.widths import Network, build_network
from edgesr.runtime.errors import EdgesrError
from edgesr.runtime.files import refuse_overwrite
from edgesr.runtime.pictures import refuse_inputs
from edgesr.training.checkpoint import Progress
from edgesr.training.devices import describe_device, open_device, rank
from edgesr.training.loop import Length, Trainer
from edgesr.training.objectives import Objective, check_pair
from edgesr.training.photos import Photos
from edgesr.training.recipe import Recipe, load_recipe

Source = str | Path
"""A shipped name or a file."""


@dataclass(frozen=True)
class Run:
    """The options of every command that trains."""

    data: Source
    out: Source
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

    def open(self, *inputs: Source | None) -> list[Model | None]:
        """Check the destination before any work, and load the models that the run reads."""
        out = Path(self.out)
        if out.suffix != ".safetensors" or out.is_dir():
            raise EdgesrError(f"--out {out} must be a file name that ends in .safetensors.")
        paths = [None if name is None else find_weights(name) for name in inputs]
        refuse_inputs([path for path in paths if path], [out])
        refuse_overwrite(out, self.force)
        return [load_model(path) if path else None for path in paths]

    def photos(self, recipe: Recipe) -> Photos:
        return Photos(Path(self.data), recipe.data, open_device(self.device), self.seed)


def identify(recipe: Recipe, photos: Photos, **models: Model | None) -> dict[str, Any]:
    """What makes two runs the same run. The length is left out, so it may change on resuming."""
    names = sorted(bytes(path.relative_to(photos.folder)) for path in photos.paths)
    return {
        "recipe": recipe.model_dump(mode="json"),
        "seed": photos.seed,
        "data": hashlib.sha256(b"\0".join(names)).hexdigest()[:16],
        **{role: model and model.model_id for role, model in models.items()},
    }


def record(
    command: str, runs: list[Progress], photos: Photos, teacher: Model | None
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
        "device": describe_device(photos.device),
        "seed": photos.seed,
        "photos": len(photos.paths) - len(photos.unreadable),
        "skipped_photos": len(photos.unreadable),
        "validation_db": runs[-1].best_db,
        "curve": runs[-1].history,
    }


def train(recipe: Source, run: Run, init: Source | None = None) -> Model:
    """Train a recipe's network against the ground truth, from scratch or from `init`."""
    return _fit("train", recipe, run, init, None)


def distill(teacher: Source, student: Source, run: Run, init: Source | None = None) -> Model:
    """Train the `student` recipe's network to match `teacher`."""
    return _fit("distill", student, run, init, teacher)


def _fit(command: str, name: Source, run: Run, init: Source | None, mentor: Source | None) -> Model:
    # Distillation has no perceptual term, so later fine-tuning must not inherit one.
    recipe = load_recipe(name, [*run.settings, "loss.perceptual=0"] if mentor else run.settings)
    length = run.length(recipe.schedule.steps)
    start, teacher = run.open(init, mentor)
    torch.manual_seed(run.seed)
    network = _starting_network(recipe, name, start)
    if teacher:
        check_pair(teacher.network, network)
    photos = run.photos(recipe)
    objective = Objective(network, recipe, teacher.network if teacher else None)
    identity = identify(recipe, photos, init=start, teacher=teacher)
    trainer = Trainer(objective, photos, run.folder, identity)
    progress = trainer.run(length, command)
    entry = {**record(command, [progress], photos, teacher), "init": identity["init"]}
    lineage = [*(start.lineage if start else []), entry]
    model = Model(Path(run.out).stem, network.cpu().eval(), identity["recipe"], lineage)
    if rank() == 0:
        save_model(model, Path(run.out))
        trainer.checkpoint.path.unlink(missing_ok=True)
    return model


def _starting_network(recipe: Recipe, name: Source, start: Model | None) -> Network:
    if start is None:
        return build_network(recipe.network)
    network, config = start.network, recipe.network
    if isinstance(network, CASRNet) and isinstance(config, CASRConfig):
        # Views have no weights of their own, so the recipe is free to change them.
        network.config = network.config.model_copy(update={"views": config.views})
    if network.config == config:
        return network
    if isinstance(network, CASRNet) and (deeper := deepened(network, config)):
        return deeper
    raise EdgesrError(
        f"--init {start.name} has another network than the recipe {name}. "
        "Use the recipe that it was made from, or leave out --init."
    )
