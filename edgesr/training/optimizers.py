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
        self._stacks: dict[tuple[int, ...], dict[str, Tensor]] = {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self._stacks.clear()

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        """Weights of one shape are stacked and updated together, since a GPU waits on launches."""
        for group in self.param_groups:
            due: list[dict[str, Tensor]] = []
            alike: dict[tuple[Any, ...], list[Tensor]] = {}
            for weight in group["params"]:
                if weight.grad is not None:
                    age = int(self.state[weight].get("step", 0))
                    alike.setdefault((*weight.shape, age), []).append(weight)
            for weights in alike.values():
                gradients = _with_taps(torch.stack([weight.grad for weight in weights]))  # type: ignore[misc]
                state = self._state(gradients, tuple(weights))
                updates, step = self._update(gradients, state), int(state["step"][0])
                if "basis0" in state and (step % self.REFRESH_STEPS == 0 or step in (1, 5, 15)):
                    due.append(state)
                if group["weight_decay"]:
                    torch._foreach_mul_(weights, 1 - group["lr"] * group["weight_decay"])
                parts = updates.reshape(-1, *weights[0].shape).unbind()
                torch._foreach_add_(weights, parts, alpha=-group["lr"])
            if due:
                _refresh(due)

    def _state(self, gradients: Tensor, weights: tuple[Tensor, ...]) -> dict[str, Tensor]:
        """Stacked. Each weight's own state, which checkpoints store, is a view of this."""
        key = tuple(map(id, weights))
        if key not in self._stacks:
            first = gradients[0]
            fresh = {"step": torch.tensor(0.0), "mean": 0 * first, "square": 0 * first}
            for axis, length in enumerate(first.shape if first.ndim > 1 else ()):
                fresh[f"basis{axis}"] = torch.eye(length, device=first.device)
                fresh[f"covariance{axis}"] = 0 * fresh[f"basis{axis}"]
            states = [self.state[weight] or fresh for weight in weights]
            stack = {name: torch.stack([state[name] for state in states]) for name in fresh}
            for index, weight in enumerate(weights):
                self.state[weight] = {name: tensor[index] for name, tensor in stack.items()}
            self._stacks = {k: v for k, v in self._stacks.items() if set(k).isdisjoint(key)}
            self._stacks[key] = stack
        return self._stacks[key]

    def _update(self, gradients: Tensor, state: dict[str, Tensor]) -> Tensor:
        axes = range(gradients.ndim - 1 if gradients.ndim > 2 else 0)
        step = int(state["step"].add_(1)[0])
        bases = [state[f"basis{axis}"] for axis in axes]
        rotated = _rotate(gradients, bases)
        state["mean"].lerp_(rotated, 1 - self.MOMENTUM)
        state["square"].lerp_(rotated.square(), 1 - self.SQUARES)
        bias = math.sqrt(1 - self.SQUARES**step) / (1 - self.MOMENTUM**step)
        update = state["mean"] / state["square"].sqrt().add_(1e-12).div_(bias)
        update = _rotate(update, [basis.mT for basis in bases])
        if step % self.SAMPLE_STEPS == 1:
            for axis in axes:
                rows = gradients.movedim(axis + 1, 1).flatten(2)
                state[f"covariance{axis}"].baddbmm_(
                    rows, rows.mT, beta=self.COVARIANCE**self.SAMPLE_STEPS
                )
        return update


def _refresh(states: list[dict[str, Tensor]]) -> None:
    """New bases. They are found on the host, where small matrices need no wait for each."""
    covariances = [x for state in states for name, x in state.items() if "covariance" in name]
    sizes, flat = [x.numel() for x in covariances], torch.cat([x.flatten() for x in covariances])
    solved = [
        _eigenvectors(part.view_as(x)).flatten()
        for part, x in zip(flat.cpu().split(sizes), covariances, strict=True)
    ]
    parts = iter(torch.cat(solved).to(flat.device).split(sizes))
    for state in states:
        changes = []
        for basis in (x for name, x in state.items() if "basis" in name):
            new = next(parts).view_as(basis)
            changes.append(basis.mT @ new)
            basis.copy_(new)
        state["mean"].copy_(_rotate(state["mean"], changes))
        state["square"].copy_(_rotate(state["square"], [change.square() for change in changes]))


def _eigenvectors(covariances: Tensor) -> Tensor:
    covariances = covariances.double()
    diagonal = covariances.diagonal(dim1=1, dim2=2)
    covariances /= diagonal.sum(1)[:, None, None] + 1e-30
    diagonal += 1e-9
    return torch.linalg.eigh(covariances)[1].float()


def _with_taps(stack: Tensor) -> Tensor:
    """Kernels as [n, outputs, inputs, taps], or without the taps if there is only one."""
    return (stack.flatten(3).squeeze(3) if stack.ndim == 5 else stack).contiguous()


def _rotate(stack: Tensor, bases: list[Tensor]) -> Tensor:
    """Multiply each axis but the first by its matrix. Each product moves one axis to the back."""
    shape = stack.shape
    for basis in bases:
        stack = stack.view(*basis.shape[:2], -1).mT @ basis
    return stack.view(shape)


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
