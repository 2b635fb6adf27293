"""Encoding into files, pipes and servers, and single frames for the link."""

import errno
from contextlib import ExitStack, contextmanager, suppress
from fractions import Fraction
from typing import Any, Dict, Iterator, List, Optional, Union

import av
import numpy as np

from ...common.closing import Closing
from ..coding import (
    CLOCK_HZ,
    FRAGMENT_MS,
    LINK_PRESET,
    NETWORK_TIMEOUT_S,
    QUALITY,
    Coded,
    Container,
    Encoding,
    x264_for_link,
)
from ..colours import BT470, to_planes
from .sound import Sound

_ENCODERS = {"h264": "libx264", "vp8": "libvpx", "mjpeg": "mjpeg"}


def _rate(encoding: Encoding) -> Fraction:
    return Fraction(encoding.fps).limit_denominator(1001)


def _configure(context: Any, encoding: Encoding, options: Dict[str, str]) -> None:
    is_jpeg, tags = context.name == "mjpeg", encoding.tags
    context.width, context.height = encoding.size
    context.pix_fmt, context.color_range = ("yuvj420p", 2) if is_jpeg else ("yuv420p", 1)
    context.colorspace = BT470 if is_jpeg else tags.matrix
    context.color_primaries, context.color_trc = tags.primaries, tags.transfer
    context.sample_aspect_ratio = tags.pixel_shape
    # B-frames would make an MP4 file of variable rate misstate its length.
    context.options = {"g": str(encoding.keyframe_every), "bf": "0", **options}


def _codec_options(codec: str, encoding: Encoding) -> Dict[str, str]:
    limit = str(encoding.bitrate_or_ample)
    rate = {"b": limit, "maxrate": limit, "bufsize": limit}
    if codec == "mjpeg":
        return {"b": limit} if encoding.bitrate else {"qmin": "2", "qmax": "2"}
    if codec == "vp8":
        return {"b": limit, "deadline": "realtime", "cpu-used": "4", "lag-in-frames": "0"}
    tune = {"tune": "zerolatency"} if encoding.live else {"thread_type": "frame"}
    return {"preset": "veryfast", **tune, **(rate if encoding.bitrate else {"crf": str(QUALITY)})}


def _container_options(container: Container, live: bool) -> Dict[str, str]:
    if container.name == "rtsp":
        return {"rtsp_transport": "tcp", "timeout": str(NETWORK_TIMEOUT_S * 10**6)}
    options = {"flush_packets": "1"} if live else {}
    if container.name in ("mp4", "mov"):
        fragments = {
            "movflags": "empty_moov+default_base_moof",
            "frag_duration": str(1000 * FRAGMENT_MS),
        }
        options.update(fragments if live else {"movflags": "faststart"})
    elif container.name in ("matroska", "webm") and live:
        options["cluster_time_limit"] = str(FRAGMENT_MS)
    return options


def _frame(bgr: np.ndarray, context: Any, stamp: int) -> Any:
    planes = to_planes(bgr, context.colorspace, context.name == "mjpeg")
    stacked = np.concatenate([plane.ravel() for plane in planes]).reshape(-1, bgr.shape[1])
    frame = av.VideoFrame.from_ndarray(stacked, format=context.pix_fmt)
    frame.pts, frame.time_base = stamp, context.time_base
    frame.colorspace, frame.color_range = context.colorspace, context.color_range
    return frame


@contextmanager
def _as_os_error() -> Iterator[None]:
    """One kind of error for both libraries, without the address and its password."""
    try:
        yield
    except av.FFmpegError as error:
        raise OSError(error.errno or errno.EIO, error.strerror) from None


class Writer(Closing):
    """Writes to an absolute path, an address or a file descriptor. Raises OSError.

    `sound` is the path or address of a video whose sound goes along.
    """

    def __init__(
        self,
        target: Union[str, int],
        container: Container,
        encoding: Encoding,
        sound: Optional[str] = None,
    ) -> None:
        self._stamp, self._duration = -1, 0.0
        with _as_os_error(), ExitStack() as stack:
            self._output: Any = av.open(
                f"pipe:{target}" if isinstance(target, int) else target,
                "w",
                container.name,
                container_options=_container_options(container, encoding.live),
            )
            stack.callback(self._output.close)
            self._stream: Any = self._output.add_stream(_ENCODERS[container.video], _rate(encoding))
            self._context = self._stream.codec_context
            _configure(self._context, encoding, _codec_options(container.video, encoding))
            # AVI has a slot for each tick of its clock, and most players take that for its rate.
            tick = 1 / _rate(encoding) if container.name == "avi" else Fraction(1, CLOCK_HZ)
            self._context.time_base = self._stream.time_base = tick
            self._tick = float(tick)
            self._sound = sound and stack.enter_context(Sound(sound, self._output, container))
            self._output.start_encoding()
            self._resources = stack.pop_all()

    def write(self, bgr: np.ndarray, time: float, duration: float) -> None:
        self._stamp = max(round(time / self._tick), self._stamp + 1)
        self._duration = duration
        with _as_os_error():
            self._encode(_frame(bgr, self._context, self._stamp))
            if self._sound:
                self._sound.copy_until(time + duration)

    def _encode(self, frame: Any) -> None:
        for packet in self._stream.encode(frame):
            packet.duration = max(1, round(self._duration / self._tick))
            self._output.mux(packet)

    def finish(self, all_sound: bool) -> None:
        """`all_sound` keeps sound that goes on after the last frame."""
        with _as_os_error():
            self._encode(None)
            if self._sound:
                self._sound.finish(all_sound)
            self._resources.close()

    def close(self) -> None:
        with suppress(av.FFmpegError):  # after `finish` nothing is left to fail
            self._resources.close()


class Encoder(Closing):
    """H.264 for the link. Each frame comes out at once."""

    def __init__(self, encoding: Encoding) -> None:
        self._context: Any = av.CodecContext.create("libx264", "w")
        options = {
            "preset": LINK_PRESET,
            "tune": "zerolatency",
            "b": str(encoding.bitrate_or_ample),
            "x264-params": x264_for_link(encoding.bitrate_or_ample),
        }
        _configure(self._context, encoding, options)
        self._context.framerate, self._context.time_base = _rate(encoding), Fraction(1, CLOCK_HZ)
        self._context.thread_count = 1  # each further thread would add a slice, and so a packet

    def encode(self, bgr: np.ndarray, time: float) -> List[Coded]:
        frame = _frame(bgr, self._context, round(time * CLOCK_HZ))
        return [Coded(bytes(packet), time) for packet in self._context.encode(frame)]
