"""Running a pipeline, and moving buffers in and out of it."""

import errno
import os
from typing import Any, Optional

from ...common.closing import Closing
from ...common.errors import EdgesrError

PACKAGES = (
    "python3-gi gir1.2-gstreamer-1.0 gstreamer1.0-libav gstreamer1.0-rtsp "
    "gstreamer1.0-plugins-{base,good,bad,ugly}"
)
POLL_S = 0.05

try:
    import gi

    gi.require_version("Gst", "1.0")
    from gi.repository import GLib, Gst
except (ImportError, ValueError) as missing:
    raise EdgesrError(
        f"This needs GStreamer's Python binding: {missing}. Run `sudo apt install {PACKAGES}`. "
        "For anything but a Jetson's hardware codecs, `pip install av` will do too."
    ) from missing
Gst.init(None)


def nanoseconds(seconds: float) -> int:
    return round(seconds * Gst.SECOND)


def seconds(stamp: int) -> Optional[float]:
    return None if stamp == Gst.CLOCK_TIME_NONE else stamp / Gst.SECOND


def content(sample: Any) -> bytes:
    buffer = sample.get_buffer()
    return buffer.extract_dup(0, buffer.get_size())


class Pipeline(Closing):
    """Starts at once. `settings` maps an element's name to properties that come from the user,
    which are never parsed. A failure is an OSError."""

    def __init__(self, description: str, **settings: Any) -> None:
        try:
            self._pipeline = Gst.parse_launch_full(description, None, Gst.ParseFlags.FATAL_ERRORS)
        except GLib.Error as error:
            raise EdgesrError(
                f"GStreamer says: {error.message}. Elements that start with nv come with JetPack; "
                f"for the others run `sudo apt install {PACKAGES}`."
            ) from error
        for name, properties in settings.items():
            for key, value in properties.items():
                self[name].set_property(key, value)
        self._bus, self._ended = self._pipeline.get_bus(), False
        self._error: Optional[OSError] = None
        self._pipeline.set_state(Gst.State.PLAYING)

    def __getitem__(self, name: str) -> Any:
        return self._pipeline.get_by_name(name)

    def check(self, wait_s: float = 0) -> bool:
        """Raise if it has failed, and tell whether it has ended. Other messages are dropped."""
        kinds = Gst.MessageType.ERROR | Gst.MessageType.EOS
        message = self._bus.timed_pop_filtered(0 if self._error else nanoseconds(wait_s), kinds)
        if message and message.type == Gst.MessageType.ERROR:
            error, details = message.parse_error()
            code = errno.EPIPE if os.strerror(errno.EPIPE) in (details or "") else errno.EIO
            self._error = OSError(code, error.message.rstrip("."))
        if self._error:
            raise self._error
        self._ended = self._ended or message is not None
        return self._ended

    def push(
        self, name: str, data: bytes, time: Optional[float], duration: Optional[float] = None
    ) -> None:
        """Give a buffer to an appsrc, once it has room. Its own blocking would miss a failure."""
        source = self[name]
        self.check()
        while source.get_property("current-level-bytes") > source.get_property("max-bytes"):
            self.check(0.002)
        buffer = Gst.Buffer.new_wrapped(data)
        if time is not None:
            buffer.pts = nanoseconds(max(time, 0))
        if duration is not None:
            buffer.duration = nanoseconds(duration)
        source.emit("push-buffer", buffer)

    def pull(self, wait_s: float) -> Any:
        """A sample from the appsink named `out`, or None if there is none in that time."""
        sample = self["out"].emit("try-pull-sample", nanoseconds(wait_s))
        if sample is None:
            self.check()
        return sample

    def next_sample(self) -> Any:
        """Wait for a sample. None is the end."""
        while True:
            sample = self.pull(POLL_S)
            if sample is not None or self._ended:
                return sample

    def close(self) -> None:
        self._pipeline.set_state(Gst.State.NULL)
