"""Standing in for H.264 frames that were lost whole.

At a low bit rate a frame is one packet. A decoder takes a missing frame for a still, so all that
moves stays a step behind until the next keyframe. Motion changes slowly, so the frame after the gap
is a better guess: it is decoded once more in the lost one's place.
"""

from typing import List, Optional

from ..coding import Coded
from .nal import START_CODE

LONGEST_GAP = 3
"""Each copy also repeats its frame's corrections, which add up to noise."""
_SLICE, _KEY_SLICE, _SPS = 1, 5, 7
_HIGH_PROFILE = 100
_HEADER_BYTES = 9


class _Bits:
    """Reads the start of a NAL unit. Raises ValueError past its end."""

    def __init__(self, unit: bytes) -> None:
        self.text, self.at = "".join(f"{byte:08b}" for byte in unit[1 : 1 + _HEADER_BYTES]), 0

    def fixed(self, width: int) -> int:
        self.at += width
        if self.at > len(self.text):
            raise ValueError("the header is longer")
        return int(self.text[self.at - width : self.at], 2)

    def golomb(self) -> int:
        return self.fixed(2 * (self.text.index("1", self.at) - self.at) + 1) - 1


def _number_width(sps: bytes) -> Optional[int]:
    """The bits of frame_num, if that alone orders the frames, as in streams for low delay."""
    bits = _Bits(sps)
    profile = bits.fixed(24) >> 16
    bits.golomb()  # its id
    if profile >= _HIGH_PROFILE:
        chroma, _, _, flags = bits.golomb(), bits.golomb(), bits.golomb(), bits.fixed(2)
        if chroma != 1 or flags & 1:  # more fields would follow
            return None
    width, order_type = bits.golomb() + 4, bits.golomb()
    return width if order_type == 2 and width <= 16 else None


def _at_number(unit: bytes) -> _Bits:
    bits = _Bits(unit)
    for _ in ("first macroblock", "slice type", "parameter set"):
        bits.golomb()
    return bits


def _renumbered(unit: bytes, width: int, number: int) -> bytes:
    bits = _at_number(unit)
    text = f"{bits.text[: bits.at]}{number % 2**width:0{width}b}{bits.text[bits.at + width :]}"
    header = int(text, 2).to_bytes(len(text) // 8, "big")
    if b"\0\0" in header or b"\0\0" in unit[:_HEADER_BYTES]:
        raise ValueError("it would need escaping")
    return unit[:1] + header + unit[1 + _HEADER_BYTES :]


class Bridge:
    def __init__(self) -> None:
        self._width: Optional[int] = None
        self._last: Optional[int] = None

    def before(self, coded: Coded) -> List[Coded]:
        """What to decode ahead of `coded`, and not show. Give it every frame."""
        try:
            return self._stand_ins(coded)
        except ValueError:  # a header that is damaged or unusual is left to the decoder
            self._last = None
            return []

    def _stand_ins(self, coded: Coded) -> List[Coded]:
        units = [unit for unit in coded.data.split(START_CODE) if unit.strip(b"\0")]
        for unit in units:
            if unit[0] & 0x1F == _SPS:
                self._width = None
                self._width = _number_width(unit)
        slices = [unit for unit in units if unit[0] & 0x1F in (_SLICE, _KEY_SLICE)]
        width = self._width
        if not (width and slices and slices[0][0] & 0x60):  # only references are counted
            return []
        last, number = self._last, _at_number(slices[0]).fixed(width)
        self._last = number
        if last is None or slices[0][0] & 0x1F == _KEY_SLICE:
            return []
        lost = (number - last - 1) % 2**width
        if lost > LONGEST_GAP:
            return []
        return [
            Coded(b"".join(START_CODE + _renumbered(unit, width, n) for unit in slices), coded.time)
            for n in range(number - lost, number)
        ]
