"""Random tensors from an explicit generator, on that generator's device."""

import numpy as np
import torch
from torch import Tensor


class Generator:
    def __init__(self, seed: int, device: torch.device | str = "cpu") -> None:
        self.device = torch.device(device)
        self.state = torch.Generator(device).manual_seed(seed)

    def normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self.state, device=self.device)

    def uniform(self, *shape: int) -> Tensor:
        return torch.rand(shape, generator=self.state, device=self.device)

    def per_sample(self, batch: int, bounds: tuple[float, float] = (0.0, 1.0)) -> Tensor:
        """One value a picture, as [batch, 1, 1, 1]."""
        low, high = bounds
        # Equal ends may be infinite.
        return low + (high - low if high > low else 0.0) * self._unit_per_sample(batch)

    def _unit_per_sample(self, batch: int) -> Tensor:
        return self.uniform(batch, 1, 1, 1)


def chosen(batch: int, share: float, rng: np.random.Generator) -> list[int]:
    """The indices of a random `share` of a batch."""
    return np.flatnonzero(rng.random(batch) < share).tolist()
