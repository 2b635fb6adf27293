"""Telling what arrives on a port, and following one sender at a time. It has no clock or socket."""

from collections import deque
from typing import Any, Deque, Iterator, List, Optional, Tuple

from ..coding import Coded
from . import rtp
from .jpeg import JpegJoiner, starts_jpeg
from .mpegts import SIZE, Demuxer, first_cell
from .nal import NalJoiner, codec_starting_in

SILENT_S = 0.25
"""Another sender is taken once the present one has been silent this long."""
BACKLOG = 2048
"""So many datagrams of another sender are kept, for its first keyframe is among them."""


class Counts:
    def __init__(self) -> None:
        self.received = self.lost = self.ignored = 0


class _TsJoiner(Demuxer):
    def add(self, packet: Any, after_loss: bool = False) -> Iterator[Coded]:
        return super().add(packet.payload)


def _joiner_for(packet: rtp.Packet) -> Any:
    """What joins this kind of payload into frames, if decoding can start here."""
    if packet.payload_type == rtp.JPEG_TYPE and starts_jpeg(packet.payload):
        return JpegJoiner()
    if len(packet.payload) % SIZE == 0 and first_cell(packet.payload) == 0:
        is_mpegts = packet.payload_type == rtp.MPEGTS_TYPE or len(packet.payload) > SIZE
        return _TsJoiner() if is_mpegts else None
    codec = codec_starting_in(packet.payload)
    return NalJoiner(codec) if codec else None


class _RtpStream:
    def __init__(self, first: rtp.Packet, joiner: Any, counts: Counts) -> None:
        self._order, self.joiner, self._counts = rtp.Reorderer(first), joiner, counts

    @property
    def deadline(self) -> Optional[float]:
        return self._order.deadline

    def add(self, datagram: bytes, sender: Any, now: float) -> bool:
        packet = rtp.parse(datagram)
        if packet is None or not self._order.belongs(packet):
            return False
        if self._order.add(packet, now):
            self._counts.received += 1
        else:
            self._counts.ignored += 1
        return True

    def due(self, now: float) -> Iterator[Coded]:
        for packet, lost in self._order.due(now):
            self._counts.lost += lost
            yield from self.joiner.add(packet, lost > 0)


class _TsStream:
    """Bare datagrams have no numbers, so they cannot be put back in order."""

    deadline = None

    def __init__(self, sender: Any, counts: Counts) -> None:
        self._sender, self.joiner, self._counts = sender, Demuxer(), counts
        self._frames: List[Coded] = []

    def add(self, datagram: bytes, sender: Any, now: float) -> bool:
        if sender != self._sender or (len(datagram) > 3 * SIZE and first_cell(datagram) is None):
            return False
        before = self.joiner.gaps
        self._frames += self.joiner.add(datagram)
        self._counts.received += 1
        self._counts.lost += self.joiner.gaps - before
        return True

    def due(self, now: float) -> Iterator[Coded]:
        frames, self._frames = self._frames, []
        return iter(frames)


class Receiver:
    def __init__(self) -> None:
        self.counts = Counts()
        self.senders = 0
        """How many have been followed, a restarted one counting again."""
        self._stream: Any = None
        self._successor: Any = None
        self._backlog: Deque[Tuple[bytes, Any]] = deque(maxlen=BACKLOG)
        self._heard = -SILENT_S

    @property
    def codec(self) -> Optional[str]:
        return self._stream.joiner.codec if self._stream else None

    @property
    def deadline(self) -> Optional[float]:
        """When `due` may have more to give, even if nothing comes."""
        return self._stream.deadline if self._stream else None

    def add(self, datagram: bytes, sender: Any, now: float) -> None:
        if self._stream and self._stream.add(datagram, sender, now):
            self._heard, self._successor = now, None
            self._backlog.clear()
            return
        self.counts.ignored += 1
        if self._successor is None:
            self._successor = self._stream_starting_in(datagram, sender)
        self._backlog.append((datagram, sender))

    def due(self, now: float) -> Iterator[Coded]:
        """The frames that are complete, or have waited long enough. They are in `codec`."""
        if self._successor and now - self._heard >= SILENT_S:
            self._stream, self._successor, self._heard = self._successor, None, now
            self.senders += 1
            while self._backlog:
                if self._stream.add(*self._backlog.popleft(), now):
                    self.counts.ignored -= 1
        if self._stream:
            yield from self._stream.due(now)

    def _stream_starting_in(self, datagram: bytes, sender: Any) -> Any:
        packet = rtp.parse(datagram)
        joiner = _joiner_for(packet) if packet else None
        if packet and joiner:
            return _RtpStream(packet, joiner, self.counts)
        return None if first_cell(datagram) is None else _TsStream(sender, self.counts)

    def advice(self) -> str:
        """Why datagrams may be giving no frame."""
        packets = [rtp.parse(datagram) for datagram, _ in list(self._backlog)[-8:]]
        packet = packets[-1] if packets else None
        if packet and sum(bool(p and p.source == packet.source) for p in packets) > 1:
            return (
                f"It is RTP of payload type {packet.payload_type}. If that is H.264 or H.265, its "
                "parameter sets have not come: have the sender repeat them every second (ffmpeg: "
                "-g 25 -bsf:v dump_extra, or h264_mp4toannexb with -c copy; GStreamer: "
                "config-interval=1). Other codecs are not supported."
            )
        if self._backlog:
            return (
                f"It is neither RTP nor MPEG-TS, and starts with {self._backlog[-1][0][:4]!r}. "
                "Send H.264, H.265 or JPEG in RTP, or MPEG-TS. If the sender is an older edgesr, "
                "update it."
            )
        if self.codec is None:
            return "It is MPEG-TS without video in H.264, H.265, MPEG-2 or MPEG-4. Send one."
        return f"It is {self.codec}, but no keyframe has decoded. Have the sender send more."
