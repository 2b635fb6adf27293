"""The first video of an MPEG transport stream (ISO 13818-1), bare or in RTP."""

from typing import Iterator, Optional

from ..coding import CLOCK_HZ, Coded
from .nal import MAX_FRAME_BYTES

SIZE, SYNC = 188, b"\x47"
"""Of a cell, as its packets are called here to tell them from datagrams."""
_CODECS = {0x01: "mpeg2video", 0x02: "mpeg2video", 0x10: "mpeg4", 0x1B: "h264", 0x24: "hevc"}


def first_cell(data: bytes) -> Optional[int]:
    """Where cells start, if `data` is made of them. FFmpeg cuts its datagrams anywhere."""
    for offset in range(min(SIZE, len(data))):
        syncs = data[offset::SIZE]
        is_sure = len(syncs) > 2 or (offset == 0 and len(data) % SIZE == 0)
        if is_sure and syncs == SYNC * len(syncs):
            return offset
    return None


def _number(data: bytes, at: int, bits: int) -> int:
    return int.from_bytes(data[at : at + 2], "big") % 2**bits


class Demuxer:
    """A frame comes out when the next begins, unless its header gave its length."""

    def __init__(self) -> None:
        self.codec: Optional[str] = None
        self.gaps = 0
        """How many datagrams had a jump in the video's cell counter, which has only 4 bits."""
        self._rest, self._frame = b"", bytearray()
        self._video: Optional[int] = None
        self._counter: Optional[int] = None
        self._jumped = False

    def add(self, data: bytes) -> Iterator[Coded]:
        joined = self._rest + data
        if joined[::SIZE].strip(SYNC):  # a loss cut a cell in two
            start = first_cell(data)
            joined = b"" if start is None else data[start:]
        whole = len(joined) - len(joined) % SIZE
        self._rest, self._jumped = joined[whole:], False
        for at in range(0, whole, SIZE):
            yield from self._add_cell(joined[at : at + SIZE])
        self.gaps += self._jumped

    def _add_cell(self, cell: bytes) -> Iterator[Coded]:
        track, starts, counter = _number(cell, 1, 13), cell[1] & 0x40, cell[3] & 0x0F
        if not cell[3] & 0x10:  # no payload
            return
        payload = cell[5 + cell[4] :] if cell[3] & 0x20 else cell[4:]
        if track == self._video:
            self._jumped |= self._counter is not None and (counter - self._counter) % 16 > 1
            self._counter = counter
            if starts or len(self._frame) > MAX_FRAME_BYTES:
                yield from self._finish()
            if starts or self._frame:
                self._frame += payload
            if len(self._frame) - 6 == _number(bytes(self._frame[:6]), 4, 16) > 0:
                yield from self._finish()
        elif starts and payload and not payload.startswith(b"\0\0\1"):
            self._read_table(payload[1 + payload[0] :])

    def _read_table(self, table: bytes) -> None:
        """A program map lists tracks and their codecs."""
        if table[:1] != b"\2":
            return
        at, end = 12 + _number(table, 10, 12), min(_number(table, 1, 12) - 1, len(table))
        while at + 5 <= end:
            track = _number(table, at + 1, 13)
            if table[at] in _CODECS and self._video in (None, track):
                self._video, self.codec = track, _CODECS[table[at]]
            at += 5 + _number(table, at + 3, 12)

    def _finish(self) -> Iterator[Coded]:
        frame, self._frame = bytes(self._frame), bytearray()
        if len(frame) > 14 and frame.startswith(b"\0\0\1") and len(frame) > 9 + frame[8]:
            stamp = (frame[9] >> 1 & 7) << 30 | _number(frame, 10, 16) >> 1 << 15
            stamp |= _number(frame, 12, 16) >> 1
            yield Coded(frame[9 + frame[8] :], stamp / CLOCK_HZ if frame[7] & 0x80 else None)
