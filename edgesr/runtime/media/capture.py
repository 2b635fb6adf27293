"""Opening cameras, streams and pipelines."""

import os
import re
from typing import Any, Iterator, Optional, Union

import cv2
import numpy as np

from ..common.closing import Closing
from ..common.errors import EdgesrError
from ..common.limits import check_size
from ..common.sizes import Size, fitted, size_of
from . import libraries
from .coding import Decoded
from .intake import Intake
from .live import Feed, LiveSource

CSI_SIZE = (1280, 720)
"""A mode that the IMX219 and IMX477 both serve."""


def silence_opencv() -> None:
    """OpenCV and FFmpeg print addresses with their passwords. Their own variables override this."""
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
    if "OPENCV_LOG_LEVEL" not in os.environ:
        # The function moved between releases, and the oldest have none.
        home = getattr(getattr(cv2, "utils", None), "logging", cv2)
        getattr(home, "setLogLevel", lambda level: None)(0)


def require_gstreamer() -> None:
    if not re.search(r"GStreamer:\s+YES", cv2.getBuildInformation()):
        raise EdgesrError(
            f"CSI cameras and pipelines need GStreamer, which the OpenCV in "
            f"{os.path.dirname(cv2.__file__)} lacks. Uninstall pip's opencv-python packages "
            "and use the system's OpenCV (JetPack's, or `apt install python3-opencv`)."
        )


def source_pipeline(pipeline: str, live: bool) -> str:
    """Complete a pipeline so that it hands over BGR frames, and only the newest if it is live."""
    require_gstreamer()
    own_sink = re.search(r"!\s*appsink\b([^!]*)$", pipeline)
    if own_sink:
        head, own_settings = pipeline[: own_sink.start()].rstrip(), own_sink.group(1)
    else:
        head, own_settings = f"{pipeline} ! videoconvert ! video/x-raw,format=BGR", ""
    settings = "drop=true max-buffers=1" if live else "drop=false max-buffers=2 sync=false"
    return f"{head} ! appsink {settings}{own_settings}"  # the user's come later, and win


def csi_pipeline(sensor: int, box: Optional[Size]) -> str:
    """The hardware scales, so that the CPU converts only the small frame."""
    width, height = (max(2, side - side % 2) for side in fitted(CSI_SIZE, box))
    return (
        f"nvarguscamerasrc sensor-id={sensor} ! "
        f"video/x-raw(memory:NVMM),width={CSI_SIZE[0]},height={CSI_SIZE[1]},framerate=30/1 ! "
        f"nvvidconv ! video/x-raw,format=BGRx,width={width},height={height}"
    )


def open_capture(target: Union[str, int], api: int, failure: str) -> cv2.VideoCapture:
    """Open `target`, or raise `failure`."""
    silence_opencv()
    capture = cv2.VideoCapture(target, api)
    if not capture.isOpened():
        raise EdgesrError(failure)
    return capture


def request_size(capture: cv2.VideoCapture, box: Size) -> None:
    """A USB camera takes its nearest mode. Twice the box leaves detail to scale down from."""
    width = min(max(2 * box[0], 640), max(box[0], 1280))
    capture.set(cv2.CAP_PROP_FOURCC, int.from_bytes(b"MJPG", "little"))  # raw HD is 10 a second
    capture.set(cv2.CAP_PROP_FRAME_WIDTH, width)
    capture.set(cv2.CAP_PROP_FRAME_HEIGHT, round(width * box[1] / box[0]))


class CaptureReader(Closing):
    """An open capture, with the face of a video library's `Reader`."""

    has_sound = False

    def __init__(self, capture: cv2.VideoCapture, name: str) -> None:
        self._capture, self._name = capture, name
        fps, count = capture.get(cv2.CAP_PROP_FPS), capture.get(cv2.CAP_PROP_FRAME_COUNT)
        self.fps = fps if 0 < fps <= 1000 else None  # some report 0, or their 90 kHz clock
        self.count = int(count) if 0 < count < 2**31 else None

    def frames(self) -> Iterator[Decoded]:
        while True:
            good, pixels = self._capture.read()
            if not good:
                return
            check_size(*size_of(pixels), self._name)
            if pixels.shape[2:] != (3,) or pixels.dtype != np.uint8:
                raise EdgesrError(
                    f"{self._name} gives no 8-bit BGR frames. Convert to video/x-raw,format=BGR."
                )
            yield Decoded(pixels)

    def close(self) -> None:
        self._capture.release()


class CameraSource(LiveSource):
    """A USB or CSI camera, a network stream or a live pipeline. `api` is OpenCV's."""

    def __init__(
        self, name: str, target: Union[str, int], api: int, advice: str, intake: Intake
    ) -> None:
        failure = f"Cannot open {name}. {advice}"

        def connect() -> Feed:
            if api == cv2.CAP_FFMPEG and libraries.has_pyav():  # it knows times and colours
                reader = libraries.software().Reader(target, EdgesrError(failure), live=True)
            else:
                capture = open_capture(target, api, failure)
                if api == cv2.CAP_V4L2 and intake.box:
                    request_size(capture, intake.box)
                reader = CaptureReader(capture, name)
            self.fps = reader.fps
            return _frames(reader)

        super().__init__(name, connect, intake)


def _frames(reader: Any) -> Feed:
    with reader:
        yield from reader.frames()
