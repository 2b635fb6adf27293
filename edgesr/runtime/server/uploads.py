"""Restoring uploaded pictures within a bounded queue and bounded memory."""

import threading
from contextlib import ExitStack
from typing import BinaryIO, Dict, Optional

import numpy as np
from werkzeug.exceptions import ServiceUnavailable

from ..inference.narrow_range import is_narrow
from ..inference.restorer import Restorer
from ..media.intake import Intake
from ..media.pictures import Picture, decode_picture, encode_picture, to_8_bits, to_array
from ..streaming.restoring import restore_picture

MAX_UPLOAD_PIXELS = 13_000_000
"""4K video, or a phone's 12 megapixel photo."""
AT_ONCE = 3
"""One decoding, one in the model and one encoding."""
LARGE_OUTPUT_PIXELS = 16_000_000
"""Only one result past this is in memory at a time."""


class Uploads:
    def __init__(self, restorer: Restorer, queue: int) -> None:
        self._restorer = restorer
        self._places = threading.Semaphore(queue)
        self._working = threading.Semaphore(AT_ONCE)
        self._large = threading.Lock()

    def restore(
        self, stream: BinaryIO, suffix: str, lost: Optional[str], previews: bool = False
    ) -> Dict[str, bytes]:
        """The file `restored`, and if asked the page's previews. Refuses if the queue is full."""
        if not self._places.acquire(blocking=False):
            raise ServiceUnavailable("The queue is full. Try again in a moment.")
        with ExitStack() as held:
            held.callback(self._places.release)
            held.enter_context(self._working)
            picture = decode_picture(stream, "The upload", MAX_UPLOAD_PIXELS)
            picture = Intake(lost=lost).picture(picture, "An upload")
            if picture.bgr.size // 3 * self._restorer.bundle.scale**2 > LARGE_OUTPUT_PIXELS:
                held.enter_context(self._large)
            pixels = restore_picture(self._restorer, picture)
            restored = encode_picture(pixels, f"restored{suffix}", picture.profile)
            return {"restored": restored, **(_previews(picture, pixels) if previews else {})}


def _previews(picture: Picture, restored: np.ndarray) -> Dict[str, bytes]:
    """PNGs of what a browser cannot show: any input, and a result that would look flat."""
    if picture.alpha is not None or not is_narrow(picture.bgr, picture.lost):
        return {"input": encode_picture(to_8_bits(to_array(picture)), "a.png", picture.profile)}
    arrived = picture.bgr if picture.lost is None else picture.bgr[picture.lost == 0]
    low, high = np.percentile(arrived, [0.1, 99.9])
    levels = np.interp(np.arange(2**16), (low, high + 1), (0, 255)).astype(np.uint8)
    shown = {"input": to_array(picture), "output": restored}
    return {name: encode_picture(levels[pixels], "a.png") for name, pixels in shown.items()}
