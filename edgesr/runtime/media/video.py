"""Reading video files."""

import os
import time
from pathlib import Path
from typing import Any, Iterator, Optional

import numpy as np

from ..common.errors import EdgesrError
from ..common.limits import check_size
from . import libraries
from .coding import CONTAINERS, not_a_video
from .frames import DEFAULT_FPS, BadFrame, Frame, Source
from .intake import Intake

VIDEO_SUFFIXES = (
    *CONTAINERS,
    *(".3gp", ".264", ".265", ".asf", ".flv", ".h264", ".h265", ".hevc", ".m2ts", ".mjpeg"),
    *(".mjpg", ".mpeg", ".mpg", ".mts", ".mxf", ".ogv", ".vob", ".wmv", ".y4m"),
)


class VideoSource(Source):
    """Every frame of a `Reader` that has an end. `target` is where its sound can be read."""

    def __init__(self, name: str, reader: Any, intake: Intake, target: str = "") -> None:
        self.name, self.fps, self.count = name, reader.fps, reader.count
        self.sound = target if reader.has_sound else None
        self._reader, self._intake = reader, intake
        self._frames = reader.frames()
        self._number, self._damaged_after = 0, -1
        self._shift, self._last, self._next = 0.0, -1.0, 0.0

    def read(self) -> Optional[Frame]:
        for decoded in self._frames:
            if decoded is not None:
                self._number += 1
                frame = self._intake.frame(
                    decoded.pixels, self._number, time.monotonic(), self.name
                )
                duration = decoded.duration or 1 / (self.fps or DEFAULT_FPS)
                shown = self._rising(decoded.time, duration)
                return frame._replace(time=shown, duration=duration, tags=decoded.tags)
            if self._damaged_after != self._number:  # one message for a whole stretch
                self._damaged_after = self._number
                raise BadFrame(
                    f"{self.name} is damaged after frame {self._number}; that part is left out. "
                    "Copy the file again."
                )
        if not self._number:
            raise EdgesrError(f"{self.name} has no frame that can be decoded. Give a whole video.")
        self.ended = True
        return None

    def _rising(self, stated: Optional[float], duration: float) -> float:
        """Raw streams state no times, and those of joined recordings jump back."""
        if stated is not None and stated + self._shift <= self._last:
            self._shift = self._next - stated
        self._last = self._next if stated is None else max(stated + self._shift, 0)
        self._next = self._last + duration
        return self._last

    def close(self) -> None:
        self._frames.close()
        self._reader.close()


def for_library(path: Path) -> str:
    """Absolute, because FFmpeg takes "name:" for a protocol. Both libraries need UTF-8."""
    try:
        return os.fsencode(str(path.absolute())).decode()
    except UnicodeDecodeError as error:
        raise EdgesrError(f"{str(path)!r} is not a UTF-8 name. Rename it.") from error


def open_video(path: Path, intake: Intake) -> VideoSource:
    target = for_library(path)
    path.open("rb").close()  # says why, if it cannot be read
    reader = libraries.software().Reader(target, not_a_video(str(path)))
    try:
        if reader.is_cut_short():
            raise EdgesrError(
                f"{path} is cut short. Copy it again, or save what is left of it "
                "with `ffmpeg -i CUT -c copy WHOLE`."
            )
        if all(reader.size):  # some formats tell only with their first frame
            check_size(reader.size[0], reader.size[1], str(path))
    except EdgesrError:
        reader.close()
        raise
    return VideoSource(str(path), reader, intake, target)


def read_frames(path: Path) -> Iterator[np.ndarray]:
    """Each frame of a video file as upright uint8 BGR. A damaged file is an EdgesrError."""
    with open_video(path, Intake(hints=False)) as source:
        while True:
            frame = source.read()
            if frame is None:
                return
            yield frame.data
