"""What passes through the loop, and what a source and a sink must offer."""

import time
from typing import Any, Callable, Dict, NamedTuple, Optional

import cv2
import numpy as np

from ..common.closing import Closing
from ..common.errors import EdgesrError
from ..common.sizes import Size, fitted, size_of
from .colours import Tags
from .pictures import Picture

DEFAULT_FPS = 25.0
"""For frames that have no rate of their own."""


class BadFrame(EdgesrError):
    """One frame could not be read or written. The others can carry on."""


class Frame(NamedTuple):
    """Pass one along with `frame._replace(data=...)`, which keeps its name and time."""

    data: Any
    """uint8 BGR HWC, except between the two ends of a codec."""
    name: str
    """A picture's path within its source, or a numbered name such as 000001.png."""
    captured: float
    """time.monotonic() when it entered this process."""
    picture: Optional[Picture] = None
    """The input with its alpha and depth, if it came from a picture file."""
    result: Optional[np.ndarray] = None
    """Grey, BGR or BGRA of any depth. If work sets it, picture files get this and not `data`."""
    lost: Optional[np.ndarray] = None
    """The mask of the pixels of `data` that a link lost."""
    time: Optional[float] = None
    """When it is shown, in seconds: of the file, or for a live source of time.monotonic()."""
    duration: Optional[float] = None
    tags: Tags = Tags()
    shot: int = 0
    """Changes where a source starts anew, so that a model forgets the frames before."""
    motion: Any = None
    """Its optical flow, if that was found ahead of the model."""


Work = Callable[[Frame], Frame]


def numbered(number: int) -> str:
    return f"{number:06d}.png"


def shrink(pixels: np.ndarray, box: Optional[Size]) -> np.ndarray:
    size = fitted(size_of(pixels), box)
    if size == size_of(pixels):
        return pixels
    return cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)


def even(size: Size) -> Size:
    return size[0] + size[0] % 2, size[1] + size[1] % 2


def centred(pixels: np.ndarray, size: Size) -> np.ndarray:
    """Pad to `size` with black bars, or a single line with a copy of its neighbour."""
    x, y = size[0] - pixels.shape[1], size[1] - pixels.shape[0]
    if x == y == 0:
        return pixels
    border = cv2.BORDER_REPLICATE if max(x, y) <= 1 else cv2.BORDER_CONSTANT
    return cv2.copyMakeBorder(pixels, y // 2, y - y // 2, x // 2, x - x // 2, border)


class Source(Closing):
    """Frames in order. One thread reads; any thread may call `stop`."""

    name = ""
    """For messages. It never holds a password."""
    live = False
    """A live source does not wait for its reader, and has no end."""
    fps: Optional[float] = None
    count: Optional[int] = None
    """How many frames to expect. A video's is an estimate."""
    sound: Optional[str] = None
    """The path or address of the video, if it has sound."""
    ended = False
    """A video was read to its end."""
    reconnects = 0
    buffer: Any = None
    """A live source's FrameBuffer."""

    @property
    def dropped(self) -> int:
        return self.buffer.dropped if self.buffer else 0

    def read(self) -> Optional[Frame]:
        """Wait for the next frame. None is the end. After BadFrame, reading may go on."""
        raise NotImplementedError

    def counters(self) -> Dict[str, int]:
        """Totals for reports and metrics."""
        return {"dropped": self.dropped, "reconnects": self.reconnects}

    def bitrate(self, window_s: Optional[float] = None) -> Optional[int]:
        """Bits a second that a link delivered, in the last `window_s` if given."""
        return None

    def stop(self) -> None:
        """Make a `read` that is waiting return None."""


class Sink(Closing):
    """Takes frames in order, on the thread that runs the loop."""

    whole = True
    """Set to False before closing if the job was stopped, so that a part replaces no result."""
    lingers = False
    """The loop goes on calling `idle` after the last frame, until the sink closes."""

    def idle(self) -> None:
        """Called several times a second while no frame comes."""

    def write(self, frame: Frame) -> None:
        """Take the next frame. Raises BadFrame to skip it, or SinkClosed to end the loop."""
        raise NotImplementedError


class SinkClosed(Exception):
    """The viewer has seen enough."""


class Pacer:
    """Spaces calls to `wait` at a frame rate, without hurrying after a delay."""

    def __init__(self, fps: float) -> None:
        self._period = 1 / fps
        self._due = 0.0

    def wait(self) -> None:
        now = time.monotonic()
        time.sleep(max(0.0, self._due - now))
        self._due = max(self._due, now) + self._period
