"""What a real H.264 link does to pictures, concealed packet loss included."""

import re
from fractions import Fraction

import cv2
import numpy as np
import torch
from torch import Tensor

from edgesr.channels.config import PictureLink

MOST_FRAMES = 6
SLICE_BYTES = 300
"""A crop is narrower than a frame, so this loses areas as large as a full packet would."""


def through_h264(
    pictures: Tensor, scale: int, link: PictureLink, rng: np.random.Generator
) -> Tensor:
    """Reduce [batch, 3, H, W] pictures in 0..1, and give them as a receiver would decode them.

    Each is the last frame of a short pan, so that it has the faults of predicted frames.
    """
    photos = (pictures * 255).round().byte().permute(0, 2, 3, 1).contiguous().cpu().numpy()
    batch, rows, columns = len(photos), photos.shape[1] // scale, photos.shape[2] // scale
    speeds = rng.normal(0, 1, (batch, 2)) * rng.choice([0.5, 2, 5], (batch, 1))
    frames = []
    for before in reversed(range(rng.integers(1, MOST_FRAMES + 1))):
        moved = [
            _shifted(photo, before * speed) for photo, speed in zip(photos, speeds, strict=True)
        ]
        strip = cv2.resize(np.vstack(moved), (columns, batch * rows), interpolation=cv2.INTER_AREA)
        frames.append(np.pad(strip, ((0, len(strip) % 2), (0, columns % 2), (0, 0)), "edge"))
    loss = rng.uniform(*link.h264_loss) * rng.integers(2)
    decoded = _coded(frames, rng.uniform(*link.h264_crf), loss, rng)[: batch * rows, :columns]
    result = torch.from_numpy(decoded.reshape(batch, rows, columns, 3).copy())
    return result.to(pictures.device).permute(0, 3, 1, 2) / 255


def _shifted(photo: np.ndarray, by: np.ndarray) -> np.ndarray:
    (x, y), (height, width) = by.round().astype(int), photo.shape[:2]
    grown = cv2.copyMakeBorder(photo, abs(y), abs(y), abs(x), abs(x), cv2.BORDER_REFLECT)
    return grown[abs(y) + y :][:height, abs(x) + x :][:, :width]


def _coded(
    frames: list[np.ndarray], crf: float, loss: float, rng: np.random.Generator
) -> np.ndarray:
    """The last frame as it is decoded. The first loses nothing, since a stream has a past."""
    import av  # only here, so that a machine without it can train for other links

    encoder, decoder = av.CodecContext.create("libx264", "w"), av.CodecContext.create("h264", "r")
    encoder.height, encoder.width = frames[0].shape[:2]
    encoder.pix_fmt, encoder.framerate = "yuv420p", Fraction(25)
    encoder.thread_count = decoder.thread_count = 1  # slice threads turn concealment off
    encoder.options = {
        "preset": "veryfast",
        "tune": "zerolatency",
        "x264-params": f"crf={crf:.2f}:slice-max-size={SLICE_BYTES}",
    }
    shown = []
    for number, pixels in enumerate(frames):
        frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
        frame.pts = number
        for packet in encoder.encode(frame):
            units = re.split(b"(?=\0\0\1)", bytes(packet))[1:]
            # The first slice stays, or a frame could be lost whole.
            lost = (rng.random(len(units)) < loss) & (np.arange(len(units)) > 0) & (number > 0)
            kept = (unit for unit, gone in zip(units, lost, strict=True) if not gone)
            shown += decoder.decode(av.Packet(b"".join(kept)))
    return [*shown, *decoder.decode(None)][-1].to_ndarray(format="rgb24")
