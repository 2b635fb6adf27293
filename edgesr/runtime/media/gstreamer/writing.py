"""Encoding into files, pipes and servers, and single frames for the link."""

import errno
import math
import os
from contextlib import ExitStack
from functools import lru_cache
from typing import Any, Dict, List, Optional, Union

import numpy as np

from ...common.closing import Closing
from ...common.errors import EdgesrError
from ...common.sizes import Size
from ..coding import (
    FRAGMENT_MS,
    LINK_KEYFRAME_EVERY,
    LINK_PRESET,
    NETWORK_TIMEOUT_S,
    PAYLOAD_BYTES,
    QUALITY,
    Coded,
    Container,
    Encoding,
    x264_for_link,
)
from ..colours import BT601
from .pipeline import Pipeline, content, seconds
from .raw import caps_for, pack
from .reading import address_of, time_of

HARDWARE_ENCODER = (
    "nvvidconv ! video/x-raw(memory:NVMM),format=NV12 ! nvv4l2h264enc bitrate={bitrate} "
    "iframeinterval={keyframes} idrinterval={keyframes} insert-sps-pps=true insert-vui=true "
    "profile=4 maxperf-enable=true"
)
HARDWARE_SLICES = f"bit-packetization=true slice-header-spacing={PAYLOAD_BYTES}"
_SOUND_CAPS = "audio/x-raw,format=S16LE,layout=interleaved,rate=48000,channels=2"
_SOUND_ENCODERS = {"aac": "avenc_aac bitrate=192000", "opus": "opusenc", "pcm_s16le": "identity"}
_QUEUE = "queue max-size-buffers=0 max-size-time=0 max-size-bytes=16000000"
"""Roomy, so that a muxer that waits for one track never holds up the other."""
_FRAME_WAIT_S = 0.2
_FINISH_WAIT_S = 60


@lru_cache(maxsize=None)
def encodes_in_hardware(size: Size) -> bool:
    """Only a trial tells: an Orin Nano has the element, but no encoder behind it."""
    frame = "videotestsrc num-buffers=1 ! video/x-raw,format=I420,width={},height={}".format(*size)
    encoder = HARDWARE_ENCODER.format(bitrate=10**6, keyframes=1)
    try:
        with Pipeline(f"{frame} ! {encoder} ! appsink name=out sync=false") as trial:
            return trial.pull(NETWORK_TIMEOUT_S) is not None
    except (OSError, EdgesrError):
        return False


def _source(encoding: Encoding) -> str:
    return f'appsrc name=video format=time caps="{caps_for(encoding)}"'


def _encoder(codec: str, encoding: Encoding) -> str:
    bitrate, keyframes = encoding.bitrate_or_ample, encoding.keyframe_every
    if codec == "mjpeg":
        return "jpegenc quality=95"
    if codec == "vp8":
        return f"vp8enc deadline=1 target-bitrate={bitrate} keyframe-max-dist={keyframes}"
    if encodes_in_hardware(encoding.size):
        return f"{HARDWARE_ENCODER.format(bitrate=bitrate, keyframes=keyframes)} ! h264parse"
    quality = f"pass=qual quantizer={QUALITY} vbv-buf-capacity=0"
    rate = f"bitrate={max(1, bitrate // 1000)}" if encoding.bitrate else quality
    return (
        f"x264enc speed-preset=veryfast tune=zerolatency key-int-max={keyframes} {rate} ! h264parse"
    )


def _muxer(container: Container, live: bool) -> str:
    if container.name == "rtsp":
        return "rtspclientsink name=mux protocols=tcp latency=0"
    layout = f"fragment-duration={FRAGMENT_MS}" if live else "faststart=true"
    element = {"mp4": f"mp4mux {layout}", "mov": f"qtmux {layout}"}.get(container.name)
    return f"{element or container.name + 'mux'} name=mux ! fdsink name=file sync=false async=false"


class Writer(Closing):
    """Writes to an absolute path, an address or a file descriptor. Raises OSError.

    `sound` is the path or address of a video whose first sound track goes along, in stereo.
    """

    def __init__(
        self,
        target: Union[str, int],
        container: Container,
        encoding: Encoding,
        sound: Optional[str] = None,
    ) -> None:
        self._is_jpeg = container.video == "mjpeg"
        self._matrix = BT601 if self._is_jpeg else encoding.tags.matrix
        self._sound: Optional[Pipeline] = None
        self._sound_reached = -math.inf
        # AVI counts frames, so a gap needs copies.
        steady = "videorate ! " if container.name == "avi" else ""
        encoder = _encoder(container.video, encoding)
        parts = [
            _muxer(container, encoding.live),
            f"{_source(encoding)} ! {steady}{encoder} ! {_QUEUE} ! mux.",
        ]
        with ExitStack() as stack:
            settings: Dict[str, Any] = {"mux": {"location": target}}
            if container.name != "rtsp":
                if isinstance(target, str):
                    target = os.open(target, os.O_WRONLY | os.O_CREAT)
                    stack.callback(os.close, target)
                settings = {"file": {"fd": target}}
            if sound:
                reading = (
                    "uridecodebin name=in caps=audio/x-raw expose-all-streams=false ! audioconvert"
                    f" ! audioresample ! {_SOUND_CAPS} ! appsink name=out sync=false max-buffers=8"
                )
                self._sound = stack.enter_context(Pipeline(reading, **{"in": address_of(sound)}))
                parts.append(
                    f"appsrc name=sound format=time caps={_SOUND_CAPS} ! audioconvert ! "
                    f"{_SOUND_ENCODERS[container.sound]} ! {_QUEUE} ! mux."
                )
            self._pipeline = stack.enter_context(Pipeline(" ".join(parts), **settings))
            self._resources = stack.pop_all()

    def write(self, bgr: np.ndarray, time: float, duration: float) -> None:
        self._pipeline.push("video", pack(bgr, self._matrix, self._is_jpeg), time, duration)
        self._copy_sound_until(time + duration)

    def _copy_sound_until(self, time: float) -> None:
        while self._sound and self._sound_reached < time:
            sample = self._sound.next_sample()
            if sample is None:
                self._end_sound()
            else:
                begins, length = time_of(sample), seconds(sample.get_buffer().duration)
                self._pipeline.push("sound", content(sample), begins, length)
                self._sound_reached = self._sound_reached if begins is None else begins

    def _end_sound(self) -> None:
        if self._sound:
            self._pipeline["sound"].emit("end-of-stream")
            self._sound = None

    def finish(self, all_sound: bool) -> None:
        """`all_sound` keeps sound that goes on after the last frame."""
        self._pipeline["video"].emit("end-of-stream")
        if all_sound:
            self._copy_sound_until(math.inf)
        self._end_sound()
        if not self._pipeline.check(_FINISH_WAIT_S):
            raise OSError(errno.ETIMEDOUT, "GStreamer did not finish")
        self.close()

    def close(self) -> None:
        self._resources.close()


class Encoder(Closing):
    """H.264 for the link. x264 gives each frame at once."""

    def __init__(self, encoding: Encoding) -> None:
        bitrate, self._matrix = encoding.bitrate_or_ample, encoding.tags.matrix
        encoder = (
            f"x264enc speed-preset={LINK_PRESET} tune=zerolatency threads=1 aud=false "
            f'bitrate={max(2, bitrate // 1000)} option-string="{x264_for_link(bitrate)}"'
        )
        if encodes_in_hardware(encoding.size):
            encoder = HARDWARE_ENCODER.format(bitrate=bitrate, keyframes=LINK_KEYFRAME_EVERY)
            encoder = f"{encoder} {HARDWARE_SLICES}"
        self._pipeline = Pipeline(
            f"{_source(encoding)} ! {encoder} ! video/x-h264,stream-format=byte-stream ! "
            "appsink name=out sync=false"
        )

    def encode(self, bgr: np.ndarray, time: float) -> List[Coded]:
        self._pipeline.push("video", pack(bgr, self._matrix), time)
        frames, sample = [], self._pipeline.pull(_FRAME_WAIT_S)
        while sample is not None:
            frames.append(Coded(content(sample), time_of(sample)))
            sample = self._pipeline.pull(0)
        return frames

    def close(self) -> None:
        self._pipeline.close()
