"""Low-resolution pictures as cameras make them. Pictures are [batch, 3, H, W] in 0..1."""

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from edgesr.channels.generator import chosen
from edgesr.channels.reduce import reduce_bicubic


def make_low_res(
    pictures: Tensor, scale: int, camera_share: float, rng: np.random.Generator
) -> Tensor:
    """Antialiased bicubic, or for `camera_share` of them what a camera would give."""
    low_res = reduce_bicubic(pictures, scale).clamp_(0, 1)
    for index in chosen(len(pictures), camera_share, rng):
        kind, picture = rng.random(), pictures[index : index + 1]
        if kind < 0.5:
            low_res[index] = F.avg_pool2d(picture, scale)[0]
        elif kind < 0.85:
            low_res[index] = F.interpolate(picture, low_res.shape[2:], mode="bilinear")[0]
        if kind >= 0.85 or rng.random() < (0.8 if kind < 0.5 else 0.15):
            low_res[index] = _through_jpeg(low_res[index], int(rng.integers(25, 96)))
    return low_res


def _through_jpeg(picture: Tensor, quality: int) -> Tensor:
    bgr = (picture.flip(0) * 255).round().byte().permute(1, 2, 0).contiguous().cpu().numpy()
    _, encoded = cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, quality])
    decoded = torch.from_numpy(cv2.imdecode(encoded, cv2.IMREAD_COLOR))
    return decoded.to(picture.device).permute(2, 0, 1).flip(0) / 255
