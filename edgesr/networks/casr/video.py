"""A CASR-Net for video: it aligns its last output with the new frame, and keeps what still fits.

The state is that output's luma, [batch, 1, scale * H, scale * W].
"""

from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from edgesr.networks.casr.config import CASRConfig
from edgesr.networks.casr.holes import Filled, ceiling
from edgesr.networks.casr.network import CASRNet
from edgesr.networks.layers import conv, damped, pixel_shuffle
from edgesr.networks.registry import FLOW, LOST, register
from edgesr.runtime.bundle import Port

LUMA = torch.tensor([0.299, 0.587, 0.114])


class VideoConfig(CASRConfig):
    family: Literal["casr-video"] = "casr-video"  # type: ignore[assignment]
    views: Literal[1] = 1
    input_stride: Literal[1] = 1


class Indices(nn.Module):
    """Where each subpixel was, to the nearest one, in the flattened state. FP16 could not hold it.

    Gives [batch, scale^2, H, W] indices, and what rounding left over across and down.
    """

    def forward(self, flow: Tensor, scale: int) -> tuple[Tensor, Tensor, Tensor]:
        rows, columns, taps = (
            torch.arange(n, device=flow.device).float() for n in (*flow.shape[2:], scale)
        )
        x = torch.minimum(F.relu(flow[:, :1] + columns), columns[-1]) * scale
        y = torch.minimum(F.relu(flow[:, 1:2] + rows[:, None]), rows[-1]) * scale
        left, top, pitch = (x + 0.5).floor(), (y + 0.5).floor(), (columns[-1] + 1) * scale
        offsets = (taps[:, None] * pitch + taps).reshape(-1, 1, 1)
        return (top * pitch + left).long() + offsets.long(), x - left, y - top


class Warp(nn.Module):
    """Moves the state along the flow, and unshuffles it. TensorRT 8.2 has no GridSample.

    It takes the nearest subpixels and corrects them by their slopes. That is as exact as bilinear
    interpolation, for half of the memory traffic.
    """

    def __init__(self, scale: int) -> None:
        super().__init__()
        self.scale, self.indices = scale, Indices()
        self.across, self.down = (nn.Conv2d(scale**2, scale**2, 1, bias=False) for _ in range(2))
        (slope,), same = torch.gradient(torch.eye(scale), dim=0), torch.eye(scale)
        self.across.weight.data.copy_(torch.kron(same, slope)[:, :, None, None])
        self.down.weight.data.copy_(torch.kron(slope, same)[:, :, None, None])

    def forward(self, state: Tensor, flow: Tensor) -> Tensor:
        index, right, below = self.indices(flow, self.scale)
        nearest = state.flatten(1).gather(1, index.flatten(1)).reshape(index.shape)
        return nearest + right * self.across(nearest) + below * self.down(nearest)


@register
class CASRVideo(CASRNet):
    """Without a flow it restores a frame on its own. Untrained, its new layers change little."""

    config_type = VideoConfig
    fp32_scopes = (*CASRNet.fp32_scopes, "indices")
    extra_inputs: tuple[Port, ...] = (LOST, FLOW)
    to_luma: Tensor
    to_grey: Tensor

    def __init__(self, config: VideoConfig) -> None:
        super().__init__(config)
        planes, width = self.scale**2, config.stages[0].width
        state = Port(
            "previous", (1, 1, "state_height", "state_width"), False, self.scale, "current"
        )
        self.extra_inputs += (state,)
        self.warp = Warp(self.scale)
        to_luma = torch.kron(LUMA, torch.eye(planes))[:, :, None, None]
        self.register_buffer("to_luma", to_luma, persistent=False)
        self.register_buffer("to_grey", LUMA.view(1, 3, 1, 1).clone(), persistent=False)
        self.recall = damped(conv(planes, width), gain=0.01)
        self.gates = damped(conv(config.tail_width or width, 2), bias=-3.0)
        # It starts by passing detail on, and learns to undo the warp's errors.
        self.mix = nn.Conv2d(planes, planes, 1, bias=False)
        self.mix.weight.data.copy_((torch.eye(planes) - 1 / planes)[:, :, None, None])

    def forward(  # type: ignore[override]
        self,
        picture: Tensor,
        lost: Tensor | None = None,
        flow: Tensor | None = None,
        previous: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        holes = self._filled(picture, lost)
        subpixels, _, state = self._step(holes, flow, previous)
        # Backends clip at zero. Doing so here too would cost a Nano a millisecond.
        return pixel_shuffle(torch.minimum(subpixels, ceiling(holes.picture)), self.scale), state

    def subpixels(self, picture: Tensor, lost: Tensor | None = None) -> tuple[Tensor, Tensor]:
        return self.step(picture, lost)[:2]

    def step(
        self, picture: Tensor, lost: Tensor | None, *past: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        return self._step(self._filled(picture, lost), *past)

    def _step(
        self, holes: Filled, flow: Tensor | None = None, previous: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        if flow is None or previous is None:
            flow = torch.zeros_like(holes.picture)
            previous = flow[:, :1].repeat(1, 1, self.scale, self.scale)
        aligned, seen = self.warp(previous, flow), flow[:, 2:]
        grey = F.conv2d(holes.picture, self.to_grey)
        features, embedding = self._features(holes, self.recall((aligned - grey) * (4 * seen)))
        subpixels = self._subpixels(holes, features)
        luma = F.conv2d(subpixels, self.to_luma)
        change = aligned - luma
        detail, mean = (self.gates(features).sigmoid() * seen).split(1, 1)
        update = detail * self.mix(change) + mean * change.mean(1, keepdim=True)
        colours = subpixels.reshape(-1, 3, *update.shape[1:]) + update[:, None]
        return (
            colours.flatten(1, 2),
            embedding,
            pixel_shuffle((luma + update).clamp(0, 1), self.scale),
        )

    def fixed_layers(self) -> list[nn.Module]:
        return [*super().fixed_layers(), self.gates, self.mix, self.warp.across, self.warp.down]
