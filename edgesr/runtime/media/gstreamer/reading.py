"""Decoding files and single frames."""

from typing import Any, Dict, Iterator, List, Optional

from ...common.closing import Closing
from ...common.errors import EdgesrError
from ..coding import Coded, Decoded
from .pipeline import Gst, Pipeline, seconds
from .raw import TO_APPSINK, fraction, unpack

HARDWARE_DECODER = "nvv4l2decoder disable-dpb=true ! nvvidconv"
_CAPS_AND_PARSERS = {
    "h264": ("video/x-h264,stream-format=byte-stream,alignment=au", "h264parse"),
    "hevc": ("video/x-h265,stream-format=byte-stream,alignment=au", "h265parse"),
    "mpeg2video": ("video/mpeg,mpegversion=2,systemstream=false", "mpegvideoparse"),
    "mpeg4": ("video/mpeg,mpegversion=4,systemstream=false", "mpeg4videoparse"),
}
_FRAME_WAIT_S = 0.1
"""How long a frame may take to decode before it is left for the next call."""

# decodebin would choose these on a Jetson, and their frames are not in ordinary memory.
for _name in ("nvv4l2decoder", "nvjpegdec", "omxh264dec", "omxh265dec", "omxmpeg4videodec"):
    _factory = Gst.ElementFactory.find(_name)
    if _factory:
        _factory.set_rank(Gst.Rank.NONE)


def address_of(target: str) -> Dict[str, str]:
    return {"uri": target if "://" in target else Gst.filename_to_uri(target.encode())}


def time_of(sample: Any) -> Optional[float]:
    """From the start of the file."""
    return seconds(sample.get_segment().to_running_time(Gst.Format.TIME, sample.get_buffer().pts))


class Reader(Closing):
    """The video of an absolute path or an address. Raises `failure` if there is none."""

    def __init__(self, target: str, failure: EdgesrError) -> None:
        self._pipeline = Pipeline(
            "uridecodebin name=in ! videoconvert ! videoflip video-direction=auto ! "
            f"{TO_APPSINK} max-buffers=2",
            **{"in": address_of(target)},
        )
        try:
            self._first = self._pipeline.next_sample()
        except OSError:
            self._first = None
        if self._first is None:
            self.close()
            raise failure
        caps, source = self._first.get_caps(), self._pipeline["in"]
        self.size = tuple(caps.get_structure(0).get_value(side) for side in ("width", "height"))
        self.fps = float(fraction(caps, "framerate")) or None
        length = max(source.srcpads[0].query_duration(Gst.Format.TIME)[1], 0) / Gst.SECOND
        self.count = round(length * (self.fps or 0)) or None
        kinds = [pad.query_caps(None).get_structure(0).get_name() for pad in source.srcpads]
        self.has_sound = "audio/x-raw" in kinds

    def is_cut_short(self) -> bool:
        """GStreamer tells only on reaching the cut."""
        return False

    def frames(self) -> Iterator[Optional[Decoded]]:
        """None stands for a part that cannot be read."""
        sample, self._first = self._first, None
        try:
            while sample is not None:
                yield unpack(sample)._replace(time=time_of(sample))
                sample = self._pipeline.next_sample()
        except OSError:
            yield None

    def close(self) -> None:
        self._pipeline.close()


class Decoder(Closing):
    """Decodes a lossy stream, hiding what is missing as well as it can."""

    def __init__(self, codec: str, hardware: bool = False) -> None:
        caps, parser = _CAPS_AND_PARSERS[codec]
        # More threads would turn concealment off, or add delay.
        decoder = f"avdec_{codec.replace('hevc', 'h265')} max-threads=1 output-corrupt=true"
        if hardware:
            decoder = f"{parser} ! {HARDWARE_DECODER}"
        elif codec.startswith("mpeg"):  # h264parse would drop a frame that lost its first slice
            decoder = f"{parser} ! {decoder}"
        self._description = f"appsrc name=in format=time caps={caps} ! {decoder} ! {TO_APPSINK}"
        self._pipeline = Pipeline(self._description)

    def decode(self, coded: Coded) -> List[Decoded]:
        frames = []
        try:
            self._pipeline.push("in", coded.data, coded.time)
            sample = self._pipeline.pull(_FRAME_WAIT_S)
            while sample is not None:
                frames.append(unpack(sample))
                sample = self._pipeline.pull(0)
        except (OSError, EdgesrError):  # a decoder gives up after many damaged frames
            self.close()
            self._pipeline = Pipeline(self._description)
        return frames

    def close(self) -> None:
        self._pipeline.close()
