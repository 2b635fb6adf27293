"""Making the low-resolution picture that the camera sends."""

from functools import lru_cache

import torch
from torch import Tensor
from torch.nn import functional as F


def reduce_bicubic(pictures: Tensor, scale: int) -> Tensor:
    """MATLAB's antialiased bicubic on [batch, C, H, W]; H and W are multiples of `scale`."""
    down, across = (_weights(n, scale, pictures.device) for n in pictures.shape[2:])
    return down @ (pictures @ across.T)


@lru_cache(maxsize=8)
def _weights(length: int, scale: int, device: torch.device) -> Tensor:
    """[length / scale, length]. As matrices, the two passes are several times faster."""
    margin = 2 * scale
    index = torch.arange(-margin, length + margin) % (2 * length)
    mirrored = torch.eye(length)[torch.minimum(index, 2 * length - 1 - index)]
    size = (length // scale + 4, length)
    low_res = F.interpolate(mirrored[None, None], size, mode="bicubic", antialias=True)
    return low_res[0, 0, 2:-2].to(device)
