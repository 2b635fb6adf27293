"""PSNR on held-out photos, with the same damage every time."""

import torch
from torch import Tensor

from edgesr.channels.config import PRESETS, SymbolLink
from edgesr.channels.dice import Dice
from edgesr.channels.picture import DCDM
from edgesr.channels.reduce import reduce_bicubic
from edgesr.networks.casr import CASRNet
from edgesr.networks.widths import Network
from edgesr.training.losses import squared_error
from edgesr.training.objectives import through_codec

CODEC_SNRS_DB = (1, 7, 19)
LUMA_RANGE = 219 / 255


@torch.no_grad()
def validate(network: Network, photos: list[Tensor]) -> dict[str, float]:
    """Mean PSNR in dB for each condition: luma at each preset, or a codec's RGB at each SNR."""
    errors: dict[str, list[Tensor]] = {}
    device = photos[0].device
    channels = {name: DCDM(link).to(device) for name, link in PRESETS.items()}
    for index, photo in enumerate(photos):
        truth, dice = photo[None] / 255, Dice(index, device)
        if isinstance(network, CASRNet):
            small = reduce_bicubic(truth, network.scale).clamp(0, 1)
            for name, channel in channels.items():
                error = squared_error(network(channel(small, dice)), truth, chroma=0)
                errors.setdefault(name, []).append(error * LUMA_RANGE**2)
        else:
            for snr_db in CODEC_SNRS_DB:
                output, _ = through_codec(network, truth, SymbolLink(snr_db=(snr_db, snr_db)), dice)
                errors.setdefault(f"{snr_db} dB", []).append(
                    squared_error(output.clamp(0, 1), truth)
                )
    return {
        name: float(-10 * (torch.cat(values) + 1e-10).log10().mean())
        for name, values in errors.items()
    }


def mean_db(scores: dict[str, float]) -> float:
    return sum(scores.values()) / len(scores)
