"""How large an input may claim to be. Each limit is checked before anything is allocated."""

import re
from typing import Any, Tuple

from .errors import EdgesrError

MAX_PIXELS = 64_000_000
"""Of an input picture or frame. 8K video has 33 million."""
MAX_SIDE = 32_768
MAX_OUTPUT_PIXELS = 600_000_000
"""Of a restored picture: 8K at four times the size has 531 million."""
MAX_UPLOAD_BYTES = 64 * 2**20
MAX_MANIFEST_BYTES = 4 * 2**20
MAX_TENSOR_VALUES = 500_000_000
"""Of a graph's input or output: 2 GB as float32. 1080p at four times the size has 100 million."""
MAX_SCALE = 16
MAX_SYMBOLS = 50_000_000
"""Of one frame of the symbol link."""


def check_size(width: int, height: int, what: str) -> None:
    """Refuse a picture size past the limits. `what` names the file or option it came from."""
    if width < 1 or height < 1:
        raise EdgesrError(f"{what}: {width}x{height} is empty. Each side needs at least 1 pixel.")
    if max(width, height) > MAX_SIDE or width * height > MAX_PIXELS:
        raise EdgesrError(
            f"{what}: {width}x{height} is past the limit of {MAX_PIXELS:,} pixels "
            f"and {MAX_SIDE:,} a side. Use a smaller size."
        )


def parse_size(text: str, option: str = "--size") -> Tuple[int, int]:
    """Turn "320x180" into (width, height)."""
    match = re.fullmatch(r"([0-9]{1,9})[xX]([0-9]{1,9})", text.strip())
    if not match:
        raise EdgesrError(f"{option}: {text!r} is not a size. Give WIDTHxHEIGHT, like 320x180.")
    width, height = int(match.group(1)), int(match.group(2))
    check_size(width, height, option)
    return width, height


def check_tensor(shape: Tuple[Any, ...], what: str) -> None:
    """Refuse a graph's input or output that is past the limit."""
    values = 1
    for axis in shape:
        values *= axis if isinstance(axis, int) else 1
    if values > MAX_TENSOR_VALUES:
        raise EdgesrError(
            f"{what}: a tensor of shape {list(shape)} is past the limit of "
            f"{MAX_TENSOR_VALUES:,} values. Use a smaller size."
        )


def check_count(count: int, what: str) -> None:
    if count > MAX_SYMBOLS:
        raise EdgesrError(
            f"{what} needs {count:,} symbols a frame, past the limit of {MAX_SYMBOLS:,}. "
            "Send it with a smaller --size."
        )
