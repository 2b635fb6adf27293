"""What the loop minimises: a family's link, and a loss against the truth or a teacher."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from edgesr.channels.config import SymbolLink
from edgesr.channels.dice import Dice
from edgesr.channels.picture import DCDM, Damage
from edgesr.channels.reduce import reduce_bicubic
from edgesr.channels.symbol import to_complex, to_real, transmit
from edgesr.networks.casr import CASRNet
from edgesr.networks.cbjscc import CBJSCC
from edgesr.networks.holes import fill_holes
from edgesr.networks.widths import Network
from edgesr.runtime.errors import EdgesrError
from edgesr.training.augment import make_small
from edgesr.training.losses import Perceptual, charbonnier, sobel, squared_error
from edgesr.training.recipe import Recipe


class Batch(NamedTuple):
    truth: Tensor
    target: Tensor
    """The truth laid out like the network's output: for CASR-Net, before the pixel shuffle."""
    inputs: Tensor
    damage: Damage | None
    seed: int
    """For the symbol channel, which a student and its teacher must meet in the same state."""


def through_codec(
    codec: CBJSCC, pictures: Tensor, link: SymbolLink, dice: Dice
) -> tuple[Tensor, Tensor]:
    """The decoded pictures and the symbols that were sent."""
    symbols = codec.encode(pictures)
    return codec.decode(to_real(transmit(to_complex(symbols), link, dice))), symbols


def check_pair(teacher: Network, student: Network) -> None:
    def kind(network: Network) -> str:
        if isinstance(network, CASRNet):
            return f"a x{network.scale} CASR-Net"
        return f"a codec with {network.symbol_channels} channels at stride {network.stride}"

    if kind(teacher) != kind(student):
        raise EdgesrError(
            f"The teacher is {kind(teacher)} and the student {kind(student)}. They must match: "
            "choose another --teacher, or change the student's [network]."
        )


class Objective(nn.Module):
    def __init__(self, network: Network, recipe: Recipe, teacher: Network | None = None) -> None:
        super().__init__()
        self.network, self.recipe = network, recipe
        self.teacher = teacher.requires_grad_(False).eval() if teacher else None
        learns = recipe.picture_link.learnable and teacher is None and isinstance(network, CASRNet)
        self.channel = DCDM(recipe.picture_link).requires_grad_(learns)
        perceives = recipe.loss.perceptual and teacher is None and isinstance(network, CASRNet)
        self.perceptual = Perceptual(recipe.loss.vgg_weights) if perceives else None
        # Crops with almost no error would otherwise get almost all of the gradient.
        self.error_floor = 1e-3 if isinstance(network, CASRNet) else 1e-4

    def prepare(
        self, truth: Tensor, rng: np.random.Generator, dice: Dice, stage_two: bool
    ) -> Batch:
        seed = int(rng.integers(2**62))
        if isinstance(self.network, CBJSCC):
            return Batch(truth, truth, truth, None, seed)
        small = make_small(truth, self.network.scale, self.recipe.data.camera_share, rng)
        with torch.set_grad_enabled(stage_two):
            damage = self.channel.draw(small, dice)
            inputs = damage.apply(small).contiguous(memory_format=torch.channels_last)
        target = F.pixel_unshuffle(truth, self.network.scale)
        return Batch(
            truth, target.contiguous(memory_format=torch.channels_last), inputs, damage, seed
        )

    def forward(self, batch: Batch, stage_two: bool, precision: torch.dtype) -> Tensor:
        def mixed() -> torch.autocast:
            return torch.autocast(batch.truth.device.type, precision, precision != torch.float32)

        with mixed():
            output, features = self._run(self.network, batch)
            if self.teacher is not None:
                with torch.no_grad():
                    taught = self._run(self.teacher, batch)
        if self.teacher is not None:
            return self._distillation(output, features, *taught, batch.target)
        weights = self.recipe.loss
        if weights.pixel == "log-mse":
            loss = self._pooled(squared_error(output, batch.target, weights.chroma))
        else:
            loss = charbonnier(output, batch.target)
        if batch.damage is None or not (weights.edge or weights.perceptual or weights.consistency):
            return loss
        output = F.pixel_shuffle(output, self.network.scale)
        if weights.edge:
            loss = loss + weights.edge * sobel(output, batch.truth)
        if self.perceptual is not None:
            with mixed():
                loss = loss + weights.perceptual * self.perceptual(output, batch.truth)
        if weights.consistency and stage_two:  # eq. 15
            again = batch.damage.apply(reduce_bicubic(output, self.network.scale))
            loss = loss + weights.consistency * F.l1_loss(again, batch.inputs)
        return loss

    def _run(self, network: Network, batch: Batch) -> tuple[Tensor, Tensor]:
        """The output, and the features that distillation matches."""
        if isinstance(network, CASRNet):
            output, features = network.restore(fill_holes(batch.inputs))
        else:
            dice = Dice(batch.seed, batch.inputs.device)
            output, features = through_codec(network, batch.inputs, self.recipe.symbol_link, dice)
        return output.float(), F.normalize(features.float().flatten(1))

    def _distillation(
        self,
        output: Tensor,
        features: Tensor,
        taught: Tensor,
        taught_features: Tensor,
        truth: Tensor,
    ) -> Tensor:
        """Eq. 18, on features of unit length."""
        weights, chroma = self.recipe.distill, self.recipe.loss.chroma
        errors = weights.alpha * squared_error(output, taught, chroma)
        errors = errors + weights.beta * (features - taught_features).square().mean(1)
        if weights.truth:
            errors = errors + weights.truth * squared_error(output, truth, chroma)
        return self._pooled(errors)

    def _pooled(self, errors: Tensor) -> Tensor:
        """One loss from each picture's squared error. The mean of logs tracks mean PSNR."""
        if self.recipe.loss.pixel == "log-mse":
            return (errors + self.error_floor).log().mean()
        return errors.mean()
