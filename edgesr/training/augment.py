"""Making a few photos stand for all that users feed a model. Pictures are [batch, 3, H, W]."""

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from edgesr.channels.dice import Dice
from edgesr.channels.reduce import reduce_bicubic
from edgesr.training.recipe import Data


def _chosen(batch: int, share: float, rng: np.random.Generator) -> list[int]:
    return np.flatnonzero(rng.random(batch) < share).tolist()


def augment(crops: Tensor, data: Data, rng: np.random.Generator, dice: Dice) -> Tensor:
    """uint8 crops to float pictures in 0..1."""
    batch, _, side, _ = crops.shape
    third = batch // 3
    # Crops come in random order, so a fixed part of the batch is a random choice.
    crops = torch.cat([crops[:third], crops[third:].flip(2)])
    crops = crops.transpose(2, 3) if rng.random() < 0.5 else crops
    crops = crops.flip([axis for axis in (2, 3) if rng.random() < 0.5])
    pictures = crops.contiguous().float().div_(255)
    if picks := _chosen(batch, data.recolour_share, rng):
        some = pictures[picks][:, rng.permutation(3).tolist()]
        grey = some.mean(1, keepdim=True)
        some = torch.lerp(grey, some, dice.each(len(picks), (0.0, 1.2)))
        contrast, shift = dice.each(len(picks), (0.7, 1.3)), dice.each(len(picks), (-0.1, 0.15))
        pictures[picks] = some.sub_(0.4).mul_(contrast).add_(0.4 + shift).clamp_(0, 1)
    for index in _chosen(batch, data.dark_share, rng):
        if rng.random() < 0.5:
            pictures[index].sub_(rng.uniform(0, 0.5)).mul_(rng.uniform(0.05, 1.5)).clamp_(0, 1)
        else:
            bar = int(rng.integers(4, side // 2))
            pictures[index].narrow(
                int(rng.integers(1, 3)), (side - bar) * int(rng.integers(2)), bar
            ).zero_()
    return pictures


def make_small(
    pictures: Tensor, scale: int, camera_share: float, rng: np.random.Generator
) -> Tensor:
    """The clean small pictures: antialiased bicubic, or for some what a camera would give."""
    small = reduce_bicubic(pictures, scale).clamp_(0, 1)
    for index in _chosen(len(pictures), camera_share, rng):
        kind, picture = rng.random(), pictures[index : index + 1]
        if kind < 0.5:
            small[index] = F.avg_pool2d(picture, scale)[0]
        elif kind < 0.85:
            small[index] = F.interpolate(picture, small.shape[2:], mode="bilinear")[0]
        if kind >= 0.85 or rng.random() < (0.8 if kind < 0.5 else 0.15):
            small[index] = _through_jpeg(small[index], int(rng.integers(25, 96)))
    return small


def _through_jpeg(picture: Tensor, quality: int) -> Tensor:
    bgr = (picture.flip(0) * 255).round().byte().permute(1, 2, 0).contiguous().cpu().numpy()
    _, encoded = cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, quality])
    decoded = torch.from_numpy(cv2.imdecode(encoded, cv2.IMREAD_COLOR))
    return decoded.to(picture.device).permute(2, 0, 1).flip(0) / 255
