"""JPEG in RTP (RFC 2435), which leaves out the file's headers."""

import struct
from functools import lru_cache
from typing import Iterator, List, Tuple

import cv2
import numpy as np

from ...common.closing import Closing
from ..coding import Coded, Decoded
from .rtp import Packet

_TABLES, _HUFFMAN, _FRAME, _RESTARTS, _SCAN = 0xDB, 0xC4, 0xC0, 0xDD, 0xDA
_HAS_RESTARTS, _SENDS_TABLES = 64, 128
_SAMPLING = (0x21, 0x22)  # of luma, in types 0 and 1


def _segment(marker: int, body: bytes) -> bytes:
    return struct.pack(">BBH", 0xFF, marker, len(body) + 2) + body


@lru_cache(maxsize=None)
def _standard(marker: int, quality: int = 50) -> bytes:
    """The RFC's tables are libjpeg's, so they are taken from a picture that it writes."""
    settings = [cv2.IMWRITE_JPEG_QUALITY, quality]
    data = cv2.imencode(".jpg", np.zeros((8, 8, 3), np.uint8), settings)[1].tobytes()
    found, at = b"", 2
    while data[at + 1] != _SCAN:
        start, at = at, at + 2 + int.from_bytes(data[at + 2 : at + 4], "big")
        found += data[start:at] if data[start + 1] == marker else b""
    return found


def starts_jpeg(payload: bytes) -> bool:
    is_first = len(payload) > 16 and payload[1:4] == bytes(3)
    return is_first and payload[4] & ~_HAS_RESTARTS < 2 and all(payload[5:8])


class JpegJoiner:
    """Joins payloads into JPEG files. One that lacks a packet is dropped."""

    codec = "jpeg"

    def __init__(self) -> None:
        self._header, self._scan, self._tables = b"", bytearray(), b""

    def add(self, packet: Packet, after_loss: bool) -> Iterator[Coded]:
        payload = packet.payload
        if starts_jpeg(payload):
            self._header, start = self._header_of(payload)
            self._scan = bytearray(payload[start:])
        elif after_loss or len(payload) < 8 or payload[1:4] != len(self._scan).to_bytes(3, "big"):
            self._header = b""
        else:
            self._scan += payload[12 if payload[4] & _HAS_RESTARTS else 8 :]
            self._header = self._header if len(self._scan) < 2**24 - 2**16 else b""
        if packet.marker and self._header:
            yield Coded(self._header + bytes(self._scan) + b"\xff\xd9", packet.time)
        if packet.marker or not self._header:
            self._header, self._scan = b"", bytearray()

    def _header_of(self, payload: bytes) -> Tuple[bytes, int]:
        """The file's header, and where the payload's own headers end."""
        kind, quality, width, height = payload[4:8]
        at, restarts = 8, b""
        if kind & _HAS_RESTARTS:
            at, restarts = 12, _segment(_RESTARTS, payload[8:10])
        if quality < _SENDS_TABLES:
            self._tables = _standard(_TABLES, min(quality, 99))
        else:
            length = int.from_bytes(payload[at + 2 : at + 4], "big")
            sent, at = payload[at + 4 : at + 4 + length], at + 4 + length
            if sent:  # else the last ones hold. FFmpeg sends one table for luma and chroma.
                self._tables = _segment(_TABLES, b"\0" + sent[:64] + b"\1" + sent[-64:])
        planes = bytes([3, 1, _SAMPLING[kind & 1], 0, 2, 0x11, 1, 3, 0x11, 1])
        segments = [
            self._tables,
            restarts,
            _segment(_FRAME, struct.pack(">BHH", 8, 8 * height, 8 * width) + planes),
            _standard(_HUFFMAN),
            _segment(_SCAN, bytes([3, 1, 0, 2, 0x11, 3, 0x11, 0, 63, 0])),
        ]
        return b"\xff\xd8" + b"".join(segments), at


class JpegDecoder(Closing):
    def decode(self, coded: Coded) -> List[Decoded]:
        pixels = cv2.imdecode(np.frombuffer(coded.data, np.uint8), cv2.IMREAD_COLOR)
        return [] if pixels is None else [Decoded(pixels, coded.time)]
