"""`prune`: cut a few layers, fine-tune, check the PSNR, and repeat."""

import copy
import logging
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch

from edgesr.catalog import AnyModel
from edgesr.channels.generator import Generator
from edgesr.networks.model_file import Model, save_model
from edgesr.networks.registry import Network
from edgesr.opening import open_model
from edgesr.pruning.channels import Cut, apply_cuts, layers_left, plan_cuts
from edgesr.pruning.refit import refit
from edgesr.runtime.common.errors import EdgesrError
from edgesr.tasks import task_of
from edgesr.tasks.recipe import Recipe
from edgesr.training.dataset import PhotoDataset
from edgesr.training.devices import agreed, rank
from edgesr.training.jobs import Run, identify, record, stored_recipe
from edgesr.training.judging import Judge
from edgesr.training.loop import Length, Trainer

log = logging.getLogger(__name__)

DEFAULT_STEPS = 2000
MAX_DROP = 0.05
REFIT_CROPS = 32
EARLY_SHARE = 0.2
"""Of the fine-tuning, for all rounds but the last: later cuts undo much of what they learn."""


def prune(
    model: AnyModel,
    run: Run,
    ratio: float = 0.3,
    max_drop: float = MAX_DROP,
    rounds: int | None = None,
    teacher: AnyModel | None = None,
) -> Model:
    """Prune one group of layers a round, or all of them in `rounds`; an imported model in one.

    Stops at the first round that leaves the validation PSNR more than `max_drop` (a share) below
    where it began, and keeps the round before. The last lineage entry tells what happened.
    """
    check_max_drop(max_drop)
    length = run.length(DEFAULT_STEPS)
    start = open_model(model)
    output = run.output(start, model, teacher)
    teacher_model = None if teacher is None else open_model(teacher)
    if teacher_model:
        task_of(start.network).check_teacher(task_of(teacher_model.network))
    cuts = plan_cuts(start.network, ratio)
    recipe = stored_recipe(start, run.settings)
    dataset = run.dataset(recipe, start.network)
    network, imported = start.network.to(dataset.device), not start.network.trained_on_link
    judge = choose = Judge(network, dataset, recipe)
    if imported and not (teacher_model or run.inputs):
        # How it was trained is unknown, so it learns to be what it was.
        teacher_model, choose = copy.deepcopy(start), judge.likeness_to(network)
    rounds = min(rounds or (1 if imported else len(cuts)), len(cuts))
    batches = np.array_split(np.arange(len(cuts)), rounds)
    identity = identify(recipe, dataset, model=start, teacher=teacher_model)
    identity |= {"ratio": ratio, "rounds": len(batches)}

    before_db = after_db = fmean(judge(network).values())
    made: list[Cut] = []
    runs, checkpoints, refitted, on_added = [], [], [], 0
    failed: dict[str, Any] | None = None
    for number, batch in enumerate(batches, 1):
        candidate: Network = copy.deepcopy(network)
        kept = apply_cuts(candidate, chosen := [cuts[index] for index in batch])
        mended = _refitted(candidate, network, kept, run, recipe, dataset)
        if agreed(fmean(choose(mended).values()) > fmean(choose(candidate).values())):
            candidate = mended
        last = number == len(batches)
        objective = run.objective(candidate, _fine_tuning(recipe, last), teacher_model)
        # A finished round resumes at its end, so its checkpoint is also its result.
        trainer = Trainer(
            objective, dataset, run.folder / f"round-{number}", identity, number, choose
        )
        progress = trainer.run(
            _round_length(length, last, len(batches)), f"round {number}/{len(batches)}"
        )
        checkpoints.append(trainer.checkpoint.path)
        reached_db = progress.best_db if choose is judge else fmean(judge(candidate).values())
        assert reached_db is not None
        if not agreed(reached_db >= before_db * (1 - max_drop)):
            failed = {"round": number, "validation_db": reached_db}
            break
        network, after_db = candidate, reached_db
        made += chosen
        runs.append(progress)
        refitted.append(candidate is mended)
        on_added += _added_channels_cut(start, chosen, kept)

    if failed:
        fall = (
            f"Round {failed['round']} fell from {before_db:.2f} to "
            f"{failed['validation_db']:.2f} dB, more than --max-drop {max_drop} allows."
        )
        if not made:
            _discard(checkpoints)  # or a run with more steps would only resume this one
            raise EdgesrError(
                f"{fall} Nothing was written. Train for longer, or give a lower --ratio."
            )
        log.warning("%s Keeping the model of round %d.", fall, failed["round"] - 1)
    entry = record("prune", runs, dataset, teacher_model)
    entry |= {"ratio": ratio, "before_db": before_db, "failed_round": failed}
    entry |= {"rounds": len(runs), "cuts": [cut._asdict() for cut in made]}
    entry |= {"validation_db": after_db, "refitted_rounds": sum(refitted)}
    entry |= {"left": layers_left(start.network, network, ratio) if not failed else {}}
    if start.lineage and start.lineage[-1].get("shipped_widths"):
        entry["share_on_added"] = on_added / sum(cut.before - cut.after for cut in made)
    entry["comparison"] = judge.comparison(judge.test(start.network), network)
    lineage = [*start.lineage, entry]
    pruned = Model(Path(run.out).stem, network.cpu().eval(), identity["recipe"], lineage)
    if rank() == 0:
        save_model(pruned, output)
    _discard(checkpoints)
    return pruned


def check_max_drop(max_drop: float) -> None:
    if not 0 <= max_drop < 1:
        raise EdgesrError(f"--max-drop is a share, such as 0.05 for 5%, not {max_drop}.")


def _refitted(
    cut: Network,
    original: Network,
    kept: dict[str, list[int]],
    run: Run,
    recipe: Recipe,
    dataset: PhotoDataset,
) -> Network:
    """A copy of `cut`, refitted on training crops."""
    network, rng = copy.deepcopy(cut), np.random.default_rng(run.seed)
    count = -(-REFIT_CROPS // recipe.data.batch)
    crops = torch.cat([dataset.crops(0, rng) for _ in range(count)]).to(dataset.device) / 255
    data = recipe.data.model_copy(update={"batch": len(crops)})
    objective = run.objective(network, recipe.model_copy(update={"data": data}), None)
    batch = objective.to(dataset.device).prepare(
        crops, rng, Generator(run.seed, dataset.device), False
    )
    refit(network, original, kept, objective, objective.with_state(batch))
    return network


def _added_channels_cut(start: Model, cuts: list[Cut], kept: dict[str, list[int]]) -> int:
    """How many of the removed channels had been added to shipped weights in the run before."""
    shipped = start.lineage[-1].get("shipped_widths", {}) if start.lineage else {}
    return sum(
        len(set(range(shipped.get(cut.layer, cut.before), cut.before)) - set(kept[cut.layer]))
        for cut in cuts
    )


def _discard(checkpoints: list[Path]) -> None:
    for path in checkpoints if rank() == 0 else []:
        path.unlink(missing_ok=True)


def _round_length(length: Length, last: bool, rounds: int) -> Length:
    if rounds == 1:
        return length
    early = length.share(EARLY_SHARE / (rounds - 1))
    steps = length.steps and length.steps - (rounds - 1) * (early.steps or 0)
    return Length(steps, length.share(1 - EARLY_SHARE).minutes) if last else early


def _fine_tuning(recipe: Recipe, last: bool) -> Recipe:
    rate = recipe.optimizer.learning_rate * recipe.optimizer.fine_tune_share
    optimizer = recipe.optimizer.model_copy(update={"learning_rate": rate})
    # A short round is over before compiling it would pay.
    changes = {"stage_two": 0.0, "compile": recipe.schedule.compile and last}
    schedule = recipe.schedule.model_copy(update=changes)
    return recipe.model_copy(update={"optimizer": optimizer, "schedule": schedule})
