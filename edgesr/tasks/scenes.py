"""Video made of photos: one moves behind a cut-out of another, for as long as its scene lasts."""

import cv2
import numpy as np
import torch
from torch import Tensor, nn

from edgesr.channels.generator import Generator

SPEEDS, SPEED_SHARES = (0, 1.5, 5, 20), (0.18, 0.39, 0.33, 0.1)
"""Typical motion in full-size pixels a frame: from a still to a fast pan."""
LENGTHS, LENGTH_SHARES = (6, 12, 60), (0.45, 0.45, 0.1)
"""Mean frames of a scene. The long ones keep the state from drifting."""
JUMP_SHARE = 0.04
"""Frames in which the cut-out is suddenly elsewhere, as after dropped frames."""
LINK_DRAWS = 12


class Scenes(nn.Module):
    """One scene for each place in a batch. All is in buffers, so a checkpoint resumes mid-scene."""

    photos: Tensor
    poses: Tensor
    speeds: Tensor
    cutouts: Tensor
    lengths: Tensor
    link: Tensor
    guides: Tensor
    state: Tensor

    def __init__(self, batch: int, side: int, scale: int) -> None:
        super().__init__()
        small = side // scale
        buffers = {
            "photos": torch.zeros(batch, 2, side, side, 3, dtype=torch.uint8),  # behind, in front
            "poses": torch.zeros(batch, 2, 4),  # x, y, degrees, log of the zoom
            "speeds": torch.zeros(batch, 2, 4),
            "cutouts": torch.zeros(batch, 2),  # half axes of an ellipse, or 0
            "lengths": torch.ones(batch),
            "link": torch.zeros(batch, LINK_DRAWS),  # uniform draws that settle the link's quality
            "guides": torch.zeros(batch, 2 * small * small, dtype=torch.uint8),  # with their masks
            "state": torch.zeros(batch, 1, side, side),
        }
        for name, tensor in buffers.items():
            self.register_buffer(name, tensor)

    def advance(self, crops: Tensor, rng: np.random.Generator) -> tuple[Tensor, list[int]]:
        """The next frame of each scene, and the places where a new one began, from `crops`."""
        photos = (crops * 255).round().byte().permute(0, 2, 3, 1)
        began = np.flatnonzero(rng.random(len(crops)) * self.lengths.cpu().numpy() < 1).tolist()
        for index in began:
            self.photos[index] = photos[[index, index - 1]]
            self._begin(index, rng)
        shake = torch.from_numpy(rng.normal(1, 0.3, self.speeds.shape)).to(self.speeds)
        self.poses += self.speeds * shake
        jumps = rng.normal(0, 60, (len(crops), 2)) * (rng.random((len(crops), 1)) < JUMP_SHARE)
        self.poses[:, 1, :2] += torch.from_numpy(jumps).to(self.poses)
        self.poses[..., 3].clamp_(-0.25, 0.1)
        parts = (each.cpu().numpy() for each in (self.photos, self.poses, self.cutouts))
        frames = torch.from_numpy(np.stack(list(map(_frame, *parts))))
        return frames.to(crops.device).permute(0, 3, 1, 2) / 255, began

    def _begin(self, index: int, rng: np.random.Generator) -> None:
        side, pace = self.photos.shape[2], rng.choice(SPEEDS, (2, 1), p=SPEED_SHARES)
        values = {
            "poses": rng.uniform([-8, -8, -5, -0.2], [8, 8, 5, 0], (2, 4)),
            "speeds": rng.normal(size=(2, 4)) * pace * [1, 0.6, 0.04, 0.0008],
            "cutouts": rng.uniform(0.1, 0.4, 2) * side * (rng.random() < 0.4),
            "lengths": rng.choice(LENGTHS, p=LENGTH_SHARES),
            "link": rng.random(LINK_DRAWS),
        }
        for name, value in values.items():
            self.get_buffer(name)[index] = torch.tensor(value)


def _frame(photos: np.ndarray, poses: np.ndarray, cutout: np.ndarray) -> np.ndarray:
    side = photos.shape[1]

    def moved(pixels: np.ndarray, pose: np.ndarray, flags: int) -> np.ndarray:
        x, y, degrees, zoom = pose.tolist()
        matrix = cv2.getRotationMatrix2D((side / 2, side / 2), degrees, np.exp(zoom))
        matrix[:, 2] += abs((np.array([x, y]) + side / 2) % (2 * side) - side) - side / 2  # bounces
        return cv2.warpAffine(
            pixels, matrix, (side, side), flags=flags, borderMode=cv2.BORDER_REFLECT
        )

    frame = moved(photos[0], poses[0], cv2.INTER_CUBIC)
    if not cutout.any():
        return frame
    shape = np.zeros((side, side), np.uint8)
    cv2.ellipse(shape, (side // 2, side // 2), cutout.astype(int).tolist(), 0, 0, 360, 255, -1)
    alpha = moved(shape, poses[1], cv2.INTER_LINEAR) / np.float32(255)
    return cv2.blendLinear(moved(photos[1], poses[1], cv2.INTER_CUBIC), frame, alpha, 1 - alpha)


class SteadyLink(Generator):
    """Draws new damage for each frame, but a link of the same quality throughout a scene."""

    def __init__(self, generator: Generator, draws: Tensor) -> None:
        self.device, self.state = generator.device, generator.state
        self._draws = iter(draws.T)

    def _unit_per_sample(self, batch: int) -> Tensor:
        return next(self._draws).view(batch, 1, 1, 1)
