"""Making the low-resolution picture that the camera sends."""

from functools import lru_cache

import torch
from torch import Tensor
from torch.nn import functional as F

LONGEST = 256
"""Output pixels that one matrix gives. Its size grows with the square of this."""


def reduce_bicubic(pictures: Tensor, scale: int) -> Tensor:
    """MATLAB's antialiased bicubic on [batch, C, H, W]; H and W are multiples of `scale`."""
    return _reduce_axis(_reduce_axis(pictures, scale, 3), scale, 2)


def _reduce_axis(pictures: Tensor, scale: int, axis: int) -> Tensor:
    length = pictures.shape[axis] // scale
    if length <= LONGEST:
        weights = _weights(pictures.shape[axis], scale, pictures.device)
        return pictures @ weights.T if axis == 3 else weights @ pictures
    # The filter reaches two output pixels each way, so that much is redone at each cut.
    pieces, step = [], LONGEST - 4
    for start in range(0, length, step):
        first, last = max(start - 2, 0), min(start + step + 2, length)
        piece = pictures.narrow(axis, first * scale, (last - first) * scale)
        reduced = _reduce_axis(piece, scale, axis)
        pieces.append(reduced.narrow(axis, start - first, min(step, length - start)))
    return torch.cat(pieces, axis)


@lru_cache(maxsize=8)
def _weights(length: int, scale: int, device: torch.device) -> Tensor:
    """[length / scale, length]. As matrices, the two passes are several times faster."""
    margin = 2 * scale
    index = torch.arange(-margin, length + margin) % (2 * length)
    mirrored = torch.eye(length)[torch.minimum(index, 2 * length - 1 - index)]
    size = (length // scale + 4, length)
    low_res = F.interpolate(mirrored[None, None], size, mode="bicubic", antialias=True)
    return low_res[0, 0, 2:-2].to(device)
