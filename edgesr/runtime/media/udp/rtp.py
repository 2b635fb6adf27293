"""RTP's header (RFC 3550), and putting its packets back in order."""

import struct
from collections import deque
from typing import Deque, Dict, Iterator, NamedTuple, Optional, Tuple

from ..coding import CLOCK_HZ

HEADER = struct.Struct(">BBHII")
JPEG_TYPE, MPEGTS_TYPE, DYNAMIC_TYPE = 26, 33, 96
FIRST_WAIT_S, LONGEST_WAIT_S = 0.02, 0.2
"""How long packets wait for one that is missing. The wait doubles when one comes later still."""
MAX_GAP = 3000
"""A sequence number further off than this is another run of the sender."""


class Packet(NamedTuple):
    marker: bool
    """Set on a frame's last packet."""
    payload_type: int
    sequence: int
    timestamp: int
    source: int
    payload: bytes

    @property
    def time(self) -> float:
        return self.timestamp / CLOCK_HZ

    def to_bytes(self) -> bytes:
        second = self.marker << 7 | self.payload_type
        fields = self.sequence % 2**16, self.timestamp % 2**32, self.source
        return HEADER.pack(0x80, second, *fields) + self.payload


def parse(datagram: bytes) -> Optional[Packet]:
    if len(datagram) <= HEADER.size or datagram[0] >> 6 != 2:
        return None
    first, second, sequence, timestamp, source = HEADER.unpack_from(datagram)
    start = HEADER.size + 4 * (first & 0x0F)
    if first & 0x10:  # an extension, which gives its length in words
        start += 4 + 4 * int.from_bytes(datagram[start + 2 : start + 4], "big")
    end = len(datagram) - (datagram[-1] if first & 0x20 else 0)
    if start >= end:
        return None
    return Packet(second > 0x7F, second & 0x7F, sequence, timestamp, source, datagram[start:end])


def _distance(number: int, origin: int, bits: int) -> int:
    """Signed, on a counter that wraps."""
    return (number - origin + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)


class Reorderer:
    """Gives packets in order from `first` on. It holds them only while one is missing."""

    def __init__(self, first: Packet) -> None:
        self._first, self._timestamp = first, first.timestamp
        self._next = first.sequence  # does not wrap
        self._held: Dict[int, Tuple[Packet, float]] = {}
        self._given_up: Deque[int] = deque(maxlen=256)
        self._wait_s = FIRST_WAIT_S

    def belongs(self, packet: Packet) -> bool:
        if (packet.source, packet.payload_type) != (self._first.source, self._first.payload_type):
            return False
        ahead = _distance(packet.sequence, self._next, 16)
        is_recent = abs(_distance(packet.timestamp, self._timestamp, 32)) < CLOCK_HZ
        return abs(ahead) < MAX_GAP and (ahead >= 0 or is_recent)

    def add(self, packet: Packet, now: float) -> bool:
        """False if it is late or repeated."""
        number = self._next + _distance(packet.sequence, self._next, 16)
        if number in self._given_up:
            self._wait_s = min(2 * self._wait_s, LONGEST_WAIT_S)
        if number < self._next or number in self._held:
            return False
        self._held[number] = packet, now
        return True

    @property
    def deadline(self) -> Optional[float]:
        """When the missing packet will be given up."""
        return min(came for _, came in self._held.values()) + self._wait_s if self._held else None

    def due(self, now: float) -> Iterator[Tuple[Packet, int]]:
        """Each packet, with the number of those lost just before it."""
        while self._held:
            lost = 0
            if self._next not in self._held:
                if now < (self.deadline or 0):
                    return
                lost = min(self._held) - self._next
                self._given_up.extend(range(self._next, self._next + lost))
            packet, _ = self._held.pop(self._next + lost)
            self._next, self._timestamp = self._next + lost + 1, packet.timestamp
            yield packet, lost
