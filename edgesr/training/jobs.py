"""`train` and `distill`: from a recipe and a folder of photos to a model file."""

import hashlib
import logging
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from edgesr.catalog import AnyModel, StrPath, find_weights, is_imported, shipped
from edgesr.networks.model_file import Model, read_tensors, save_model
from edgesr.networks.registry import Network, RestorationNetwork
from edgesr.networks.widths import build_network
from edgesr.opening import open_model
from edgesr.runtime.common.errors import EdgesrError
from edgesr.runtime.common.files import Output, refuse_inputs
from edgesr.tasks import task_of
from edgesr.tasks.objective import Objective
from edgesr.tasks.pairs import PairObjective
from edgesr.tasks.recipe import Recipe
from edgesr.training.checkpoint import Progress
from edgesr.training.dataset import PhotoDataset
from edgesr.training.devices import describe_device, open_device, rank
from edgesr.training.judging import Judge
from edgesr.training.loop import Length, Trainer
from edgesr.training.recipe import load_recipe, parse_recipe
from edgesr.training.split import Inputs
from edgesr.training.starting import RATE_SHARE, SCRATCH, Start, shipped_models, shipped_start

log = logging.getLogger(__name__)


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
    inputs: StrPath | None = None
    """The user's own inputs for the pictures in `data`, in place of simulated damage."""
    lost: str | None = None

    @property
    def folder(self) -> Path:
        """Holds the checkpoint and the TensorBoard log."""
        return Path(self.out).with_suffix(".run")

    def length(self, default_steps: int) -> Length:
        if self.minutes is not None and not self.minutes > 0:
            raise EdgesrError(f"--minutes must be above 0, not {self.minutes}.")
        unset = self.steps is None and self.minutes is None
        return Length(default_steps if unset else self.steps, self.minutes)

    def output(self, made: Model, *read: AnyModel | None) -> Output:
        """Check the destination before any work. `read` are the models that the run reads."""
        out = Path(self.out)
        if out.suffix != made.suffix or out.is_dir():
            raise EdgesrError(f"--out {out} must be a file name that ends in {made.suffix}.")
        refuse_inputs([find_weights(each) for each in read if isinstance(each, str | Path)], [out])
        return Output(out, self.force)

    def dataset(self, recipe: Recipe, network: Network) -> PhotoDataset:
        if self.lost and not self.inputs:
            raise EdgesrError("--lost is about the pictures in --inputs. Give that too.")
        if self.inputs and not isinstance(network, RestorationNetwork):
            raise EdgesrError("--inputs is for picture models. A codec trains on --data alone.")
        if self.inputs and any(port.state_from for port in network.extra_inputs):  # type: ignore[union-attr]
            raise EdgesrError(
                "--inputs is for models without state, such as casr-nano. Leave it out."
            )
        inputs = Inputs(Path(self.inputs), self.lost, network.scale) if self.inputs else None
        device = open_device(self.device)
        return PhotoDataset(Path(self.data), recipe.data, device, self.seed, network.scale, inputs)

    def objective(self, network: Any, recipe: Recipe, teacher: Model | None) -> Objective:
        teaching: Any = teacher and teacher.network
        if self.inputs:
            return PairObjective(network, recipe, teaching)
        return task_of(network).objective(recipe, teaching)


def stored_recipe(model: Model, settings: list[str]) -> Recipe:
    table = {**model.recipe, "network": model.network.config.model_dump()}
    # A shipped model's last run was sized for a GPU, so its recipe file says how to go on.
    if any(model.model_id == each.model_id for each in shipped_models()):
        recipes = (load_recipe(name) for name in shipped(".toml"))
        same = (each.model_dump() for each in recipes if each.network == model.network.config)
        table = next(same, table)
    # These are up to this machine, not to the one that trained the model.
    local = ["schedule.compile=false", "data.workers=0"]
    return parse_recipe(table, f"of {model.name}", [*local, *settings])


def identify(recipe: Recipe, dataset: PhotoDataset, **models: Model | None) -> dict[str, Any]:
    """What makes two runs the same run. The length is left out, so it may change on resuming."""
    split = dataset.split
    names = sorted(bytes(split.names[path]) for path in split.training + split.testing)
    return {
        "recipe": recipe.model_dump(mode="json"),
        "seed": dataset.seed,
        "data": hashlib.sha256(b"\0".join(names)).hexdigest()[:16],
        "inputs": split.inputs and [split.inputs.folder.name, split.inputs.lost],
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
        "photos": len(set(dataset.paths) - dataset.unreadable),
        "skipped_photos": len(dataset.unreadable),
        "validation_db": runs[-1].best_db,
        "curve": runs[-1].history,
    }


def train(recipe: AnyModel, run: Run, init: StrPath | None = None) -> Model:
    """Train a recipe's network, or an imported model, against the ground truth.

    It starts from `init`, or else from any shipped weights that fit. "none" is random weights.
    """
    return _fit("train", recipe, run, init, None)


def distill(teacher: AnyModel, student: AnyModel, run: Run, init: StrPath | None = None) -> Model:
    """Train the `student` recipe's network to match `teacher`. It starts as in `train`."""
    return _fit("distill", student, run, init, teacher)


def _fit(
    command: str, name: AnyModel, run: Run, init: StrPath | None, teacher_name: AnyModel | None
) -> Model:
    # Distillation has no perceptual term, so later fine-tuning must not inherit one.
    settings = run.settings if teacher_name is None else [*run.settings, "loss.perceptual=0"]
    stopped = _stopped_identity(run) if init is None else {}
    began = stopped.get("init")
    init = SCRATCH if stopped and not began else init
    recipe, start = _begin(name, init, settings, run.seed, began)
    length = run.length(recipe.schedule.steps)
    teacher = None if teacher_name is None else open_model(teacher_name)
    torch.manual_seed(run.seed)
    model = start.model if start else Model("", build_network(recipe.network))
    network, first = model.network, start and start.model
    if start and init not in (None, SCRATCH):
        network = _adapted(model, recipe, name)
    read = name if model.suffix == ".onnx" else None if init == SCRATCH else init
    output = run.output(model, read, teacher_name)
    if teacher:
        task_of(network).check_teacher(task_of(teacher.network))
    dataset = run.dataset(recipe, network)
    judge = Judge(network, dataset, recipe)
    identity = identify(recipe, dataset, init=first, teacher=teacher)
    identity["init"] = identity["init"] or began
    before = judge.test(network) if start else None
    objective = run.objective(network, recipe, teacher)
    trainer = Trainer(objective, dataset, run.folder, identity, judge=judge)
    entry = record(command, [trainer.run(length, command)], dataset, teacher)
    entry |= {"init": identity["init"], "started_from": first.name if first else began}
    entry |= {"shipped_widths": start.shipped_widths if start else {}}
    entry |= {"comparison": judge.comparison(before, network)}
    if teacher:
        entry["beta_term"] = teacher.network.trained_on_link and network.trained_on_link
    lineage = [*model.lineage, entry]
    model = Model(Path(run.out).stem, network.cpu().eval(), identity["recipe"], lineage)
    if rank() == 0:
        save_model(model, output)
        trainer.checkpoint.path.unlink(missing_ok=True)
    return model


def _stopped_identity(run: Run) -> dict[str, Any]:
    """That of the stopped run in this folder, which resumes from the weights that it began with."""
    path = run.folder / "checkpoint.safetensors"
    return read_tensors(path, "checkpoint")[1]["identity"] if path.exists() else {}


def _begin(
    name: AnyModel, init: StrPath | None, settings: list[str], seed: int, began: str | None
) -> tuple[Recipe, Start | None]:
    """The recipe, and the weights to start from. `began` is the id of a stopped run's start."""
    start: Start | None
    if isinstance(name, str | Path) and not (Path(name).is_file() and is_imported(Path(name))):
        recipe = load_recipe(name, settings)
        if init is not None:
            return recipe, None if init == SCRATCH else Start(open_model(init), {})
        torch.manual_seed(seed)
        start = shipped_start(recipe.network)
        if start and began not in (None, start.model.model_id):
            start = None  # The shipped weights have changed since, and the checkpoint has its own.
        if start:
            log.info(
                "Starting from the shipped %s; --init %s is for random weights.",
                start.model.name,
                SCRATCH,
            )
    elif init is not None:
        raise EdgesrError(
            "--init goes with a recipe. An imported model starts from its own weights."
        )
    else:
        start = Start(open_model(name), {})
        start.model.network.fixed_layers()  # refuses a graph that torch cannot train
        recipe = stored_recipe(start.model, settings)
        if start.model.lineage and start.model.lineage[-1]["command"] != "prune":
            return recipe, start  # its rate has been lowered already
    if (start or began) and not any("learning_rate" in setting for setting in settings):
        rate = recipe.optimizer.learning_rate * RATE_SHARE
        optimizer = recipe.optimizer.model_copy(update={"learning_rate": rate})
        recipe = recipe.model_copy(update={"optimizer": optimizer})
    return recipe, start


def _adapted(start: Model, recipe: Recipe, name: AnyModel) -> Network:
    if adapted := start.network.adapted(recipe.network):
        return adapted
    raise EdgesrError(
        f"--init {start.name} has another network than the recipe {name}. "
        "Use the recipe that it was made from, or leave out --init."
    )
