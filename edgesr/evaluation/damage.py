"""Putting BGR pictures and complex64 samples through the channels."""

import numpy as np
import torch

from edgesr.channels.config import PRESETS, PictureLink, SymbolLink
from edgesr.channels.generator import Generator
from edgesr.channels.picture import DCDM
from edgesr.channels.reduce import reduce_bicubic
from edgesr.channels.symbol import transmit
from edgesr.evaluation.metrics import crop_to_multiple
from edgesr.runtime.common.errors import EdgesrError


def find_preset(name: str) -> PictureLink:
    if name not in PRESETS:
        raise EdgesrError(f"--channel {name} is not a preset. Use one of: {', '.join(PRESETS)}.")
    return PRESETS[name]


def to_tensor(bgr: np.ndarray) -> torch.Tensor:
    """uint8 or uint16 [H, W, 3] BGR to float [1, 3, H, W] RGB in 0..1."""
    return (
        torch.from_numpy(bgr.transpose(2, 0, 1)[None, ::-1].astype(np.float32, order="C"))
        / np.iinfo(bgr.dtype).max
    )


@torch.no_grad()
def damage_picture(
    bgr: np.ndarray, link: PictureLink, seed: int, scale: int = 1
) -> tuple[np.ndarray, np.ndarray]:
    """Reduce a BGR picture by `scale` and send it over the link. Also gives its mask."""
    low_res = to_tensor(crop_to_multiple(bgr, scale))
    if scale > 1:
        low_res = reduce_bicubic(low_res, scale).clamp(0, 1)
    damage = DCDM(link).draw(low_res, Generator(seed))
    top = np.iinfo(bgr.dtype).max
    received = (damage.apply(low_res, top)[0].flip(0) * top).round().permute(1, 2, 0)
    return received.contiguous().numpy().astype(bgr.dtype), damage.lost[0, 0].byte().numpy()


def damage_samples(samples: np.ndarray, link: SymbolLink, seed: int, packet: int = 1) -> np.ndarray:
    """Send complex64 samples over the symbol link. The SNR is against their own mean power."""
    sent = torch.tensor(samples).view(1, 1, 1, -1)
    rms = sent.abs().square().mean().sqrt().clamp_min(1e-30)
    return (transmit(sent / rms, link, Generator(seed), packet) * rms).flatten().numpy()
