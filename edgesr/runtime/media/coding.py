"""What the two video libraries, PyAV and GStreamer, are asked for and give back.

Each has a package here with the same four classes. A `Reader` and a `Writer` work on files and
addresses. A `Decoder` and an `Encoder` work on single coded frames, for the UDP link.
"""

from typing import Dict, NamedTuple, Optional

import numpy as np

from ..common.errors import EdgesrError
from ..common.sizes import Size
from .colours import Tags

CLOCK_HZ = 90_000
"""The clock of RTP and MPEG-TS."""
NETWORK_TIMEOUT_S = 5
FRAGMENT_MS = 500
"""A live recording reaches the disk in pieces this long."""
QUALITY = 18
"""x264's constant rate factor, where no bit rate is given."""
BITS_A_PIXEL = 0.2
"""For encoders that have no such mode."""
PAYLOAD_BYTES = 1188
"""With RTP's header a packet has 1,200 bytes, which passes tunnels and radio links whole."""
LINK_KEYFRAME_EVERY = 10
LINK_PRESET = "faster"
"""Under loss it scores 0.4 dB more than veryfast, and the slower presets no more."""


class Decoded(NamedTuple):
    pixels: np.ndarray
    """uint8 BGR, upright."""
    time: Optional[float] = None
    """When it is shown, in seconds of the video's own clock."""
    duration: Optional[float] = None
    tags: Tags = Tags()


class Coded(NamedTuple):
    """One compressed frame."""

    data: bytes
    time: Optional[float]


class Container(NamedTuple):
    name: str
    """FFmpeg's name of the format."""
    video: str
    sound: str
    """The codec for sound that cannot be copied."""
    longest_side: int = 8192


CONTAINERS: Dict[str, Container] = {
    ".mp4": Container("mp4", "h264", "aac"),
    ".m4v": Container("mp4", "h264", "aac"),
    ".mov": Container("mov", "h264", "aac"),
    ".mkv": Container("matroska", "h264", "aac"),
    ".ts": Container("mpegts", "h264", "aac"),
    ".avi": Container("avi", "mjpeg", "pcm_s16le", 16382),
    ".webm": Container("webm", "vp8", "opus", 16382),
}
RTSP = Container("rtsp", "h264", "aac")


class Encoding(NamedTuple):
    size: Size
    fps: float
    tags: Tags
    bitrate: Optional[int] = None
    """Bits a second. None asks for constant quality."""
    live: bool = False
    """No frame is held back, and what is written plays even if it is never finished."""

    @property
    def keyframe_every(self) -> int:
        return max(1, round(self.fps * (1 if self.live else 5)))

    @property
    def bitrate_or_ample(self) -> int:
        ample = BITS_A_PIXEL * self.size[0] * self.size[1] * self.fps
        return self.bitrate or int(min(max(ample, 500_000), 100_000_000))


def x264_for_link(bitrate: int) -> str:
    """Each packet is a slice that decodes alone, and frequent keyframes end any damage soon.

    A frame has at least two, since half of one is concealed far better than all of it.
    Bits go to faithful pixels and not to a look of detail, which is the receiver's job.
    """
    kbps = max(2, bitrate // 1000)
    return (
        f"keyint={LINK_KEYFRAME_EVERY}:scenecut=0:slices=2:slice-max-size={PAYLOAD_BYTES}:"
        f"vbv-maxrate={kbps}:vbv-bufsize={kbps // 2}:psy=0:aq-mode=0"
    )


def not_a_video(name: str) -> EdgesrError:
    return EdgesrError(
        f"{name} is cut short, damaged or not a video. Give a whole MP4, MKV, AVI or WebM file."
    )
