"""What the training loop minimises: a loss against the target, or against a teacher."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from edgesr.channels.generator import Generator
from edgesr.networks.registry import Network
from edgesr.tasks.losses import charbonnier, squared_error
from edgesr.tasks.recipe import Recipe


class Batch(NamedTuple):
    pictures: Tensor
    """The clean crops."""
    inputs: Tensor
    channel: Any
    """The channel's state, which a student and its teacher must both meet."""
    flow: Tensor | None = None
    """For video: the motion since the last frame."""
    state: Tensor | None = None
    """For video: what the last frame left."""


class Objective(nn.Module):
    """Each task fills in `prepare` and `outputs`."""

    error_floor: float
    """Crops with almost no error would otherwise get almost all of the gradient."""

    def __init__(self, network: Network, recipe: Recipe, teacher: Network | None = None) -> None:
        super().__init__()
        self.network, self.recipe = network, recipe
        self.teacher = teacher.requires_grad_(False).eval() if teacher else None
        self.channel = nn.Module()
        """Any weights that the link has. They are checkpointed, but are no part of the model."""

    def prepare(
        self, pictures: Tensor, rng: np.random.Generator, generator: Generator, stage_two: bool
    ) -> Batch:
        """May run in a worker process, on a copy of this objective."""
        raise NotImplementedError

    def with_state(self, batch: Batch) -> Batch:
        """Adds what depends on the steps before, which a worker cannot know."""
        return batch

    def target(self, batch: Batch) -> Tensor:
        """The clean crops, laid out like the network's output."""
        return batch.pictures

    def outputs(self, network: Any, batch: Batch) -> tuple[Tensor, Tensor | None]:
        """The output, and any features that distillation matches."""
        raise NotImplementedError

    def extra_loss(
        self, output: Tensor, batch: Batch, stage_two: bool, mixed: torch.autocast
    ) -> Tensor | float:
        """Terms beside the pixel loss, when there is no teacher."""
        return 0.0

    def forward(self, batch: Batch, stage_two: bool, precision: torch.dtype) -> Tensor:
        target = self.target(batch)
        mixed = torch.autocast(target.device.type, precision, precision != torch.float32)
        with mixed:
            output, features = self.outputs(self.network, batch)
            output = output.float()
            if self.teacher is not None:
                with torch.no_grad():
                    from_teacher = self.outputs(self.teacher, batch)
        if self.teacher is not None:
            return self._distillation(output, features, *from_teacher, target)
        if self.recipe.loss.pixel == "log-mse":
            loss = self._pooled(squared_error(output, target, self.recipe.loss.chroma))
        else:
            loss = charbonnier(output, target)
        return loss + self.extra_loss(output, batch, stage_two, mixed)

    def _distillation(
        self,
        output: Tensor,
        features: Tensor | None,
        teacher_output: Tensor,
        teacher_features: Tensor | None,
        target: Tensor,
    ) -> Tensor:
        """Eq. 18, on features of unit length."""
        weights, chroma = self.recipe.distill, self.recipe.loss.chroma
        errors = weights.alpha * squared_error(output, teacher_output.float(), chroma)
        if features is not None and teacher_features is not None:
            ours, theirs = (F.normalize(x.float().flatten(1)) for x in (features, teacher_features))
            errors = errors + weights.beta * (ours - theirs).square().mean(1)
        if weights.truth:
            errors = errors + weights.truth * squared_error(output, target, chroma)
        return self._pooled(errors)

    def _pooled(self, errors: Tensor) -> Tensor:
        """One loss from each picture's squared error. The mean of logs tracks mean PSNR."""
        if self.recipe.loss.pixel == "log-mse":
            return (errors + self.error_floor).log().mean()
        return errors.mean()
