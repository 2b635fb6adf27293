"""The two ends of udp://HOST:PORT. Nothing is resent, so loss is hidden and then repaired."""

import logging
import os
import select
import socket
import time
from collections import deque
from contextlib import ExitStack, suppress
from typing import Any, Deque, Dict, Iterator, Optional, Tuple
from urllib.parse import urlsplit

from ..common.errors import EdgesrError
from ..common.sizes import size_of
from . import libraries
from .coding import CLOCK_HZ, PAYLOAD_BYTES, RTSP, Coded, Decoded, Encoding
from .colours import output_tags
from .frames import DEFAULT_FPS, BadFrame, Frame, Sink, Source, centred, even
from .intake import Intake
from .live import Feed, LiveSource
from .locations import Location
from .timing import RealTime, Timeline
from .udp import rtp
from .udp.bridging import Bridge
from .udp.jpeg import JpegDecoder
from .udp.nal import split_h264
from .udp.receiver import Receiver

log = logging.getLogger(__name__)

DEFAULT_BITRATE = 1_000_000
IP_AND_UDP_BYTES = 28
BURST = 16
BURST_PAUSE_S = 0.001
"""A large frame at once would overflow a default socket buffer."""
RATE_FRAMES = 20
RECEIVE_BUFFER_BYTES = 4 * 2**20
BATCH = 1024
IDLE_S = 0.1
RECENT_S = 3.0
PUZZLED_S = 3.0
"""Datagrams that give no frame for this long get a message."""


def _open_socket(where: Location) -> Tuple[socket.socket, Any]:
    """A UDP socket of the right family, and the address."""
    try:
        parts = urlsplit(where.text)
        if not (parts.hostname and parts.port):
            raise ValueError("it lacks a host or a port")
        found = socket.getaddrinfo(parts.hostname, parts.port, type=socket.SOCK_DGRAM)
    except (ValueError, OSError) as error:
        raise EdgesrError(
            f"Cannot use {where.text}: {error}. Give udp://HOST:PORT, like udp://127.0.0.1:5600."
        ) from error
    # A name such as localhost must mean the same address at both ends.
    family, kind, _, _, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
    return socket.socket(family, kind), address


class LinkSink(Sink):
    """Sends RTP H.264. A file goes at `fps`, or else in its own time.

    `bitrate` includes the packets' headers.
    """

    def __init__(
        self,
        where: Location,
        source: Source,
        bitrate: Optional[int] = None,
        fps: Optional[float] = None,
    ) -> None:
        libraries.software()  # says at once if there is none
        self._name, self._live, self._bitrate = where.name, source.live, bitrate or DEFAULT_BITRATE
        self._socket, self._address = _open_socket(where)
        self._timeline, self._real_time = Timeline(source), RealTime()
        self._period = 1 / fps if fps and not source.live else None
        self._fps = fps or source.fps or DEFAULT_FPS
        self._times: Deque[float] = deque(maxlen=RATE_FRAMES + 1)
        self._encoder: Any = None
        self._encoding: Optional[Encoding] = None
        self._id, self._sequence, self._epoch = (
            int.from_bytes(os.urandom(4), "big") for _ in range(3)
        )
        self._frames = self._bytes = 0
        self._seconds = 0.0

    def write(self, frame: Frame) -> None:
        shown = self._frames * self._period if self._period else self._timeline.time_of(frame)
        self._frames += 1
        self._follow_rate(shown)
        self._seconds = shown + 1 / self._fps
        size = even(size_of(frame.data))
        if max(size) > RTSP.longest_side:
            raise BadFrame(f"{size[0]}x{size[1]} is too large for H.264. Give a smaller --size.")
        encoding = Encoding(size, self._fps, output_tags(frame.tags, size), self._video_bitrate())
        if encoding != self._encoding:
            self._close_encoder()
            self._encoder, self._encoding = libraries.for_h264(size).Encoder(encoding), encoding
        coded_frames = self._encoder.encode(centred(frame.data, size), shown)
        if not self._live:
            self._real_time.wait(shown)
        for coded in coded_frames:
            self._send(coded)

    def _follow_rate(self, shown: float) -> None:
        """An encoder shares its bits out by the frame rate, which only the frames can tell."""
        times = self._times
        times.append(shown)
        if len(times) == times.maxlen or times[-1] - times[0] > 2:
            fps = min((len(times) - 1) / (times[-1] - times[0]), 1000)
            if abs(fps / self._fps - 1) > 0.15:
                self._fps = max(fps, 0.01)
            times.clear()
            times.append(shown)

    def _video_bitrate(self) -> int:
        """Packets are nearly full, except for the last of each half of a frame."""
        header_bits = 8 * (IP_AND_UDP_BYTES + rtp.HEADER.size)
        packets = self._bitrate / (8 * PAYLOAD_BYTES) + 1.1 * self._fps
        return round(max(self._bitrate - packets * header_bits, self._bitrate / 4))

    def _send(self, coded: Coded) -> None:
        payloads = split_h264(coded.data)
        stamp = self._epoch + round((coded.time or 0) * CLOCK_HZ)
        try:
            for count, payload in enumerate(payloads, 1):
                self._sequence += 1
                fields = rtp.DYNAMIC_TYPE, self._sequence, stamp, self._id, payload
                datagram = rtp.Packet(count == len(payloads), *fields).to_bytes()
                self._bytes += self._socket.sendto(datagram, self._address) + IP_AND_UDP_BYTES
                if count % BURST == 0:
                    time.sleep(BURST_PAUSE_S)
        except OSError as error:  # a radio link comes and goes
            raise BadFrame(
                f"Cannot send to {self._name}: {error.strerror}. Check the network."
            ) from error

    def summary(self) -> Dict[str, int]:
        return {"bitrate": round(8 * self._bytes / self._seconds) if self._seconds else 0}

    def _close_encoder(self) -> None:
        if self._encoder:
            self._encoder.close()

    def close(self) -> None:
        self._close_encoder()
        self._socket.close()


class LinkSource(LiveSource):
    """Listens for whatever `Receiver` knows. `hardware` asks for a Jetson's decoder."""

    def __init__(self, where: Location, intake: Intake, hardware: bool = False) -> None:
        if hardware:
            libraries.hardware().Decoder("h264", hardware).close()  # says at once what is missing
        self._library = libraries.hardware() if hardware else libraries.software()
        self._options = (True,) if hardware else ()
        self._receiver, self._decoding = Receiver(), ExitStack()
        self._decoder: Any = None
        self._decoder_is_for: Any = None
        self._bridge = Bridge()
        self._bytes, self._first_heard, self._last_heard = 0, 0.0, 0.0
        self._totals: Deque[Tuple[float, int]] = deque(maxlen=100)
        self._socket, address = _open_socket(where)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, RECEIVE_BUFFER_BYTES)
        self._socket.setblocking(False)
        try:
            self._socket.bind(address)
        except OSError as error:
            self._socket.close()
            raise EdgesrError(
                f"Cannot listen on {where.text}: {error.strerror}. Give a free port and an address "
                "of this machine; 0.0.0.0 stands for all of them."
            ) from error
        super().__init__(where.name, self._receive, intake)
        log.info("Listening for video on %s.", self.name)

    def counters(self) -> Dict[str, int]:
        counts = self._receiver.counts
        return {
            **super().counters(),
            "packets_received": counts.received,
            "packets_lost": counts.lost,
            "packets_ignored": counts.ignored,
            "bytes_received": self._bytes,
            "bitrate": self.bitrate(RECENT_S),
        }

    def bitrate(self, window_s: Optional[float] = None) -> int:
        if window_s is None:
            return round(8 * self._bytes / max(self._last_heard - self._first_heard, 1))
        since = time.monotonic() - window_s
        before = next((total for at, total in list(self._totals) if at >= since), self._bytes)
        return round(8 * (self._bytes - before) / window_s)

    def _receive(self) -> Feed:
        puzzled_since: Optional[float] = None
        warned = False
        with self._socket, self._decoding:
            while True:
                deadline = self._receiver.deadline
                wait_s = IDLE_S if deadline is None else max(deadline - time.monotonic(), 0)
                select.select([self._socket], [], [], wait_s)
                now = time.monotonic()
                if self._take_datagrams(now) and puzzled_since is None:
                    puzzled_since = now
                for decoded in self._decode(now):
                    puzzled_since, warned = None, False
                    yield decoded
                # What a sender leaves behind as it stops is no puzzle.
                since = self._last_heard if self._decoder else now
                if puzzled_since and since - puzzled_since > PUZZLED_S and not warned:
                    warned = True
                    log.warning(
                        "Data arrives on %s, but no video. %s", self.name, self._receiver.advice()
                    )
                yield None

    def _take_datagrams(self, now: float) -> bool:
        """Take all that have come before judging what is late: the delay may be ours."""
        before = self._bytes
        with suppress(BlockingIOError):
            for _ in range(BATCH):
                datagram, sender = self._socket.recvfrom(2**16)
                self._bytes += len(datagram) + IP_AND_UDP_BYTES
                self._receiver.add(datagram, sender, now)
        if self._bytes > before:
            self._first_heard, self._last_heard = self._first_heard or now, now
            if not self._totals or now - self._totals[-1][0] > IDLE_S:
                self._totals.append((now, before))
        return self._bytes > before

    def _decode(self, now: float) -> Iterator[Decoded]:
        receiver = self._receiver
        for coded in receiver.due(now):
            if self._decoder_is_for != (receiver.senders, receiver.codec):
                self._decoder_is_for = receiver.senders, receiver.codec
                self.reconnects = receiver.senders - 1
                log.info("Receiving %s on %s.", receiver.codec, self.name)
                self._decoding.close()
                self._bridge = Bridge()
                self._decoder = self._decoding.enter_context(
                    JpegDecoder()
                    if receiver.codec == "jpeg"
                    else self._library.Decoder(receiver.codec, *self._options)
                )
            for stand_in in self._bridge.before(coded) if receiver.codec == "h264" else ():
                self._decoder.decode(stand_in)
            yield from self._decoder.decode(coded)
