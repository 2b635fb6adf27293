"""Sizes of pictures. Needs no numpy, so that `--help` stays fast."""

from typing import Any, Optional, Tuple

Size = Tuple[int, int]
"""Width and height."""

DEFAULT_SIZE = (320, 180)
"""The input size wherever neither the user nor the model gives one."""


def size_of(pixels: Any) -> Size:
    return pixels.shape[1], pixels.shape[0]


def fitted(size: Size, box: Optional[Size]) -> Size:
    """`size` scaled down, never up, to lie within `box` with its shape kept."""
    factor = min(box[0] / size[0], box[1] / size[1], 1) if box else 1
    return max(1, round(size[0] * factor)), max(1, round(size[1] * factor))
