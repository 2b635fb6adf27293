"""Restoration from the user's own inputs, in place of simulated damage.

A pair travels as one picture of 7 channels, so that it is cropped and mirrored as one: the target,
then the input and its mask with each pixel repeated to the target's size.
"""

import numpy as np
import torch
from torch import Tensor

from edgesr.channels.generator import Generator
from edgesr.channels.picture import Damage
from edgesr.networks.registry import RestorationNetwork
from edgesr.tasks.objective import Batch
from edgesr.tasks.recipe import Recipe
from edgesr.tasks.restoration import RestorationObjective


def split_pairs(pairs: Tensor, scale: int) -> tuple[Tensor, Tensor, Tensor]:
    """The targets, the inputs and their masks."""
    low_res = pairs[:, 3:, ::scale, ::scale]
    return pairs[:, :3], low_res[:, :3], low_res[:, 3:]


class PairObjective(RestorationObjective):
    def __init__(
        self, network: RestorationNetwork, recipe: Recipe, teacher: RestorationNetwork | None = None
    ) -> None:
        # The link that made the inputs is unknown, so nothing may pass a picture through it again.
        changes = {
            "data": {"recolour_share": 0.0, "dark_share": 0.0},
            "loss": {"consistency": 0.0},
            "picture_link": {"learnable": False},
        }
        tables = {key: getattr(recipe, key).model_copy(update=new) for key, new in changes.items()}
        super().__init__(network, recipe.model_copy(update=tables), teacher)

    def prepare(
        self, pictures: Tensor, rng: np.random.Generator, generator: Generator, stage_two: bool
    ) -> Batch:
        pictures, inputs, lost = split_pairs(pictures, self.network.scale)
        inputs = inputs.contiguous(memory_format=torch.channels_last)
        return Batch(pictures, inputs, Damage(torch.empty(0), torch.empty(0), 1 - lost))
