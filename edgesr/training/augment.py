"""Making a few photos stand for all that users feed a model. Pictures are [batch, 3, H, W]."""

import numpy as np
import torch
from torch import Tensor

from edgesr.channels.generator import Generator, chosen
from edgesr.tasks.recipe import Data


def augment(crops: Tensor, data: Data, rng: np.random.Generator, generator: Generator) -> Tensor:
    """uint8 crops to float pictures in 0..1."""
    batch, _, side, _ = crops.shape
    third = batch // 3
    # Crops come in random order, so a fixed part of the batch is a random choice.
    crops = torch.cat([crops[:third], crops[third:].flip(2)])
    crops = crops.transpose(2, 3) if rng.random() < 0.5 else crops
    crops = crops.flip([axis for axis in (2, 3) if rng.random() < 0.5])
    pictures = crops.contiguous().float().div_(255)
    if picks := chosen(batch, data.recolour_share, rng):
        some = pictures[picks][:, rng.permutation(3).tolist()]
        grey = some.mean(1, keepdim=True)
        some = torch.lerp(grey, some, generator.per_sample(len(picks), (0.0, 1.2)))
        contrast, shift = (
            generator.per_sample(len(picks), (0.7, 1.3)),
            generator.per_sample(len(picks), (-0.1, 0.15)),
        )
        pictures[picks] = some.sub_(0.4).mul_(contrast).add_(0.4 + shift).clamp_(0, 1)
    for index in chosen(batch, data.dark_share, rng):
        if rng.random() < 0.5:
            pictures[index].sub_(rng.uniform(0, 0.5)).mul_(rng.uniform(0.05, 1.5)).clamp_(0, 1)
        else:
            bar = int(rng.integers(4, side // 2))
            pictures[index].narrow(
                int(rng.integers(1, 3)), (side - bar) * int(rng.integers(2)), bar
            ).zero_()
    return pictures
