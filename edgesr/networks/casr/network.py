"""CASR-Net: restores and upscales a picture that the link damaged (paper, section 2.3)."""

from functools import partial
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from edgesr.networks.casr.adapting import adapted
from edgesr.networks.casr.blocks import CSFE, DSCA, ModulatedBlock, PlainBlock, modulations
from edgesr.networks.casr.config import CASRConfig
from edgesr.networks.casr.holes import Filled, KernelFill, ceiling, fill_holes
from edgesr.networks.config import NetworkConfig
from edgesr.networks.layers import (
    Trunk,
    conv,
    damped,
    pad_to_multiple,
    pixel_shuffle,
    shrink,
)
from edgesr.networks.registry import LOST, Network, RestorationNetwork, register
from edgesr.runtime.bundle import Port

MIRRORS = [[2, 3], [2], [3]]
"""The axes that each view after the first reverses."""


def _interpolator(scale: int, stride: int) -> nn.Conv2d:
    """A layer that starts as quadratic interpolation, once its output is shuffled.

    It takes a picture with a border of 1. At a stride, it leaves the colours apart to cost less.
    """
    at = (torch.arange(scale) + 0.5) / scale - 0.5
    taps = torch.stack([at * (at - 1) / 2, 1 - at * at, at * (at + 1) / 2], 1)
    taps = torch.cat([F.pad(taps, [shift, stride - 1 - shift]) for shift in range(stride)])
    colours = torch.eye(3) if stride == 1 else torch.ones(3, 1)
    kernels = torch.einsum("oc,iy,jx->oijcyx", colours, taps, taps).flatten(0, 2)
    layer = nn.Conv2d(3, len(kernels), 2 + stride, stride, groups=3 // colours.shape[1])
    layer.weight.data.copy_(kernels)
    return damped(layer, gain=1.0)


@register
class CASRNet(RestorationNetwork):
    config_type: ClassVar[type[CASRConfig]] = CASRConfig
    extra_inputs: tuple[Port, ...] = (LOST,)
    fp32_scopes: ClassVar[tuple[str, ...]] = ("fill",)

    def __init__(self, config: CASRConfig) -> None:
        super().__init__(config)
        self.scale, self.input_stride = config.scale, config.input_stride
        coarsest = 2 ** (len(config.stages) - 1)
        self.stride = self.input_stride * coarsest
        width, deep = config.stages[0].width, config.stages[-1].width
        self.fill = KernelFill() if config.fill == "kernel" else fill_holes
        self.csfe = CSFE(config.csfe_widths, config.csfe_hidden)
        # At a stride, only the CSFE and the fill see the mask, which keeps the stem's cost down.
        step = self.input_stride
        self.stem = nn.Conv2d(4 if step == 1 else 3, width, 3 * step, step)
        # Zero-mean kernels see detail from the first step, where brightness would drown it.
        self.stem.weight.data -= 0.9 * self.stem.weight.data.mean((2, 3), keepdim=True)
        damped(self.stem, gain=2.0)
        kinds = [PlainBlock] * config.plain_stages + [ModulatedBlock] * len(config.stages)
        blocks = [partial(kind, second_kernel=config.second_kernel) for kind in kinds]
        self.trunk = Trunk(config.stages, blocks)
        self.dsca = DSCA(deep, width, coarsest, config.attention_window, config.attention_width)
        self.tail = conv(width, config.tail_width, 3) if config.tail_width else None
        self.detail = damped(conv(config.tail_width or width, 3 * self.shuffle**2), gain=0.02)
        self.base = _interpolator(self.scale, step)

    @property
    def shuffle(self) -> int:
        return self.scale * self.input_stride

    def forward(self, picture: Tensor, lost: Tensor | None = None) -> Tensor:
        holes = self._filled(picture, lost)
        subpixels, _ = self.restore(holes)
        if mirrors := MIRRORS[: self.config.views - 1]:
            views = (self._mirrored(holes, axes) for axes in mirrors)
            subpixels = sum(views, subpixels) * (1 / self.config.views)
        # One pass both clips at white and keeps true black black.
        capped = torch.minimum(F.relu(subpixels), ceiling(holes.picture, self.input_stride))
        output = pixel_shuffle(capped, self.shuffle)
        if self.input_stride == 1:
            return output
        return output[:, :, : picture.shape[2] * self.scale, : picture.shape[3] * self.scale]

    def subpixels(self, picture: Tensor, lost: Tensor | None = None) -> tuple[Tensor, Tensor]:
        return self.restore(self._filled(picture, lost))

    def _filled(self, picture: Tensor, lost: Tensor | None) -> Filled:
        holes = self.fill(picture, lost)
        if self.input_stride == 1:
            return holes
        return Filled(*(pad_to_multiple(maps, self.input_stride) for maps in holes))

    def restore(self, holes: Filled) -> tuple[Tensor, Tensor]:
        """The learned part: [batch, 3 * shuffle^2, rows, columns], and the CSFE embedding."""
        features, embedding = self._features(holes)
        return self._subpixels(holes, features), embedding

    def _features(self, holes: Filled, extra: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """`extra` is added to the stem's output."""
        centred, step = holes.picture * 4 - 2, self.input_stride
        inputs = torch.cat([centred, holes.lost], 1)
        embedding = self.csfe(inputs if step == 1 else shrink(inputs, step))
        shallow = self.stem(F.pad(inputs if step == 1 else centred, [step] * 4, "replicate"))
        shallow = shallow if extra is None else shallow + extra
        features = self.trunk(
            shallow, lambda deep: self.dsca(deep, shallow), modulations(self.trunk, embedding)
        )
        return features if self.tail is None else F.relu(self.tail(features)), embedding

    def _subpixels(self, holes: Filled, features: Tensor) -> Tensor:
        return self.base(F.pad(holes.picture, [1] * 4, "replicate")) + self.detail(features)

    def _mirrored(self, holes: Filled, axes: list[int]) -> Tensor:
        """The subpixels of the mirror image, turned back.

        Holes are filled before mirroring, since the fill's grid starts at the top left.
        """
        subpixels, _ = self.restore(Filled(*(maps.flip(axes) for maps in holes)))
        places = np.arange(3 * self.scale**2).reshape(1, 3, self.scale, self.scale)
        return subpixels.flip(axes)[:, np.flip(places, tuple(axes)).ravel().tolist()]

    def fixed_layers(self) -> list[nn.Module]:
        attention = [self.dsca.query, self.dsca.key, self.dsca.value]
        return [self.detail, self.base, self.csfe.out, *attention]

    def adapted(self, config: NetworkConfig) -> Network | None:
        return adapted(self, config) if isinstance(config, CASRConfig) else None
