"""A network whose only input is the picture, for programs such as DeepStream."""

import torch
from torch import Tensor
from torch.nn import functional as F

from edgesr.networks.layers import dilate, enlarge, shrink
from edgesr.networks.registry import LOST, Network, RestorationNetwork
from edgesr.runtime.common.errors import EdgesrError
from edgesr.runtime.common.loss import BLACK_BLOCKS, BLOCK


class PictureOnly(RestorationNetwork):
    """Nothing is lost, or with `black_is_lost` the graph itself finds the lost blocks."""

    def __init__(self, network: Network, black_is_lost: bool) -> None:
        super().__init__(network.config)
        if not isinstance(network, RestorationNetwork) or set(network.extra_inputs) - {LOST}:
            raise EdgesrError("--picture-only is for picture models without state, like casr-nano.")
        self.network, self.black_is_lost = network, black_is_lost
        self.scale, self.stride = network.scale, network.stride

    def forward(self, picture: Tensor) -> Tensor:
        return self.network.restored(picture, lost_blocks(picture) if self.black_is_lost else None)


def lost_blocks(picture: Tensor) -> Tensor:
    """The runtime's `find_lost_blocks` in operators that TensorRT 8.2 has."""
    lit = shrink((picture.amax(1, keepdim=True) * 512).clamp(0, 1), BLOCK)
    nonzero = (lit * 512).clamp(0, 1)
    outside_bars = nonzero.amax(3, keepdim=True) * nonzero.amax(2, keepdim=True)
    large = dilate(1 - dilate(nonzero, BLACK_BLOCKS), BLACK_BLOCKS)
    lost = (1 - nonzero) * outside_bars * (1 - large)
    square = torch.ones(1, 1, BLACK_BLOCKS, BLACK_BLOCKS, device=picture.device)
    balance = F.conv2d((1 - lost) * (lit - 0.5), square, padding=BLACK_BLOCKS // 2)
    return enlarge(lost * ((balance - 0.01) * 512).clamp(0, 1), BLOCK, "nearest", picture)
