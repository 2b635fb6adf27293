"""PSNR on held-out photos, with the same damage every time."""

import numpy as np
import torch
from torch import Tensor

from edgesr.channels.config import PRESETS, SymbolLink
from edgesr.channels.dice import Dice
from edgesr.channels.picture import DCDM
from edgesr.channels.reduce import reduce_bicubic
from edgesr.networks.casr import CASRNet
from edgesr.networks.widths import Network
from edgesr.training.augment import make_small
from edgesr.training.losses import squared_error
from edgesr.training.objectives import through_codec
from edgesr.training.recipe import Data

CODEC_SNRS_DB = (1, 7, 19)
LUMA_RANGE = 219 / 255


@torch.no_grad()
def validate(network: Network, photos: list[Tensor], data: Data) -> dict[str, float]:
    """Mean PSNR in dB for each condition: luma at each preset, or a codec's RGB at each SNR.

    A recipe that trains on camera frames is also judged on them.
    """
    errors: dict[str, list[Tensor]] = {}
    device = photos[0].device
    channels = {name: DCDM(link).to(device) for name, link in PRESETS.items()}
    for index, photo in enumerate(photos):
        truth, dice = photo[None] / 255, Dice(index, device)
        if isinstance(network, CASRNet):
            small = reduce_bicubic(truth, network.scale).clamp(0, 1)
            inputs = {name: channel(small, dice) for name, channel in channels.items()}
            if data.camera_share:
                inputs["camera"] = make_small(truth, network.scale, 1, np.random.default_rng(index))
            for name, picture in inputs.items():
                error = squared_error(network(picture), truth, chroma=0)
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
