"""H.264 (RFC 6184) and H.265 (RFC 7798) in RTP. A frame is a series of NAL units."""

from typing import Iterator, List, Optional

from ..coding import PAYLOAD_BYTES, Coded
from .rtp import Packet

START_CODE = b"\0\0\1"
MAX_FRAME_BYTES = 16 * 2**20
# The types of NAL unit.
_SEI, _SPS, _PPS, _DELIMITER, _AGGREGATE, _FRAGMENT = 6, 7, 8, 9, 24, 28
_HEVC_VPS, _HEVC_AGGREGATE, _HEVC_FRAGMENT = 32, 48, 49
_FIRST, _LAST = 0x80, 0x40
_PROFILES = (66, 77, 88, 100, 110, 122, 244)


def _type(unit: bytes, hevc: bool) -> int:
    return unit[0] >> 1 if hevc else unit[0] & 0x9F


def _units(payload: bytes, hevc: bool) -> Iterator[bytes]:
    """The units of an aggregate, or the payload itself."""
    if _type(payload, hevc) != (_HEVC_AGGREGATE if hevc else _AGGREGATE):
        yield payload
        return
    at = 1 + hevc
    while at + 2 < len(payload):
        start, at = at + 2, at + 2 + int.from_bytes(payload[at : at + 2], "big")
        if start < at <= len(payload):
            yield payload[start:at]


def codec_starting_in(payload: bytes) -> Optional[str]:
    """Both codecs use the same payload types. Only their parameter sets tell them apart."""
    for unit in _units(payload, False):
        is_sps = _type(unit, False) == _SPS and 6 < len(unit) < 256
        if is_sps and unit[1] in _PROFILES and not unit[2] & 3:
            return "h264"
    for unit in _units(payload, True):
        if _type(unit, True) == _HEVC_VPS and unit[4:6] == b"\xff\xff":
            return "hevc"
    return None


class NalJoiner:
    """Joins payloads into frames. A frame comes out with its last packet, whatever it lacks."""

    def __init__(self, codec: str) -> None:
        self.codec, self._hevc = codec, codec == "hevc"
        self._frame, self._time = bytearray(), 0.0
        self._unit_start: Optional[int] = None  # of the unit whose fragments are coming

    def add(self, packet: Packet, after_loss: bool) -> Iterator[Coded]:
        if after_loss:
            self._drop_fragments()
        if packet.time != self._time or len(self._frame) > MAX_FRAME_BYTES:
            yield from self._finish()
        self._time, payload = packet.time, packet.payload
        if _type(payload, self._hevc) != (_HEVC_FRAGMENT if self._hevc else _FRAGMENT):
            self._drop_fragments()
            for unit in _units(payload, self._hevc):
                self._frame += START_CODE + unit
        elif len(payload) > 2 + self._hevc:
            self._add_fragment(payload)
        if packet.marker:
            yield from self._finish()

    def _add_fragment(self, payload: bytes) -> None:
        flags = payload[1 + self._hevc]
        if flags & _FIRST:
            self._drop_fragments()
            self._unit_start = len(self._frame)
            if self._hevc:
                header = [payload[0] & 0x81 | (flags & 0x3F) << 1, payload[1]]
            else:
                header = [payload[0] & 0xE0 | flags & 0x1F]
            self._frame += START_CODE + bytes(header)
        if self._unit_start is not None:
            self._frame += payload[2 + self._hevc :]
        if flags & _LAST:
            self._unit_start = None

    def _drop_fragments(self) -> None:
        """Give up a unit. H.264's decoder uses its start and hides the rest; H.265's cannot."""
        if self._unit_start is not None and self._hevc:
            del self._frame[self._unit_start :]
        self._unit_start = None

    def _finish(self) -> Iterator[Coded]:
        self._drop_fragments()
        frame, self._frame = self._frame, bytearray()
        if frame:
            yield Coded(bytes(frame), self._time)


def split_h264(frame: bytes) -> List[bytes]:
    """RTP payloads: the parameter sets share one, and each slice has its own, or several."""
    pieces = (piece.rstrip(b"\0") for piece in frame.split(START_CODE))
    units = [unit for unit in pieces if unit and _type(unit, False) not in (_SEI, _DELIMITER)]
    sets = [unit for unit in units if _type(unit, False) in (_SPS, _PPS)]
    groups = [sets] * bool(sets) + [[unit] for unit in units if unit not in sets]
    return [payload for group in groups for payload in _payloads(group)]


def _payloads(units: List[bytes]) -> Iterator[bytes]:
    unit, importance = units[0], max(unit[0] & 0x60 for unit in units)
    if len(units) > 1:
        sized = (len(unit).to_bytes(2, "big") + unit for unit in units)
        yield bytes([importance | _AGGREGATE]) + b"".join(sized)
    elif len(unit) <= PAYLOAD_BYTES:
        yield unit
    else:
        step = PAYLOAD_BYTES - 2
        for at in range(1, len(unit), step):
            flags = _FIRST * (at == 1) | _LAST * (at + step >= len(unit)) | unit[0] & 0x1F
            yield bytes([importance | _FRAGMENT, flags]) + unit[at : at + step]
