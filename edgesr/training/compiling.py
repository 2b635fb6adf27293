"""torch.compile, used only once its gradients have been checked."""

import logging
from typing import cast

import torch
from torch import Tensor, nn

from edgesr.tasks.objective import Batch, Objective

log = logging.getLogger(__name__)

# bfloat16 rounding alone moves a small layer's gradient by a third; a lost one is off by 1.
MOST_ERROR = 0.75


def compiled_if_sound(objective: Objective, batch: Batch, precision: torch.dtype) -> nn.Module:
    """The compiled objective, or the plain one if their gradients on `batch` differ.

    The compiler has dropped whole branches' gradients without an error. The loss still falls
    then, so nothing else would tell.
    """
    compiled = cast(nn.Module, torch.compile(objective, dynamic=False))
    kernels = {
        name: weight for name, weight in objective.network.named_parameters() if weight.ndim == 4
    }

    def gradients(loss: nn.Module) -> tuple[Tensor, ...]:
        return torch.autograd.grad(loss(batch, False, precision), list(kernels.values()))

    for name, plain, fast in zip(kernels, gradients(objective), gradients(compiled), strict=True):
        if not (fast - plain).norm() <= MOST_ERROR * plain.norm():
            log.warning(
                "torch.compile gets the gradient of %s wrong here, so it is not used.", name
            )
            return objective
    return compiled
