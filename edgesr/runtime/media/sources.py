"""Turning a SOURCE argument into frames."""

import logging
import os
import re
import sys
import time
from pathlib import Path
from typing import Dict, Optional

import cv2

from ..common.errors import EdgesrError
from ..common.sizes import DEFAULT_SIZE, Size
from . import libraries
from .capture import (
    CameraSource,
    CaptureReader,
    csi_pipeline,
    open_capture,
    source_pipeline,
)
from .coding import CONTAINERS
from .frames import BadFrame, Frame, Source
from .intake import Intake
from .locations import Kind, Location
from .picture_link import LinkSource
from .pictures import find_pictures, is_picture, pair_paths, read_picture, to_8_bits
from .video import VIDEO_SUFFIXES, VideoSource, open_video

log = logging.getLogger(__name__)

SLIDESHOW_FPS = 1.0
"""The pace at which people are shown a folder's pictures."""
STREAM_SCHEMES = ("rtsp://", "rtsps://", "rtmp://", "http://", "https://")
KINDS = (
    "a picture, a folder, a video, a camera (0, /dev/video0, csi://0), "
    "an rtsp:// or udp:// address, or gst:PIPELINE"
)
USB_API = cv2.CAP_V4L2 if sys.platform == "linux" else cv2.CAP_ANY
"""Left to choose, OpenCV takes GStreamer, which asks a camera for its largest mode."""
_PIPELINE_ADVICE = "Try it with gst-launch-1.0, ending in fakesink."


class PictureSource(Source):
    """One picture file, or all of a folder's in order of name."""

    def __init__(self, path: Path, intake: Intake) -> None:
        self.name = str(path)
        self._root = path if path.is_dir() else path.parent
        self._paths = find_pictures(path) if path.is_dir() else [path]
        self.count = len(self._paths)
        self._intake = intake
        self._next = 0

    def pair_with(self, destination: Path) -> Dict[str, Path]:
        """Where each frame goes, by its name. Pictures already in `destination` are not read."""
        pairs = pair_paths(Path(self.name), destination)
        self._paths = [path for path, _ in pairs]
        self.count = len(pairs)
        return {self._name_of(path): output for path, output in pairs}

    def _name_of(self, path: Path) -> str:
        return path.relative_to(self._root).as_posix()

    def read(self) -> Optional[Frame]:
        if self._next == len(self._paths):
            return None
        path, started = self._paths[self._next], time.monotonic()
        self._next += 1
        try:
            picture = self._intake.picture(read_picture(path), str(path))
        except EdgesrError as error:
            raise BadFrame(str(error)) from error
        return Frame(
            to_8_bits(picture.bgr), self._name_of(path), started, picture, lost=picture.lost
        )


def open_source(
    where: Location,
    size: Optional[Size] = None,
    live_size: Optional[Size] = None,
    lost: Optional[str] = None,
    hardware: bool = False,
    reduce_by: int = 1,
    hints: bool = False,
) -> Source:
    """Open a source. The result is a context manager.

    Frames are scaled down to fit `size`. Without it files keep their size, and a live source is
    fitted to `live_size` or else to the default size. `hardware` asks for a Jetson's decoder.
    `reduce_by` and `hints` are the `Intake`'s.
    """
    kind, text, name = where
    live_box = size or live_size or DEFAULT_SIZE
    whole, live = (Intake(box, lost, reduce_by, hints) for box in (size, live_box))
    if hardware and kind is not Kind.UDP:
        raise EdgesrError(f"--hardware-decode is for udp:// sources, not {name}. Leave it out.")
    if kind is Kind.PATH:
        return _open_path(where, whole)
    if kind is Kind.PIPELINE:
        ends = re.search(r"filesrc|num-buffers", text)
        pipeline = source_pipeline(text, live=not ends)
        if not ends:
            return CameraSource(name, pipeline, cv2.CAP_GSTREAMER, _PIPELINE_ADVICE, live)
        failure = f"Cannot open {name}. {_PIPELINE_ADVICE}"
        capture = open_capture(pipeline, cv2.CAP_GSTREAMER, failure)
        return VideoSource(name, CaptureReader(capture, name), whole)
    if kind is Kind.USB:
        advice = "Check that it is plugged in and free, and that you are in the group video."
        return CameraSource(name, int(text), USB_API, advice, live)
    if kind is Kind.CSI:
        pipeline = source_pipeline(csi_pipeline(int(text), live_box), live=True)
        advice = "Check its cable, then run `sudo systemctl restart nvargus-daemon`."
        log.info("Scaling %s down to fit %dx%d. Choose another size with --size.", name, *live_box)
        return CameraSource(name, pipeline, cv2.CAP_GSTREAMER, advice, live)
    if kind is Kind.UDP:
        return LinkSource(where, live, hardware)
    if not text.startswith(STREAM_SCHEMES):
        raise EdgesrError(f"{name} is not a kind of source. Give {KINDS}.")
    if text.startswith("http") and text.partition("?")[0].lower().endswith(tuple(CONTAINERS)):
        unreadable = EdgesrError(f"Cannot open {name}. Check the address.")
        return VideoSource(name, libraries.software().Reader(text, unreadable), whole, text)
    advice = "Check the address, the path and the password, and that the camera is on."
    return CameraSource(name, text, cv2.CAP_FFMPEG, advice, live)


def _open_path(where: Location, intake: Intake) -> Source:
    path = where.path
    if not (os.path.isfile(where.text) or os.path.isdir(where.text)):
        raise EdgesrError(f"{where.name} does not exist. Give {KINDS}.")
    if path.is_dir() or is_picture(path):
        return PictureSource(path, intake)
    if path.suffix.lower() in VIDEO_SUFFIXES:
        return open_video(path, intake)
    raise EdgesrError(f"{path} is not named as a picture or a video is. Give {KINDS}.")
