"""Opening cameras, streams and pipelines through OpenCV."""

import os
import re
from typing import Optional, Union

import cv2
import numpy as np

from ..common.errors import EdgesrError
from ..common.limits import check_size
from ..common.sizes import Size, fitted, size_of
from .intake import Intake
from .live import Feed, LiveSource

NETWORK_TIMEOUT_MS = 5000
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
    if api == cv2.CAP_FFMPEG and "://" in str(target) and hasattr(cv2, "CAP_PROP_N_THREADS"):
        settings = [
            *(cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, 2 * NETWORK_TIMEOUT_MS),
            *(cv2.CAP_PROP_READ_TIMEOUT_MSEC, NETWORK_TIMEOUT_MS),
            *(cv2.CAP_PROP_N_THREADS, 2),  # each further decoding thread is a frame of delay
        ]
        capture = cv2.VideoCapture(target, api, settings)
    else:
        capture = cv2.VideoCapture(target, api)
    if not capture.isOpened():
        raise EdgesrError(failure)
    return capture


def rate_of(capture: cv2.VideoCapture) -> Optional[float]:
    """Some streams report 0, or their 90 kHz clock."""
    fps = capture.get(cv2.CAP_PROP_FPS)
    return fps if 0 < fps <= 1000 else None


class CameraSource(LiveSource):
    """A USB or CSI camera, a network stream or a live pipeline."""

    def __init__(
        self, name: str, target: Union[str, int], api: int, advice: str, intake: Intake
    ) -> None:
        def connect() -> Feed:
            capture = open_capture(target, api, f"Cannot open {name}. {advice}")
            self.fps = rate_of(capture)
            return _frames(capture, name)

        super().__init__(name, connect, intake)


def _frames(capture: cv2.VideoCapture, name: str) -> Feed:
    try:
        while True:
            pixels = read_frame(capture, name)
            if pixels is None:
                return
            yield pixels
    finally:
        capture.release()


def read_frame(capture: cv2.VideoCapture, name: str) -> Optional[np.ndarray]:
    """The next uint8 BGR frame, or None."""
    good, pixels = capture.read()
    if not good:
        return None
    check_size(*size_of(pixels), name)
    if pixels.shape[2:] != (3,) or pixels.dtype != np.uint8:
        raise EdgesrError(f"{name} gives no 8-bit BGR frames. Convert to video/x-raw,format=BGR.")
    return pixels
