"""`prune`: cut a few layers, fine-tune, check the PSNR, and repeat."""

import copy
import logging
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from edgesr.catalog import StrPath
from edgesr.networks.model_file import Model, save_model
from edgesr.networks.registry import Network
from edgesr.pruning.channels import Cut, apply_cut, plan_cuts
from edgesr.runtime.common.errors import EdgesrError
from edgesr.tasks import task_of
from edgesr.tasks.recipe import Recipe
from edgesr.training.devices import rank
from edgesr.training.jobs import Run, identify, record
from edgesr.training.loop import Length, Trainer
from edgesr.training.recipe import parse_recipe

log = logging.getLogger(__name__)

DEFAULT_STEPS = 2000
EARLY_SHARE = 0.2
"""Of the fine-tuning, for all rounds but the last: later cuts undo much of what they learn."""


def prune(
    model: StrPath,
    run: Run,
    ratio: float = 0.3,
    max_drop: float = 0.05,
    rounds: int | None = None,
    teacher: StrPath | None = None,
) -> Model:
    """Prune one group of layers a round, or all of them in `rounds`.

    Stops at the first round that leaves the validation PSNR more than `max_drop` (a share) below
    where it began, and keeps the round before. The last lineage entry tells what happened.
    """
    if not 0 <= max_drop < 1:
        raise EdgesrError(f"--max-drop is a share, such as 0.05 for 5%, not {max_drop}.")
    length = run.length(DEFAULT_STEPS)
    start, teacher_model = run.open(model, teacher)
    assert start is not None
    if teacher_model:
        task_of(start.network).check_teacher(task_of(teacher_model.network))
    cuts = plan_cuts(start.network, ratio)
    table = {**start.recipe, "network": start.network.config.model_dump()}
    # Whether to compile is up to this machine, not to the one that trained the model.
    recipe = parse_recipe(table, f"of {model}", ["schedule.compile=false", *run.settings])
    dataset = run.dataset(recipe)
    batches = np.array_split(np.arange(len(cuts)), min(rounds or len(cuts), len(cuts)))
    identity = identify(recipe, dataset, model=start, teacher=teacher_model)
    identity |= {"ratio": ratio, "rounds": len(batches)}

    network = start.network.to(dataset.device)
    before_db = fmean(task_of(network).validate(dataset.validation, recipe).values())
    made: list[Cut] = []
    runs, checkpoints = [], []
    failed: dict[str, Any] | None = None
    for number, batch in enumerate(batches, 1):
        candidate: Network = copy.deepcopy(network)
        for index in batch:
            apply_cut(candidate, cuts[index])
        last = number == len(batches)
        objective = task_of(candidate).objective(
            _fine_tuning(recipe, last), teacher_model.network if teacher_model else None
        )
        # A finished round resumes at its end, so its checkpoint is also its result.
        trainer = Trainer(objective, dataset, run.folder / f"round-{number}", identity, number)
        progress = trainer.run(
            _round_length(length, last, len(batches)), f"round {number}/{len(batches)}"
        )
        checkpoints.append(trainer.checkpoint.path)
        assert progress.best_db is not None
        if not progress.best_db >= before_db * (1 - max_drop):
            failed = {"round": number, "validation_db": progress.best_db}
            break
        network = candidate
        made += [cuts[index] for index in batch]
        runs.append(progress)

    if failed:
        fall = (
            f"Round {failed['round']} fell from {before_db:.2f} to "
            f"{failed['validation_db']:.2f} dB, more than --max-drop {max_drop} allows."
        )
        if not made:
            _discard(checkpoints)  # or a run with more steps would only resume this one
            raise EdgesrError(
                f"{fall} Nothing was written. Give it more --steps or a lower --ratio."
            )
        log.warning("%s Keeping the model of round %d.", fall, failed["round"] - 1)
    entry = record("prune", runs, dataset, teacher_model)
    entry |= {"ratio": ratio, "before_db": before_db, "failed_round": failed}
    entry |= {"rounds": len(runs), "cuts": [cut._asdict() for cut in made]}
    lineage = [*start.lineage, entry]
    pruned = Model(Path(run.out).stem, network.cpu().eval(), identity["recipe"], lineage)
    if rank() == 0:
        save_model(pruned, Path(run.out))
    _discard(checkpoints)
    return pruned


def _discard(checkpoints: list[Path]) -> None:
    for path in checkpoints if rank() == 0 else []:
        path.unlink(missing_ok=True)


def _round_length(length: Length, last: bool, rounds: int) -> Length:
    if rounds == 1:
        return length
    return length.share(1 - EARLY_SHARE if last else EARLY_SHARE / (rounds - 1))


def _fine_tuning(recipe: Recipe, last: bool) -> Recipe:
    rate = recipe.optimizer.learning_rate * recipe.optimizer.fine_tune_share
    optimizer = recipe.optimizer.model_copy(update={"learning_rate": rate})
    # A short round is over before compiling it would pay.
    changes = {"stage_two": 0.0, "compile": recipe.schedule.compile and last}
    schedule = recipe.schedule.model_copy(update=changes)
    return recipe.model_copy(update={"optimizer": optimizer, "schedule": schedule})
