"""Carrying a video's sound over to its restored copy."""

import logging
import math
from contextlib import suppress
from typing import Any, Dict

import av

from ...common.closing import Closing
from ..coding import Container
from .reading import open_input, start_of

log = logging.getLogger(__name__)

_COPIED = {
    "mp4": ("aac", "mp3float"),
    "mov": ("aac", "mp3float"),
    "matroska": ("aac", "mp3float", "opus", "vorbis", "flac"),
    "webm": ("opus", "vorbis"),
    "mpegts": ("aac", "mp3float"),
    "avi": ("mp3float", "pcm_s16le"),
}
"""By the decoder's name: what each container holds and browsers play. The rest is converted."""
_RATE_HZ = 48_000
_BITRATE_A_CHANNEL = 96_000
_LEAD_IN_S = 0.1
"""Packets this far before the start prime the decoder. Earlier ones were trimmed off."""


class Sound(Closing):
    """Adds each sound track of `source` to `output`, and fills them in step with the video."""

    def __init__(self, source: str, output: Any, container: Container) -> None:
        self._input, self._output = open_input(source), output
        self._start, self._reached = start_of(self._input), -math.inf
        self._copied: Dict[int, Any] = {}
        self._converted: Dict[int, Any] = {}
        tracks = [track for track in self._input.streams.audio if track.codec_context]
        if len(tracks) < len(self._input.streams.audio):
            log.warning("A sound track is in a format that cannot be decoded, and is left out.")
        for track in tracks:
            self._add(track, container)
        self._packets = self._input.demux(*tracks) if tracks else iter(())

    def _add(self, track: Any, container: Container) -> None:
        output, context = self._output, track.codec_context
        if context.name in _COPIED.get(container.name, ()):
            if hasattr(output, "add_stream_from_template"):
                added = output.add_stream_from_template(track)
            else:  # PyAV 12
                added = output.add_stream(template=track)
            self._copied[track.index] = added
        else:
            codec = {"opus": "libopus"}.get(container.sound, container.sound)
            layout = {1: "mono", 6: "5.1", 8: "7.1"}.get(len(context.layout.channels), "stereo")
            added = self._converted[track.index] = output.add_stream(codec, _RATE_HZ)
            added.codec_context.layout = layout
            added.codec_context.bit_rate = _BITRATE_A_CHANNEL * len(av.AudioLayout(layout).channels)
        if track.language:
            added.metadata["language"] = track.language

    def copy_until(self, time: float) -> None:
        while self._reached < time:
            packet = next(self._packets, None)
            if packet is None:
                return
            if packet.pts is not None and packet.dts is not None:
                shift = round(self._start / float(packet.time_base))
                packet.pts, packet.dts = packet.pts - shift, packet.dts - shift
                begins = packet.pts * float(packet.time_base)
                if begins >= -_LEAD_IN_S:
                    self._reached = begins
                    # A damaged packet, or one out of order, costs only itself.
                    with suppress(ValueError):
                        self._write(packet)

    def _write(self, packet: Any) -> None:
        index = packet.stream.index
        if index in self._copied:
            packet.stream = self._copied[index]
            self._output.mux(packet)
        else:
            for frame in packet.decode():
                self._output.mux(self._converted[index].encode(frame))

    def finish(self, to_its_end: bool) -> None:
        if to_its_end:
            self.copy_until(math.inf)
        for track in self._converted.values():
            self._output.mux(track.encode(None))

    def close(self) -> None:
        self._input.close()
