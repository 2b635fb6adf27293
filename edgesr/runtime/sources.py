"""Turning a SOURCE argument into frames."""

import logging
import os
import re
import time
from pathlib import Path
from typing import Dict, Optional

import cv2

from .capture import (
    CameraSource,
    csi_pipeline,
    is_pipeline,
    open_capture,
    public_name,
    source_pipeline,
)
from .errors import EdgesrError
from .frames import BadFrame, Frame, Size, Source, shrink_picture
from .picture_link import LinkSource, is_link
from .pictures import find_pictures, is_picture, pair_paths, read_picture, to_8_bits
from .video import CODECS, VIDEO_SUFFIXES, VideoSource, open_video

log = logging.getLogger(__name__)

LIVE_SIZE = (320, 180)
"""What a camera is scaled down to when the model has no size of its own."""
SLIDESHOW_FPS = 1.0
"""The pace at which people are shown a folder's pictures."""
STREAM_SCHEMES = ("rtsp", "rtsps", "rtmp", "http", "https")
KINDS = (
    "a picture, a folder, a video, a camera (0, /dev/video0, csi://0), "
    "an rtsp:// or udp:// address, or gst:PIPELINE"
)
_PIPELINE_ADVICE = "Try it with gst-launch-1.0, ending in fakesink."


class PictureSource(Source):
    """One picture file, or all of a folder's in order of name."""

    def __init__(self, path: Path, box: Optional[Size]) -> None:
        self.name = str(path)
        self._root = path if path.is_dir() else path.parent
        self._paths = find_pictures(path) if path.is_dir() else [path]
        self.count = len(self._paths)
        self._box = box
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
            picture = shrink_picture(read_picture(path), self._box)
        except EdgesrError as error:
            raise BadFrame(str(error)) from error
        return Frame(to_8_bits(picture.bgr), self._name_of(path), started, picture)


def open_source(spec: str, size: Optional[Size] = None, live_size: Optional[Size] = None) -> Source:
    """Open what `spec` names. The result is a context manager.

    Frames are scaled down to fit `size`. Without it files keep their size, and a live source is
    fitted to `live_size` (pass the bundle's size) or else to LIVE_SIZE.
    """
    live_box = size or live_size or LIVE_SIZE
    if os.path.isfile(spec) or os.path.isdir(spec):
        return _open_path(Path(spec), size)
    if is_pipeline(spec):
        name, ends = public_name(spec), re.search(r"filesrc|num-buffers", spec)
        pipeline = source_pipeline(spec, live=not ends)
        if not ends:
            return CameraSource(name, pipeline, cv2.CAP_GSTREAMER, _PIPELINE_ADVICE, live_box)
        failure = f"Cannot open {name}. {_PIPELINE_ADVICE}"
        return VideoSource(name, open_capture(pipeline, cv2.CAP_GSTREAMER, failure), size)
    device = os.path.realpath(spec) if spec.startswith("/dev/") else spec  # /dev/v4l/by-id/...
    usb = re.fullmatch(r"(?:usb://|(?:v4l2://)?/dev/video)?([0-9]{1,3})", device)
    if usb:
        advice = "Check that it is plugged in and free, and that you are in the group video."
        return CameraSource(
            f"camera {usb.group(1)}", int(usb.group(1)), cv2.CAP_ANY, advice, live_box
        )
    csi = re.fullmatch(r"csi://([0-9]{1,3})", spec)
    if csi:
        pipeline = source_pipeline(csi_pipeline(int(csi.group(1)), live_box), live=True)
        advice = "Check its cable, then run `sudo systemctl restart nvargus-daemon`."
        log.info("Scaling %s down to fit %dx%d. Choose another size with --size.", spec, *live_box)
        return CameraSource(spec, pipeline, cv2.CAP_GSTREAMER, advice, live_box)
    if "://" in spec:
        return _open_address(spec, size, live_box)
    shown = re.sub(r":.*@", ":...@", spec)  # a mistyped address still holds its password
    raise EdgesrError(f"{shown} does not exist. Give {KINDS}.")


def _open_path(path: Path, size: Optional[Size]) -> Source:
    if path.is_dir() or is_picture(path):
        return PictureSource(path, size)
    if path.suffix.lower() in VIDEO_SUFFIXES:
        return open_video(path, size)
    raise EdgesrError(f"{path} is not named as a picture or a video is. Give {KINDS}.")


def _open_address(spec: str, size: Optional[Size], live_box: Size) -> Source:
    name, scheme = public_name(spec), spec.partition("://")[0]
    if is_link(spec):
        if size:
            log.warning("Ignoring --size: scaling would smear lost blocks. Pass it to `send`.")
        return LinkSource(spec)
    if scheme not in STREAM_SCHEMES:
        raise EdgesrError(f"{name} is not a kind of source. Give {KINDS}.")
    advice = "Check the address, the path and the password, and that the camera is on."
    if scheme.startswith("http") and spec.partition("?")[0].lower().endswith(tuple(CODECS)):
        capture = open_capture(spec, cv2.CAP_FFMPEG, f"Cannot open {name}. Check the address.")
        return VideoSource(name, capture, size)
    return CameraSource(name, spec, cv2.CAP_FFMPEG, advice, live_box)
