"""Reading and writing video files."""

import logging
import os
import struct
import time
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO, List, Optional

import cv2
import numpy as np

from ..common.errors import EdgesrError
from ..common.files import atomic_path
from ..common.limits import check_size
from ..common.sizes import Size, size_of
from .capture import open_capture, rate_of, read_frame, silence_opencv
from .frames import DEFAULT_FPS, BadFrame, Frame, Sink, Source, shrink
from .intake import Intake

log = logging.getLogger(__name__)

# Encoders that both pip's OpenCV and JetPack's have, and the longest side that each takes.
CODECS = {
    **dict.fromkeys((".mp4", ".m4v", ".mov", ".mkv"), ("mp4v", 8190)),
    ".avi": ("MJPG", 16382),
    ".webm": ("VP80", 16382),
}
VIDEO_SUFFIXES = (
    *CODECS,
    *(".3gp", ".264", ".265", ".asf", ".flv", ".h264", ".h265", ".hevc", ".m2ts", ".mjpeg"),
    *(".mjpg", ".mpeg", ".mpg", ".mts", ".mxf", ".ogv", ".ts", ".vob", ".wmv", ".y4m"),
)
MAX_BAD_RUN = 300
"""How many undecodable frames in a row may be skipped in search of a good one."""
RATE_FRAMES = 12
"""A live recording takes its rate from this many frames."""


class VideoSource(Source):
    """Every frame of an open capture that has an end."""

    def __init__(self, name: str, capture: cv2.VideoCapture, intake: Intake) -> None:
        self.name = name
        self.fps = rate_of(capture)
        count = capture.get(cv2.CAP_PROP_FRAME_COUNT)
        self.count = int(count) if 0 < count < 2**31 else None
        self._capture = capture
        self._intake = intake
        self._number = 0
        self._held: Optional[np.ndarray] = None

    def read(self) -> Optional[Frame]:
        pixels, self._held = self._held, None
        if pixels is None:
            pixels = read_frame(self._capture, self.name)
        if pixels is None:
            self._look_past_failure()
            return None
        self._number += 1
        return self._intake.frame(pixels, self._number, time.monotonic(), self.name)

    def _look_past_failure(self) -> None:
        """OpenCV reports a damaged frame and the end alike. Only more frames tell them apart."""
        for _ in range(min(MAX_BAD_RUN, (self.count or 0) - self._number)):
            self._held = read_frame(self._capture, self.name)
            if self._held is not None:
                raise BadFrame(
                    f"{self.name} is damaged after frame {self._number}; that part is left out. "
                    "Copy the file again."
                )
        if not self._number:
            raise EdgesrError(f"{self.name} has no frame that can be decoded. Give a whole video.")

    def close(self) -> None:
        self._capture.release()


def open_video(path: Path, intake: Intake) -> VideoSource:
    with path.open("rb") as stream:
        if _declared_bytes(stream) > path.stat().st_size:
            raise EdgesrError(
                f"{path} is cut short. Copy it again, or save what is left of it "
                "with `ffmpeg -i CUT -c copy WHOLE`."
            )
    capture = open_capture(
        _for_ffmpeg(path),
        cv2.CAP_FFMPEG,
        f"{path} is cut short, damaged or not a video. Give a whole MP4, MKV, AVI or WebM file.",
    )
    if hasattr(cv2, "CAP_PROP_ORIENTATION_AUTO"):
        capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
    width, height = capture.get(cv2.CAP_PROP_FRAME_WIDTH), capture.get(cv2.CAP_PROP_FRAME_HEIGHT)
    check_size(int(width), int(height), str(path))
    return VideoSource(str(path), capture, intake)


def _for_ffmpeg(path: Path) -> str:
    """Absolute, because FFmpeg takes "name:" for a protocol. OpenCV crashes on all but UTF-8."""
    try:
        return os.fsencode(str(path.absolute())).decode()
    except UnicodeDecodeError as error:
        raise EdgesrError(f"{str(path)!r} is not a UTF-8 name. Rename it.") from error


def _declared_bytes(stream: BinaryIO) -> int:
    """The length that an MP4, AVI or Matroska file claims, or 0 if it claims none.

    FFmpeg reads a cut file to its end without a word, and frame counts prove nothing: whole files
    that were trimmed, vary their rate or have longer audio also give fewer frames than they list.
    """
    head = stream.read(128).ljust(128, b"\0")
    if head[:4] == b"RIFF":
        size = int.from_bytes(head[4:8], "little")
        return 0 if size == 0xFFFFFFFF else size + 8
    if head[:4] == b"\x1a\x45\xdf\xa3" and b"\x18\x53\x80\x67" in head[:112]:
        at = head.index(b"\x18\x53\x80\x67") + 4  # the segment's size; all ones is "unknown"
        length = 9 - head[at].bit_length()
        unknown = 2 ** (7 * length) - 1
        size = int.from_bytes(head[at : at + length], "big") & unknown
        return 0 if size == unknown else at + length + size
    end = 0
    while head[4:8].isalpha():  # MP4 boxes, up to the media data
        size, kind, long_size = struct.unpack(">I4sQ", head[:16])
        size = long_size if size == 1 else size
        if size < 8 or (end == 0 and kind != b"ftyp"):
            break
        end += size
        if kind == b"mdat" or end >= 2**62:
            return end
        stream.seek(end)
        head = stream.read(16).ljust(16, b"\0")
    return 0


class WriterSink(Sink):
    """Feeds a cv2.VideoWriter, which needs one even size and one rate for all frames."""

    def __init__(self, name: str, source: Source) -> None:
        self._name = name
        self._source = source
        self._writer: Optional[cv2.VideoWriter] = None
        self._size = (0, 0)
        self._written = 0
        self._warned = False

    def open_writer(self, fps: float, size: Size) -> cv2.VideoWriter:
        raise NotImplementedError

    def write(self, frame: Frame) -> None:
        self._encode(frame.data, self._source.fps or DEFAULT_FPS)

    def _encode(self, pixels: np.ndarray, fps: float) -> None:
        if self._writer is None:
            silence_opencv()
            width, height = size_of(pixels)
            self._size = width + width % 2, height + height % 2
            self._writer = self.open_writer(fps, self._size)
        self._writer.write(self._conform(pixels))
        self._written += 1

    def _conform(self, pixels: np.ndarray) -> np.ndarray:
        """OpenCV would drop a frame of another size, and cut an odd side, both silently."""
        if size_of(pixels) == self._size:
            return pixels
        if not self._warned:
            self._warned = True
            log.info(
                "%s holds frames of one even size: fitting %dx%d into %dx%d.",
                *(self._name, *size_of(pixels), *self._size),
            )
        pixels = shrink(pixels, self._size)
        x, y = self._size[0] - pixels.shape[1], self._size[1] - pixels.shape[0]
        border = cv2.BORDER_REPLICATE if max(x, y) <= 1 else cv2.BORDER_CONSTANT
        return cv2.copyMakeBorder(pixels, y // 2, y - y // 2, x // 2, x - x // 2, border)

    def close(self) -> None:
        if self._writer is not None:
            self._writer.release()


class VideoSink(WriterSink):
    """Writes beside `path`, and takes its place once the file is finished and checked."""

    def __init__(self, path: Path, source: Source) -> None:
        super().__init__(str(path), source)
        self._path = path
        self._scratch = path
        self._commit = ExitStack()
        self._early: List[Frame] = []

    def open_writer(self, fps: float, size: Size) -> cv2.VideoWriter:
        codec, longest = CODECS[self._path.suffix.lower()]
        if max(size) > longest:
            raise EdgesrError(
                f"{self._path} cannot hold {size[0]}x{size[1]} frames: the limit is {longest} a "
                "side. Scale the source down with --size, or write a folder of pictures."
            )
        with ExitStack() as attempt:
            self._scratch = attempt.enter_context(atomic_path(self._path))
            self._scratch.touch()  # says why, if the place cannot be written
            target = _for_ffmpeg(self._scratch)
            self._commit.push(attempt.pop_all())
        if fps > 65:  # MPEG-4 holds the rate's digits in 16 bits
            fps = round(fps, 2 if fps < 655 else 0)
        fourcc = int.from_bytes(codec.encode(), "little")
        return cv2.VideoWriter(target, cv2.CAP_FFMPEG, fourcc, fps, size)

    def write(self, frame: Frame) -> None:
        if not self._source.live or self._writer is not None:
            super().write(frame)
            return
        # Dropped frames would make a recording at the camera's rate play too fast.
        self._early.append(frame)
        if len(self._early) == RATE_FRAMES:
            self._flush_early()

    def _flush_early(self) -> None:
        frames, self._early = self._early, []
        fps = self._source.fps or DEFAULT_FPS
        times = [frame.captured for frame in frames[2:]]  # the first ones include warming up
        if len(times) > 1 and times[-1] > times[0]:
            measured = (len(times) - 1) / (times[-1] - times[0])
            if self._source.fps is None or measured < 0.9 * fps:
                fps = min(max(round(measured, 1), 0.1), 240)
        for frame in frames:
            self._encode(frame.data, fps)

    def close(self) -> None:
        with self._commit:
            self._flush_early()
            super().close()
            if self._writer is not None:
                self._check()

    def _check(self) -> None:
        """OpenCV reports neither a missing encoder nor a full disk."""
        try:
            with open_video(self._scratch, Intake()) as written:
                whole = (written.count or 0) >= 0.99 * self._written
        except EdgesrError:
            whole = False
        if not whole:
            raise EdgesrError(
                f"Could not write {self._path}. Free some disk space, or, if there is enough, "
                "try .avi: this OpenCV may lack the encoder."
            )
