"""Decoding files, network streams and single frames."""

from contextlib import suppress
from fractions import Fraction
from typing import Any, Iterator, List, Optional

import av
import numpy as np

from ...common.closing import Closing
from ...common.errors import EdgesrError
from ...common.limits import MAX_PIXELS, check_size
from ..coding import CLOCK_HZ, NETWORK_TIMEOUT_S, Coded, Decoded
from ..colours import Tags, from_planes

_RELEASE = int(av.__version__.split(".")[0])
_FULL_RANGE = 2
_PLANAR = {f"yuv{full}{chroma}p" for full in ("", "j") for chroma in (420, 422, 444)}
_DECLARE_THEIR_LENGTH = {"mov", "matroska", "avi"}
_MISSING_S = 0.25
"""A whole file's packets may end this long before its header says."""


def open_input(target: str) -> Any:
    # Before release 19, a title that is not UTF-8 is an error.
    settings: Any = {"metadata_errors": "ignore"} if _RELEASE < 19 else {}
    if "://" in target:
        settings["options"] = {"rtsp_flags": "prefer_tcp", "analyzeduration": "500000"}
        settings["timeout"] = 2 * NETWORK_TIMEOUT_S, NETWORK_TIMEOUT_S
    return av.open(target, **settings)


def start_of(container: Any) -> float:
    return (container.start_time or 0) / av.time_base


def _bgr(frame: Any) -> np.ndarray:
    check_size(frame.width, frame.height, "The video")
    if frame.format.is_rgb or len(frame.format.components) < 3:
        return np.ascontiguousarray(frame.to_ndarray(format="bgr24"))
    matrix, full_range = frame.colorspace, frame.color_range == _FULL_RANGE
    if frame.format.name not in _PLANAR:
        # Naming one range on both sides leaves the values as they are.
        frame = frame.reformat(format="yuv444p", src_color_range=1, dst_color_range=1)
    planes = [
        np.ndarray((plane.height, plane.width), np.uint8, plane, strides=(plane.line_size, 1))
        for plane in frame.planes
    ]
    return from_planes(planes, matrix, full_range or "j" in frame.format.name)


def _tags(context: Any, pixel_shape: Any) -> Tags:
    shape = Fraction(pixel_shape.numerator, pixel_shape.denominator) if pixel_shape else Fraction(1)
    return Tags(shape, context.colorspace, context.color_primaries, context.color_trc)


def _display_matrix(frame: Any) -> Optional[np.ndarray]:
    """The top left 2x2 of it, which turns and mirrors."""
    data = frame.side_data.get("DISPLAYMATRIX")
    return None if data is None else np.frombuffer(bytes(data), np.int32)[[0, 1, 3, 4]]


def _upright(decoded: Decoded, matrix: np.ndarray) -> Decoded:
    pixels, tags = decoded.pixels, decoded.tags
    across, down = matrix[0], matrix[3]
    if abs(matrix[1]) > abs(matrix[0]):
        pixels, tags = pixels.swapaxes(0, 1), tags._replace(pixel_shape=1 / tags.pixel_shape)
        across, down = matrix[2], matrix[1]
    pixels = pixels[:: -1 if down < 0 else 1, :: -1 if across < 0 else 1]
    return decoded._replace(pixels=np.ascontiguousarray(pixels), tags=tags)


def _rate(rate: Any) -> Optional[float]:
    """Some streams report 0, or their 90 kHz clock."""
    return float(rate) if rate and 0 < float(rate) <= 1000 else None


class Reader(Closing):
    """The video of an absolute path or an address. Raises `failure` if there is none."""

    def __init__(self, target: str, failure: EdgesrError, live: bool = False) -> None:
        try:
            self._container = container = open_input(target)
        except av.FFmpegError:
            raise failure from None  # FFmpeg's message repeats the address, with its password
        stream: Any = next(iter(container.streams.video), None)
        if stream is None or stream.codec_context is None:
            container.close()
            raise failure
        self._stream: Any = stream
        self._target, self._format = target, container.format.name.split(",")[0]
        context = stream.codec_context
        self.size = context.width, context.height
        # Slice threads turn concealment off, and each frame thread is a frame of delay.
        context.thread_type, context.thread_count = "FRAME", 1 if live else 0
        context.options = {"max_pixels": str(MAX_PIXELS)}
        mean = _rate(stream.average_rate) if container.duration else None  # raw streams claim 25
        self.fps = mean or _rate(stream.guessed_rate)
        seconds = (container.duration or 0) / av.time_base
        self.count = stream.frames or round(seconds * (self.fps or 0)) or None
        self.has_sound = bool(container.streams.audio)

    def is_cut_short(self) -> bool:
        """FFmpeg reads a cut file to its end without a word, so compare that with the header."""
        if self._format not in _DECLARE_THEIR_LENGTH:
            return False
        declared = (self._container.duration or 0) / av.time_base
        if self._format == "avi":  # FFmpeg shortens the duration to what it finds
            declared = self._stream.frames * float(self._stream.time_base)
        # A look at the last packets clears most files, but misses a long subtitle, for one.
        return all(self._end(after) < declared - _MISSING_S for after in (declared, 0))

    def _end(self, after: float) -> float:
        end = 0.0
        with open_input(self._target) as container, suppress(av.FFmpegError):
            if after:
                container.seek(int(after * av.time_base))
            for packet in container.demux():
                stamp = packet.dts if packet.pts is None else packet.pts
                if stamp is not None and not packet.is_corrupt:
                    end = max(end, (stamp + (packet.duration or 0)) * float(packet.time_base))
        return end

    def frames(self) -> Iterator[Optional[Decoded]]:
        """None stands for a part that cannot be read. Times count from the file's start."""
        stream, start = self._stream, start_of(self._container)
        tick, matrix, first = float(stream.time_base), None, True
        try:
            for packet in self._container.demux(stream):
                try:
                    frames = packet.decode()
                except av.FFmpegError:
                    yield None
                    continue
                for frame in frames:
                    # AVI stores no time of showing, and FFmpeg's guess is out of order.
                    stamp = frame.dts if self._format == "avi" else frame.pts
                    if first:
                        matrix, first = _display_matrix(frame), False
                        start = (stamp or 0) * tick if self._format == "avi" else start
                    decoded = Decoded(
                        _bgr(frame),
                        None if stamp is None else stamp * tick - start,
                        1 / (_rate(stream.guessed_rate) or self.fps or np.inf) or None,
                        _tags(stream.codec_context, stream.sample_aspect_ratio),
                    )
                    yield decoded if matrix is None else _upright(decoded, matrix)
        except av.FFmpegError:
            yield None

    def close(self) -> None:
        self._container.close()


class Decoder(Closing):
    """Decodes a lossy stream, hiding what is missing as well as it can."""

    def __init__(self, codec: str) -> None:
        self._context: Any = av.CodecContext.create(codec, "r")
        self._context.thread_count = 1  # see Reader
        self._context.options = {"flags": "+output_corrupt", "max_pixels": str(MAX_PIXELS)}

    def decode(self, coded: Coded) -> List[Decoded]:
        context, packet = self._context, av.Packet(len(coded.data))
        packet.update(coded.data)  # a packet of FFmpeg's own has the padding that decoders need
        packet.pts = None if coded.time is None else round(coded.time * CLOCK_HZ)
        try:
            return [
                Decoded(
                    _bgr(frame),
                    None if frame.pts is None else frame.pts / CLOCK_HZ,
                    tags=_tags(context, context.sample_aspect_ratio),
                )
                for frame in context.decode(packet)
            ]
        except (av.FFmpegError, EdgesrError):  # damage can claim any size
            return []
