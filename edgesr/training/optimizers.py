"""Optimisers and learning-rate schedules."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from edgesr.tasks.recipe import Optimizer, Schedule


class Soap(torch.optim.Optimizer):
    """SOAP (Vyas et al. 2024): Adam in the eigenbasis of the gradient's covariance.

    A kernel has one basis each for its outputs, inputs and taps. Neighbouring pixels are so
    alike that plain Adam spends most of its steps on low frequencies.
    """

    MOMENTUM, SQUARES, COVARIANCE = 0.95, 0.99, 0.99
    REFRESH_STEPS, SAMPLE_STEPS = 40, 2

    def __init__(self, groups: list[dict[str, Any]], lr: float) -> None:
        super().__init__(groups, {"lr": lr, "weight_decay": 0.0})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is not None:
                    update = self._update(weight.grad, self.state[weight])
                    weight.mul_(1 - group["lr"] * group["weight_decay"])
                    weight.sub_(update.view(weight.shape), alpha=group["lr"])

    def _update(self, gradient: Tensor, state: dict[str, Any]) -> Tensor:
        if gradient.ndim > 1:
            gradient = gradient.flatten(2).squeeze(2) if gradient.ndim == 4 else gradient
        gradient = gradient.contiguous()
        axes = range(gradient.ndim if gradient.ndim > 1 else 0)
        if not state:
            state.update(step=torch.tensor(0.0))
            state.update(mean=torch.zeros_like(gradient), square=torch.zeros_like(gradient))
            for axis in axes:
                state[f"basis{axis}"] = torch.eye(gradient.shape[axis], device=gradient.device)
                state[f"covariance{axis}"] = torch.zeros_like(state[f"basis{axis}"])
        step = int(state["step"].add_(1))
        bases = [state[f"basis{axis}"] for axis in axes]
        rotated = _rotate(gradient, bases)
        state["mean"].lerp_(rotated, 1 - self.MOMENTUM)
        state["square"].lerp_(rotated.square_() if bases else rotated.square(), 1 - self.SQUARES)
        bias = math.sqrt(1 - self.SQUARES**step) / (1 - self.MOMENTUM**step)
        update = state["mean"] / state["square"].sqrt().add_(1e-12).div_(bias)
        update = _rotate(update, [basis.T for basis in bases])
        if step % self.SAMPLE_STEPS == 1:
            for axis in axes:
                rows = gradient.movedim(axis, 0).flatten(1)
                state[f"covariance{axis}"].addmm_(
                    rows, rows.T, beta=self.COVARIANCE**self.SAMPLE_STEPS
                )
        if bases and (step % self.REFRESH_STEPS == 0 or step in (1, 5, 15)):
            self._refresh(state, bases)
        return update

    def _refresh(self, state: dict[str, Any], bases: list[Tensor]) -> None:
        changes = []
        for axis, old in enumerate(bases):
            covariance = state[f"covariance{axis}"].double()
            covariance = covariance / (covariance.trace() + 1e-30)
            covariance.diagonal().add_(1e-9)
            state[f"basis{axis}"] = torch.linalg.eigh(covariance)[1].float().contiguous()
            changes.append(old.T @ state[f"basis{axis}"])
        state["mean"] = _rotate(state["mean"], changes)
        state["square"] = _rotate(state["square"], [change.square() for change in changes])


def _rotate(tensor: Tensor, bases: list[Tensor]) -> Tensor:
    """Multiply each axis by its matrix. Each product moves the first axis to the back."""
    shape = tensor.shape
    for basis in bases:
        tensor = tensor.view(len(basis), -1).T @ basis
    return tensor.view(shape)


def make_optimizer(parameters: Iterable[nn.Parameter], config: Optimizer) -> torch.optim.Optimizer:
    trained = [parameter for parameter in parameters if parameter.requires_grad]
    groups: list[dict[str, Any]] = [
        {"params": [p for p in trained if p.ndim > 1], "weight_decay": config.weight_decay},
        {"params": [p for p in trained if p.ndim <= 1], "weight_decay": 0.0},
    ]
    if config.kind == "soap":
        return Soap(groups, config.learning_rate)
    if config.kind == "lion":
        from lion_pytorch import Lion

        return Lion(groups, config.learning_rate)
    return torch.optim.AdamW(groups, config.learning_rate)


def rate_factor(schedule: Schedule, step: int, progress: float) -> float:
    """Share of the full learning rate, where `progress` runs from 0 to 1."""
    decay = {
        "cosine": (1 + math.cos(math.pi * progress)) / 2,
        "linear": 1 - progress,
        "exponential": 0.01**progress,
    }[schedule.decay]
    return decay * min((step + 1) / (schedule.warmup_steps + 1), 1)
