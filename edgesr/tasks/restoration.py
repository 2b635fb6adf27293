"""Restoration: from a damaged low-resolution picture to a clean, larger one."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from edgesr.channels.camera import make_low_res
from edgesr.channels.config import PRESETS
from edgesr.channels.generator import Generator
from edgesr.channels.picture import DCDM
from edgesr.channels.reduce import reduce_bicubic
from edgesr.networks.registry import LOST, RestorationNetwork
from edgesr.tasks.base import GraphSpec, Task, dynamic_port
from edgesr.tasks.losses import Perceptual, sobel, squared_error
from edgesr.tasks.objective import Batch, Objective
from edgesr.tasks.recipe import Data, Recipe

LUMA_RANGE = 219 / 255


class RestorationObjective(Objective):
    error_floor = 1e-3
    channel: DCDM

    def __init__(
        self, network: RestorationNetwork, recipe: Recipe, teacher: RestorationNetwork | None = None
    ) -> None:
        super().__init__(network, recipe, teacher)
        learns = recipe.picture_link.learnable and teacher is None
        self.channel = DCDM(recipe.picture_link).requires_grad_(learns)
        perceives = recipe.loss.perceptual and teacher is None
        self.perceptual = Perceptual(recipe.loss.vgg_weights) if perceives else None

    def prepare(
        self, pictures: Tensor, rng: np.random.Generator, generator: Generator, stage_two: bool
    ) -> Batch:
        rng.integers(2**62)  # Stored checkpoints resume on the same batches only with this draw.
        low_res = make_low_res(pictures, self.network.scale, self.recipe.data.camera_share, rng)
        with torch.set_grad_enabled(stage_two):
            damage = self.channel.draw(low_res, generator)
            inputs = damage.apply(low_res).contiguous(memory_format=torch.channels_last)
        target = F.pixel_unshuffle(pictures, self.network.scale)
        return Batch(pictures, target.contiguous(memory_format=torch.channels_last), inputs, damage)

    def outputs(self, network: RestorationNetwork, batch: Batch) -> tuple[Tensor, Tensor | None]:
        return network.subpixels(batch.inputs, batch.channel.lost)

    def extra_loss(
        self, output: Tensor, batch: Batch, stage_two: bool, mixed: torch.autocast
    ) -> Tensor | float:
        weights, scale = self.recipe.loss, self.network.scale
        if not (weights.edge or weights.perceptual or weights.consistency):
            return 0.0
        output, terms = F.pixel_shuffle(output, scale), []
        if weights.edge:
            terms.append(weights.edge * sobel(output, batch.pictures))
        if self.perceptual is not None:
            with mixed:
                terms.append(weights.perceptual * self.perceptual(output, batch.pictures))
        if weights.consistency and stage_two:  # eq. 15
            again = batch.channel.apply(reduce_bicubic(output, scale))
            terms.append(weights.consistency * F.l1_loss(again, batch.inputs))
        return sum(terms)


class RestorationTask(Task[RestorationNetwork]):
    @staticmethod
    def recipe_problem(recipe: Recipe) -> str | None:
        if recipe.data.crop % (scale := getattr(recipe.network, "scale", 1)):
            return f"data.crop must be a multiple of {scale} for this network"
        # torch's compiler fails on the gradient of edge padding, which a learning channel needs.
        if recipe.schedule.compile and recipe.picture_link.learnable:
            return "schedule.compile is for a channel that does not learn"
        return None

    def describe(self) -> str:
        return f"a x{self.network.scale} picture model"

    def objective(self, recipe: Recipe, teacher: RestorationNetwork | None = None) -> Objective:
        return RestorationObjective(self.network, recipe, teacher)

    def validation_errors(self, target: Tensor, seed: int, data: Data) -> dict[str, Tensor]:
        """Of luma at each preset. A recipe that trains on camera frames is judged on those too."""
        generator, scale = Generator(seed, target.device), self.network.scale
        low_res = reduce_bicubic(target, scale).clamp(0, 1)
        inputs: dict[str, tuple[Tensor, ...]] = {
            n: _damaged(low_res, n, generator) for n in PRESETS
        }
        if data.camera_share:
            inputs["camera"] = (make_low_res(target, scale, 1, np.random.default_rng(seed)),)
        return {
            name: squared_error(self.network.restored(*each), target, chroma=0) * LUMA_RANGE**2
            for name, each in inputs.items()
        }

    def trained_parts(self, picture: Tensor) -> list[tuple[Tensor, Callable[[Tensor], Any]]]:
        return [(picture, lambda x: [out for out in self.network.subpixels(x) if out is not None])]

    def graphs(self) -> dict[str, GraphSpec]:
        network, extra = self.network, self.network.extra_inputs
        state = [
            dynamic_port(port.state_from, int(port.shape[1] or 0), port.scale)
            for port in extra
            if port.state_from
        ]
        inputs = dynamic_port("picture", 3, is_picture=True), *extra
        outputs = dynamic_port("restored", 3, network.scale, is_picture=True), *state
        return {"model": GraphSpec(network, inputs, outputs)}

    def check_inputs(self, targets: list[Tensor]) -> Iterator[dict[str, Tensor]]:
        for target, preset in zip(targets, ("moderate", "clean"), strict=True):
            low_res = reduce_bicubic(target, self.network.scale)
            picture, lost = _damaged(low_res, preset, Generator(0))
            mask = {LOST.name: lost} if LOST in self.network.extra_inputs else {}
            yield {"picture": picture, **mask}


def _damaged(pictures: Tensor, preset: str, generator: Generator) -> tuple[Tensor, Tensor]:
    """The pictures after a preset link, and their mask."""
    damage = DCDM(PRESETS[preset]).to(pictures.device).draw(pictures, generator)
    return damage.apply(pictures), damage.lost
