"""The one training loop, for every task and for train, distill and fine-tune."""

import copy
import logging
import math
import sys
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from tqdm import tqdm

from edgesr.networks.registry import Network
from edgesr.runtime.common.errors import EdgesrError
from edgesr.tasks import task_of
from edgesr.tasks.objective import Objective
from edgesr.training.batches import Batches
from edgesr.training.checkpoint import Checkpoint, Progress
from edgesr.training.compiling import compiled_if_sound
from edgesr.training.dataset import PhotoDataset
from edgesr.training.devices import agreed, memory_errors_explained, mixed_precision, rank
from edgesr.training.optimizers import make_optimizer, rate_factor

log = logging.getLogger(__name__)

CHECKPOINT_SECONDS = 60
LOG_STEPS = 20
MAX_BAD_STEPS = 25


@dataclass(frozen=True)
class Length:
    """A run ends at whichever comes first."""

    steps: int | None = None
    minutes: float | None = None

    def done(self, progress: Progress) -> float:
        """How far the run has come, from 0 to 1."""
        by_steps = progress.step / self.steps if self.steps else 0.0
        by_time = progress.seconds / 60 / self.minutes if self.minutes else 0.0
        return 1.0 if self.steps == 0 else min(max(by_steps, by_time), 1.0)

    def share(self, part: float) -> "Length":
        steps = None if self.steps is None else round(self.steps * part)
        return Length(steps, self.minutes and self.minutes * part)


class Trainer:
    """Trains `objective.network` in place, leaving it with the weights that validated best."""

    def __init__(
        self,
        objective: Objective,
        dataset: PhotoDataset,
        folder: Path,
        identity: dict[str, Any],
        stream: int = 0,
        judge: Callable[[Network], dict[str, float]] | None = None,
    ) -> None:
        """`stream` is for `Batches`. `judge` gives scores in dB, in place of the task's own."""
        self.batches, self.judge = Batches(objective, dataset, stream), judge or self._task_scores
        self.dataset, self.folder, self.recipe = dataset, folder, objective.recipe
        self.objective = objective.to(dataset.device)
        for part in filter(None, (objective.network, objective.teacher)):
            part.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.network = objective.network
        self.average, self.best = copy.deepcopy(self.network), copy.deepcopy(self.network)
        self.optimizer = make_optimizer(objective.parameters(), self.recipe.optimizer)
        mixed = self.recipe.schedule.mixed_precision
        self.precision = mixed_precision(dataset.device) if mixed else torch.float32
        self.scaler = torch.GradScaler(dataset.device.type, enabled=self.precision == torch.float16)
        parts = {"network": self.network, "average": self.average, "best": self.best}
        modules = nn.ModuleDict({**parts, "channel": objective.channel})
        self.checkpoint = Checkpoint(
            folder / "checkpoint.safetensors", identity, modules, self.optimizer
        )
        self.progress = self.checkpoint.resume()
        if agreed(self.progress.step) != self.progress.step:
            raise EdgesrError(f"{folder} differs between machines. Put --out on a shared disk.")
        if self.progress.scaler:
            self.scaler.load_state_dict(self.progress.scaler)
        self.loss: nn.Module = objective
        if self.recipe.schedule.compile:
            batch = self.batches.get(self.progress.step, False)
            self.batches.close()
            self.loss = compiled_if_sound(objective, batch, self.precision)
        if dist.is_initialized():
            idle_at_first = self.recipe.picture_link.learnable  # the channel, in stage one
            self.loss = nn.parallel.DistributedDataParallel(
                self.loss, find_unused_parameters=idle_at_first, broadcast_buffers=False
            )
        self.bad_steps = torch.zeros((), device=dataset.device)
        """In a row. It stays on the device, since reading it makes the host wait."""

    def run(self, length: Length, title: str) -> Progress:
        from tensorboardX import SummaryWriter

        progress, schedule, first = self.progress, self.recipe.schedule, rank() == 0
        if progress.step:
            log.info("Resuming %s from step %d.", title, progress.step)
        self.dataset.load(progress.step)  # loading is not training time
        layout = "{desc} {percentage:3.0f}%|{bar}| {elapsed} gone, {remaining} left{postfix}"
        saved, done = time.monotonic(), agreed(length.done(progress))
        with (
            closing(self.batches),
            SummaryWriter(
                str(self.folder), write_to_disk=first, purge_step=progress.step + 1
            ) as board,
            tqdm(
                desc=title,
                total=1.0,
                initial=done,
                bar_format=layout,
                disable=not first,
                mininterval=1 if sys.stderr.isatty() else 15,
                smoothing=0.02,
            ) as bar,
        ):
            if progress.best_db is None:
                self._validate(board)  # so that fine-tuning can never leave a model worse
            while done < 1 and progress.stale < (schedule.patience or math.inf):
                with memory_errors_explained():
                    loss = self._step(done)
                done = agreed(length.done(progress))
                if progress.step % LOG_STEPS == 0 or done == 1:
                    self._check_finite()
                    board.add_scalar("loss", loss.item(), progress.step)
                    board.add_scalar("rate", self.optimizer.param_groups[0]["lr"], progress.step)
                due = done == 1 or progress.step % schedule.validate_every == 0
                if due:
                    self._validate(board)
                if (
                    first
                    and (due or time.monotonic() - saved > CHECKPOINT_SECONDS)
                    and not self.bad_steps
                ):
                    progress.scaler = self.scaler.state_dict()
                    self.checkpoint.save(progress)
                    saved = time.monotonic()
                bar.set_postfix_str(f"step {progress.step}, best {progress.best_db:.2f} dB", False)
                bar.update(done - bar.n)
        self.network.load_state_dict(self.best.state_dict())
        return progress

    def _step(self, done: float) -> Tensor:
        recipe, progress = self.recipe, self.progress
        started, cpu_started = time.perf_counter(), time.process_time()
        stage_two = done >= recipe.schedule.stage_two
        batch = self.batches.get(progress.step, stage_two)
        progress.data_seconds += time.perf_counter() - started

        loss = self.loss(batch, stage_two, self.precision)
        self.optimizer.zero_grad()
        self.scaler.scale(loss).backward()
        self.scaler.unscale_(self.optimizer)
        norm = nn.utils.clip_grad_norm_(
            self.objective.parameters(), recipe.optimizer.clip_norm, foreach=True
        )
        self.bad_steps = (self.bad_steps + 1) * ~norm.isfinite()
        for weight in self.objective.parameters():  # so that such a step teaches nothing
            if weight.grad is not None:
                weight.grad.nan_to_num_(0, 0, 0)
        self._update(done)
        self.scaler.update()
        progress.step += 1
        progress.seconds += time.perf_counter() - started
        progress.cpu_seconds += time.process_time() - cpu_started
        return loss.detach()

    def _check_finite(self) -> None:
        if self.bad_steps >= MAX_BAD_STEPS:
            raise EdgesrError(
                f"The loss is not finite at step {self.progress.step}. Any checkpoint in "
                f"{self.folder} is from before that. Train again with a lower "
                "optimizer.learning_rate."
            )

    @torch.no_grad()
    def _update(self, done: float) -> None:
        recipe, step = self.recipe, self.progress.step
        for group in self.optimizer.param_groups:
            group["lr"] = recipe.optimizer.learning_rate * rate_factor(recipe.schedule, step, done)
        self.scaler.step(self.optimizer)
        # A short run would otherwise average mostly its first weights.
        decay = min(recipe.schedule.average, step / (step + 20))
        torch._foreach_lerp_(
            list(self.average.parameters()), list(self.network.parameters()), 1 - decay
        )

    def _task_scores(self, network: Network) -> dict[str, float]:
        return task_of(network).validate(self.dataset.validation, self.recipe)

    def _validate(self, board: Any) -> None:
        progress = self.progress
        scores = agreed(self.judge(self.average))
        progress.history.append({"step": progress.step, **scores})
        for name, value in scores.items():
            board.add_scalar(f"psnr/{name.replace(' ', '_')}", value, progress.step)
        progress.stale += 1
        if progress.best_db is None or fmean(scores.values()) > progress.best_db:
            progress.best_db, progress.stale = fmean(scores.values()), 0
            self.best.load_state_dict(self.average.state_dict())
