"""Restoration: from a damaged low-resolution picture to a clean, larger one."""

from collections.abc import Callable, Iterator
from itertools import cycle
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from edgesr.channels.camera import make_low_res
from edgesr.channels.config import PRESETS
from edgesr.channels.generator import Generator, chosen
from edgesr.channels.h264 import through_h264
from edgesr.channels.picture import DCDM
from edgesr.channels.reduce import reduce_bicubic
from edgesr.networks.registry import FLOW, LOST, NETWORKS, RestorationNetwork
from edgesr.tasks.base import GraphSpec, Task, dynamic_port
from edgesr.tasks.graphics import draw_graphics
from edgesr.tasks.losses import Perceptual, sobel, squared_error
from edgesr.tasks.objective import Batch, Objective
from edgesr.tasks.recipe import Recipe

LUMA_RANGE = 219 / 255


class RestorationObjective(Objective):
    error_floor = 1e-3
    channel: DCDM
    network: RestorationNetwork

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
        return self.sent(pictures, self._low_res(pictures, rng), generator, stage_two)

    def sent(
        self, pictures: Tensor, low_res: Tensor, generator: Generator, stage_two: bool
    ) -> Batch:
        """The batch, once `low_res` has passed the link."""
        with torch.set_grad_enabled(stage_two):
            damage = self.channel.draw(low_res, generator)
            inputs = damage.apply(low_res).contiguous(memory_format=torch.channels_last)
        return Batch(pictures, inputs, damage)

    def target(self, batch: Batch) -> Tensor:
        target = F.pixel_unshuffle(batch.pictures, self.network.shuffle)
        return target.contiguous(memory_format=torch.channels_last)

    def draw_graphics(self, pictures: Tensor, rng: np.random.Generator) -> list[int]:
        """Draw over some of the pictures, in place, and tell which."""
        share = self.recipe.data.graphics_share
        drawn = chosen(len(pictures), share, rng) if share else []
        for index in drawn:
            pictures[index] = _with_graphics(pictures[index], self.network.scale, rng)
        return drawn

    def _low_res(self, pictures: Tensor, rng: np.random.Generator) -> Tensor:
        """What the sender makes of the pictures."""
        data, link, scale = self.recipe.data, self.recipe.picture_link, self.network.scale
        drawn = self.draw_graphics(pictures, rng)
        low_res = make_low_res(pictures, scale, data.camera_share, rng)
        for index in drawn:
            if rng.random() < 0.6:  # as sharp as a screen gives it
                low_res[index] = F.avg_pool2d(pictures[index], scale)
        if link.h264_share and (coded := chosen(len(pictures), link.h264_share, rng)):
            low_res[coded] = through_h264(pictures[coded], scale, link, rng)
        return low_res

    def outputs(self, network: RestorationNetwork, batch: Batch) -> tuple[Tensor, Tensor | None]:
        if self.network.trained_on_link and not network.trained_on_link:
            clean = reduce_bicubic(batch.pictures, network.scale).clamp(0, 1)
            output, embedding = network.subpixels(clean)  # damage would only confuse this teacher
        else:
            output, embedding = network.subpixels(batch.inputs, batch.channel.lost)
        if network.shuffle != self.network.shuffle:  # a teacher of another layout
            picture = F.pixel_shuffle(output, network.shuffle)
            output = F.pixel_unshuffle(picture, self.network.shuffle)
        return output, embedding

    def extra_loss(
        self, output: Tensor, batch: Batch, stage_two: bool, mixed: torch.autocast
    ) -> Tensor | float:
        weights, scale = self.recipe.loss, self.network.scale
        if not (weights.edge or weights.perceptual or weights.consistency):
            return 0.0
        output, terms = F.pixel_shuffle(output, self.network.shuffle), []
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
    unused_keys = ("symbol_link",)

    @staticmethod
    def recipe_problem(recipe: Recipe) -> str | None:
        step = getattr(recipe.network, "scale", 1) * getattr(recipe.network, "input_stride", 1)
        if recipe.data.crop % step:
            return f"data.crop must be a multiple of {step} for this network"
        kind = NETWORKS[recipe.network.family]
        if recipe.picture_link.h264_share and FLOW in getattr(kind, "extra_inputs", ()):
            return "picture_link.h264_share is for networks without state"
        if recipe.data.workers and recipe.picture_link.learnable:
            return "data.workers is for a channel that does not learn"
        # torch's compiler fails on the gradient of edge padding, which a learning channel needs.
        if recipe.schedule.compile and recipe.picture_link.learnable:
            return "schedule.compile is for a channel that does not learn"
        return None

    def describe(self) -> str:
        return f"a x{self.network.scale} picture model"

    def objective(self, recipe: Recipe, teacher: RestorationNetwork | None = None) -> Objective:
        return RestorationObjective(self.network, recipe, teacher)

    def validation_errors(self, target: Tensor, seed: int, recipe: Recipe) -> dict[str, Tensor]:
        """Of luma at each preset, or for an H.264 link on clean and coded frames.

        A recipe that trains on camera frames or graphics is judged on those too.
        """
        generator, scale, link = (
            Generator(seed, target.device),
            self.network.scale,
            recipe.picture_link,
        )
        low_res = reduce_bicubic(target, scale).clamp(0, 1)
        inputs: dict[str, tuple[Tensor, ...]] = {"clean": (low_res,)}
        if link.h264_share:
            inputs["h264"] = (through_h264(target, scale, link, np.random.default_rng(seed)),)
        else:
            inputs = {name: damaged(low_res, name, generator) for name in PRESETS}
        if recipe.data.camera_share:
            inputs["camera"] = (make_low_res(target, scale, 1, np.random.default_rng(seed)),)
        targets = dict.fromkeys(inputs, target)
        if recipe.data.graphics_share:
            drawn = _with_graphics(target[0], scale, np.random.default_rng(seed))[None].to(target)
            inputs["graphics"], targets["graphics"] = (F.avg_pool2d(drawn, scale),), drawn
        errors = {
            name: squared_error(self.network.restored(*each), targets[name], 0) * LUMA_RANGE**2
            for name, each in inputs.items()
        }
        if "graphics" in errors:  # Some come out almost exact, and would swamp the mean.
            errors["graphics"].clamp_(min=1e-4)
        return errors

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

    def conditions(self, targets: list[Tensor]) -> Iterator[tuple[Tensor, str]]:
        return zip(targets, cycle(("moderate", "clean", "severe", "mild")))

    def check_inputs(self, targets: list[Tensor]) -> Iterator[dict[str, Tensor]]:
        for seed, (target, preset) in enumerate(self.conditions(targets)):
            low_res = reduce_bicubic(target, self.network.scale)
            picture, lost = damaged(low_res, preset, Generator(seed))
            mask = {LOST.name: lost} if LOST in self.network.extra_inputs else {}
            yield {"picture": picture, **mask}


def damaged(pictures: Tensor, preset: str, generator: Generator) -> tuple[Tensor, Tensor]:
    """The pictures after a preset link, and their mask."""
    damage = DCDM(PRESETS[preset]).to(pictures.device).draw(pictures, generator)
    return damage.apply(pictures), damage.lost


def _with_graphics(picture: Tensor, scale: int, rng: np.random.Generator) -> Tensor:
    photo = (picture * 255).round().byte().permute(1, 2, 0).contiguous().cpu().numpy()
    return torch.from_numpy(draw_graphics(photo, scale, rng)).permute(2, 0, 1) / 255
