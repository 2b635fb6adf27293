"""Writing video to a file, a pipe or an RTSP server."""

import logging
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, Optional, Union

import numpy as np

from ..common.errors import EdgesrError
from ..common.files import Recording, Result
from ..common.sizes import Size, size_of
from . import libraries
from .coding import CONTAINERS, RTSP, Container, Encoding
from .colours import output_tags
from .frames import DEFAULT_FPS, BadFrame, Frame, Sink, SinkClosed, Source, centred, even, shrink
from .locations import Location
from .timing import RealTime, Timeline
from .video import for_library

log = logging.getLogger(__name__)

RETRY_S = 2.0


class OneSize:
    """Fits frames to the first one's size, made even, since a video has only one."""

    def __init__(self, name: str) -> None:
        self._name, self._warned = name, False
        self._size: Optional[Size] = None

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        size = self._size = self._size or even(size_of(pixels))
        if size_of(pixels) != size and not self._warned:
            self._warned = True
            log.info(
                "%s holds frames of one even size: fitting %dx%d into %dx%d.",
                *(self._name, *size_of(pixels), *size),
            )
        return centred(shrink(pixels, size), size)


class _EncodingSink(Sink):
    """Opens its writer at the first frame, which gives the size and the tags."""

    def __init__(
        self, name: str, source: Source, container: Container, bitrate: Optional[int], live: bool
    ) -> None:
        self._name, self._source, self._container = name, source, container
        self._bitrate, self._live = bitrate, live
        self._library = libraries.software()  # says at once if there is none
        self._one_size, self._timeline = OneSize(name), Timeline(source)
        self._writer: Any = None

    def _target(self) -> Union[str, int]:
        raise NotImplementedError

    def _encode(self, frame: Frame, shown: float) -> None:
        pixels, fps = self._one_size(frame.data), self._source.fps or DEFAULT_FPS
        duration = frame.duration or 1 / fps
        if self._writer is None:
            size, longest = size_of(pixels), self._container.longest_side
            if max(size) > longest:
                raise EdgesrError(
                    f"{self._name} cannot hold {size[0]}x{size[1]} frames: the limit is {longest} "
                    "a side. Scale down with --size or --out-size, or write a folder of pictures."
                )
            if self._container.name == "avi":  # it needs a slot for each frame that may come
                fps = self._source.fps or 60 if self._source.live else 1 / duration
            tags = output_tags(frame.tags, size)
            encoding = Encoding(size, fps, tags, self._bitrate, self._live)
            is_h264 = self._container.video == "h264"
            library = libraries.for_h264(size) if is_h264 else self._library
            sound = self._source.sound
            self._writer = library.Writer(self._target(), self._container, encoding, sound)
        self._writer.write(pixels, shown, duration)

    def _finish(self) -> None:
        writer, self._writer = self._writer, None
        if writer is not None:
            with writer:
                writer.finish(all_sound=self.whole and self._source.ended)


class VideoSink(_EncodingSink):
    """A file. What a live source gave is kept whatever happens, and anything else only whole."""

    def __init__(self, path: Path, source: Source, force: bool, bitrate: Optional[int]) -> None:
        super().__init__(str(path), source, CONTAINERS[path.suffix.lower()], bitrate, source.live)
        for_library(path)
        self._output = (Recording if source.live else Result)(path, force)
        self._open: Any = None

    def _target(self) -> str:
        opening = self._output.open()
        scratch = opening.__enter__()
        self._open = opening
        return for_library(scratch)

    def write(self, frame: Frame) -> None:
        self._encode(frame, self._timeline.time_of(frame))

    def __exit__(self, *error: Any) -> None:
        """The output must see any error, so that it drops or keeps the file and says where."""
        if self._open is None:
            return
        self._output.whole = self.whole = self.whole and error[0] is None
        try:
            self._finish()
        except OSError as failure:
            error = error if error[0] else (type(failure), failure, None)
        self._open.__exit__(*error)


class PipeSink(_EncodingSink):
    """MPEG-TS on standard output. A reader that leaves ends the run."""

    def __init__(self, source: Source, bitrate: Optional[int]) -> None:
        if os.isatty(1):
            raise EdgesrError("--out - writes video to a pipe. Add one, such as `| ffplay -`.")
        super().__init__("The stream", source, CONTAINERS[".ts"], bitrate, live=True)
        # From here on whatever is printed, such as the report, goes to standard error.
        self._pipe = os.dup(1)
        os.dup2(2, 1)

    def _target(self) -> int:
        return self._pipe

    def write(self, frame: Frame) -> None:
        try:
            self._encode(frame, self._timeline.time_of(frame))
        except BrokenPipeError:
            self.whole = False
            raise SinkClosed from None

    def close(self) -> None:
        try:
            with suppress(BrokenPipeError):
                self._finish()
        finally:
            os.close(self._pipe)


class RtspSink(_EncodingSink):
    """Publishes to a server in real time. Only the first connection must succeed."""

    def __init__(self, where: Location, source: Source, bitrate: Optional[int]) -> None:
        super().__init__(where.name, source, RTSP, bitrate, live=True)
        self._address, self._real_time = where.text, RealTime()
        self._published, self._retry_at = False, 0.0

    def _target(self) -> str:
        return self._address

    def write(self, frame: Frame) -> None:
        shown = self._timeline.time_of(frame)
        if not self._source.live:
            self._real_time.wait(shown)
        if time.monotonic() < self._retry_at:
            raise BadFrame(f"{self._name} is still out of reach.")
        try:
            self._encode(frame, shown)
        except OSError as error:
            with suppress(OSError):
                self._finish()
            self._retry_at = time.monotonic() + RETRY_S
            raise self._failure(error) from error
        # GStreamer reports a refusal only some frames later.
        self._published = self._published or shown > RETRY_S

    def _failure(self, error: OSError) -> EdgesrError:
        return (BadFrame if self._published else EdgesrError)(
            f"Cannot publish to {self._name}: {error.strerror}. Check that an RTSP server runs "
            "there, and the path and the password."
        )

    def close(self) -> None:
        try:
            self._finish()
        except OSError as error:
            if not self._published:
                raise self._failure(error) from error
