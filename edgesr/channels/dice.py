"""Random tensors from an explicit generator, on that generator's device."""

import torch
from torch import Tensor


class Dice:
    def __init__(self, seed: int, device: torch.device | str = "cpu") -> None:
        self.device = torch.device(device)
        self.generator = torch.Generator(device).manual_seed(seed)

    def normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self.generator, device=self.device)

    def uniform(self, *shape: int) -> Tensor:
        return torch.rand(shape, generator=self.generator, device=self.device)

    def each(self, batch: int, span: tuple[float, float] = (0.0, 1.0)) -> Tensor:
        """One value a picture, as [batch, 1, 1, 1]."""
        low, high = span
        # Equal ends may be infinite.
        return low + (high - low if high > low else 0.0) * self.uniform(batch, 1, 1, 1)
