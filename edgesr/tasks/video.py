"""Restoration by a network that carries state from frame to frame. Gradients stop at each frame."""

from collections import deque
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from edgesr.channels.camera import make_low_res
from edgesr.channels.config import PRESETS
from edgesr.channels.generator import Generator
from edgesr.channels.reduce import reduce_bicubic
from edgesr.networks.registry import RestorationNetwork
from edgesr.runtime.inference.flow import Motion, find_motion
from edgesr.tasks.losses import squared_error
from edgesr.tasks.objective import Batch, Objective
from edgesr.tasks.recipe import Recipe
from edgesr.tasks.restoration import LUMA_RANGE, RestorationObjective, RestorationTask, damaged
from edgesr.tasks.scenes import Scenes, SteadyLink

PAN_FRAMES, PAN = 5, (1, 3)
"""Validation and export's checks pan over a photo, by this many pixels down and across a frame."""


def _motion(last: Motion | None, picture: Tensor, lost: Tensor) -> Motion:
    bgr = (picture.detach().flip(0) * 255).round().byte().permute(1, 2, 0).contiguous()
    return find_motion(last, bgr.cpu().numpy(), lost[0].byte().cpu().numpy())


class VideoObjective(RestorationObjective):
    def __init__(
        self, network: RestorationNetwork, recipe: Recipe, teacher: RestorationNetwork | None = None
    ) -> None:
        super().__init__(network, recipe, teacher)
        self.scenes = Scenes(recipe.data.batch, recipe.data.crop, network.scale)
        self.channel.scenes = self.scenes  # where the checkpoint finds it
        self._states: deque[Tensor] = deque(maxlen=max(recipe.data.workers, 1))

    def prepare(
        self, pictures: Tensor, rng: np.random.Generator, generator: Generator, stage_two: bool
    ) -> Batch:
        scenes, scale = self.scenes, self.network.scale
        self.draw_graphics(pictures, rng)
        frames, began = scenes.advance(pictures, rng)
        # A scene's first draw also settles the kind of camera that films it.
        cameras = (np.random.default_rng(int(draw * 2**24)) for draw in scenes.link[:, -1].tolist())
        share = self.recipe.data.camera_share
        low_res = torch.cat([make_low_res(x[None], scale, share, next(cameras)) for x in frames])
        batch = self.sent(frames, low_res, SteadyLink(generator, scenes.link), stage_two)
        stored = scenes.guides.cpu().numpy().reshape(-1, 2, *low_res.shape[2:])
        before: list[Motion | None] = [Motion(x, mask, np.empty(0), None) for x, mask in stored]
        for index in began:  # the rest are cuts, which the flow has to notice
            before[index] = None if rng.random() < 0.5 else before[index]
        motions = list(map(_motion, before, batch.inputs, batch.channel.lost))
        flow = torch.from_numpy(np.stack([motion.flow for motion in motions]))
        scenes.guides.copy_(torch.from_numpy(np.array([each[:2] for each in motions])).flatten(1))
        return batch._replace(flow=flow.to(frames.device))

    def with_state(self, batch: Batch) -> Batch:
        """Workers take turns, each with scenes of its own, so their states take turns too."""
        self._states.append(self.scenes.state.clone())
        return batch._replace(state=self._states[0])

    def outputs(self, network: RestorationNetwork, batch: Batch) -> tuple[Tensor, Tensor | None]:
        if network is self.teacher or batch.flow is None:
            return super().outputs(network, batch)
        past = () if batch.state is None else (batch.flow, batch.state)
        output, embedding, state = network.step(batch.inputs, batch.channel.lost, *past)
        self.scenes.state.copy_(state.detach().nan_to_num())
        return output, embedding


class VideoTask(RestorationTask):
    def objective(self, recipe: Recipe, teacher: RestorationNetwork | None = None) -> Objective:
        return VideoObjective(self.network, recipe, teacher)

    def validation_errors(self, target: Tensor, seed: int, recipe: Recipe) -> dict[str, Tensor]:
        """Of luma at each preset, at the end of a short pan."""
        return {
            preset: squared_error(self.network(*self._pan(target, preset, seed))[0], target, 0)
            * LUMA_RANGE**2
            for preset in PRESETS
        }

    def check_inputs(self, targets: list[Tensor]) -> Iterator[dict[str, Tensor]]:
        names = [port.name for port in self.graphs()["model"].inputs]
        for seed, (target, preset) in enumerate(self.conditions(targets)):
            inputs = dict(zip(names, self._pan(target, preset, seed), strict=True))
            yield inputs if seed % 3 != 1 else {name: inputs[name] for name in names[:2]}

    @torch.no_grad()
    def _pan(self, target: Tensor, preset: str, seed: int) -> tuple[Tensor, ...]:
        """The network's inputs for a frame that shows `target`, after the frames before it."""
        generator, before = Generator(seed, target.device), None
        state, (height, width) = None, target.shape[2:]
        for back in reversed(range(PAN_FRAMES)):
            down, across = (back * step for step in PAN)
            frame = F.pad(target, [across, 0, down, 0], "replicate")[:, :, :height, :width]
            low_res = reduce_bicubic(frame, self.network.scale).clamp(0, 1)
            picture, lost = damaged(low_res, preset, generator)
            before = _motion(before, picture[0], lost[0])
            flow = torch.from_numpy(before.flow)[None].to(frame)
            if back:
                state = self.network(picture, lost, flow, state)[1]
        assert state is not None
        return picture, lost, flow, state
