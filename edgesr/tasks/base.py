"""What every task offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from edgesr.networks.registry import Network
from edgesr.runtime.bundle import Port
from edgesr.runtime.common.errors import EdgesrError
from edgesr.runtime.common.sizes import DEFAULT_SIZE, Size
from edgesr.tasks.objective import Objective
from edgesr.tasks.recipe import Recipe


class GraphSpec(NamedTuple):
    """One graph to export. The module takes and gives its tensors in the ports' order."""

    module: nn.Module
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]


def dynamic_port(name: str, channels: int, scale: float = 1, is_picture: bool = False) -> Port:
    return Port(name, (1, channels, f"{name}_height", f"{name}_width"), is_picture, scale)


class Task[N: Network](ABC):
    """The task of one network."""

    default_size: ClassVar[Size] = DEFAULT_SIZE
    unused_keys: ClassVar[tuple[str, ...]]
    """Tables and keys of a recipe that would do nothing for this task."""

    def __init__(self, network: N) -> None:
        self.network = network

    @staticmethod
    @abstractmethod
    def recipe_problem(recipe: Recipe) -> str | None:
        """What is wrong with a recipe for this task, if anything."""

    @abstractmethod
    def describe(self) -> str:
        """All that a teacher and its student must share, in words."""

    def check_teacher(self, teacher: "Task") -> None:
        if teacher.describe() != self.describe():
            raise EdgesrError(
                f"The teacher is {teacher.describe()} and the student {self.describe()}. They must "
                "match: choose another --teacher, or change the student's [network]."
            )

    @abstractmethod
    def objective(self, recipe: Recipe, teacher: N | None = None) -> Objective:
        """The training examples and the loss."""

    @abstractmethod
    def validation_errors(self, target: Tensor, seed: int, recipe: Recipe) -> dict[str, Tensor]:
        """The mean squared error on one picture under each condition, the same for each seed."""

    @torch.no_grad()
    def validate(self, photos: list[Tensor], recipe: Recipe) -> dict[str, float]:
        """Mean PSNR in dB under each condition, on uint8 [3, H, W] photos."""
        errors = [self.validation_errors(x[None] / 255, n, recipe) for n, x in enumerate(photos)]
        return {
            name: float(-10 * (torch.cat([each[name] for each in errors]) + 1e-10).log10().mean())
            for name in errors[0]
        }

    @abstractmethod
    def trained_parts(self, picture: Tensor) -> list[tuple[Tensor, Callable[[Tensor], Any]]]:
        """Each part that is pruned apart from the others: an input, and the function to trace."""

    @abstractmethod
    def graphs(self) -> dict[str, GraphSpec]:
        """The graphs of its bundle, in the order that a picture passes through them."""

    def manifest_fields(self) -> dict[str, Any]:
        """Fields of the bundle that only this task has."""
        return {}

    @abstractmethod
    def check_inputs(self, targets: list[Tensor]) -> Iterator[dict[str, Tensor]]:
        """For each photo, the first graph's inputs when export checks it."""

    def channel(self, output: Tensor, condition: int = 0) -> Tensor:
        """What happens between one graph and the next when export checks them.

        `condition` counts through four states of the link, as `check_inputs` does.
        """
        return output
