"""Restoring uploaded pictures within a bounded queue and bounded memory."""

import threading
from contextlib import ExitStack
from typing import BinaryIO, Optional

from werkzeug.exceptions import ServiceUnavailable

from ..common.sizes import Size
from ..inference.restorer import Restorer
from ..media.intake import Intake
from ..media.pictures import decode_picture, encode_picture
from ..streaming.restoring import restore_picture

MAX_UPLOAD_PIXELS = 13_000_000
"""4K video, or a phone's 12 megapixel photo."""
AT_ONCE = 3
"""One decoding, one in the model and one encoding."""
LARGE_OUTPUT_PIXELS = 16_000_000
"""Only one result past this is in memory at a time."""


class Uploads:
    def __init__(self, restorer: Restorer, queue: int, box: Optional[Size]) -> None:
        self._restorer = restorer
        self._box = box
        self._places = threading.Semaphore(queue)
        self._working = threading.Semaphore(AT_ONCE)
        self._large = threading.Lock()

    def restore(self, stream: BinaryIO, suffix: str, lost: Optional[str]) -> bytes:
        """The restored picture as a file of that kind. Refuses at once if the queue is full."""
        if not self._places.acquire(blocking=False):
            raise ServiceUnavailable("The queue is full. Try again in a moment.")
        with ExitStack() as held:
            held.callback(self._places.release)
            held.enter_context(self._working)
            picture = decode_picture(stream, "The upload", MAX_UPLOAD_PIXELS)
            picture = Intake(self._box, lost).picture(picture, "An upload")
            if picture.bgr.size // 3 * self._restorer.bundle.scale**2 > LARGE_OUTPUT_PIXELS:
                held.enter_context(self._large)
            pixels = restore_picture(self._restorer, picture)
            return encode_picture(pixels, f"restored{suffix}", picture.profile)
