"""The picture link's format: frames cut into numbered datagrams of whole blocks, and put back."""

import struct
from functools import lru_cache
from typing import Dict, List, Optional, Set, Tuple

import numpy as np

from ..common.errors import EdgesrError
from ..common.sizes import Size, size_of

MAGIC = b"ESPL"
VERSION = 1
HEADER = struct.Struct(">4sBIIHHH")
"""Magic, version, stream, frame, width, height, index of the datagram within its frame."""
BLOCK = 8
BLOCK_BYTES = BLOCK * BLOCK * 3
BLOCKS_PER_DATAGRAM = 7  # 1363 bytes, which Ethernet and most tunnels carry unfragmented
PAYLOAD = BLOCKS_PER_DATAGRAM * BLOCK_BYTES
MAX_LINK_PIXELS = 1920 * 1080
PATTERNS = 16

LATE_S = 0.02
"""How long a frame waits for stragglers once its last datagram, or a later frame, has come."""
SILENT_S = 0.25
"""How long it waits otherwise; also the silence after which another sender may take over."""
MAX_OPEN_FRAMES = 4


def _grid(size: Size) -> Tuple[int, int]:
    """Rows and columns of blocks."""
    return -(-size[1] // BLOCK), -(-size[0] // BLOCK)


def _fits(size: Size) -> bool:
    rows, columns = _grid(size)
    return 0 < rows * columns * BLOCK**2 <= MAX_LINK_PIXELS and max(size) < 2**16


@lru_cache(maxsize=2 * PATTERNS)
def block_order(count: int, pattern: int) -> np.ndarray:
    """The order in which a frame's blocks travel.

    The network takes a large hole for true black, so a burst of loss must fall all over the
    picture, and elsewhere in the next one. The keys are MurmurHash3's finaliser, which has no ties.
    """
    key = np.arange(pattern * count, (pattern + 1) * count, dtype=np.uint32)
    key = (key ^ (key >> 16)) * np.uint32(0x85EBCA6B)
    key = (key ^ (key >> 13)) * np.uint32(0xC2B2AE35)
    return np.argsort(key ^ (key >> 16))


def split_frame(bgr: np.ndarray, stream: int, number: int) -> List[bytes]:
    """The datagrams of one uint8 BGR HWC frame."""
    width, height = size_of(bgr)
    if not _fits((width, height)):
        raise EdgesrError(
            f"{width}x{height} is too large for the picture link, which carries up to 1920x1080. "
            "Scale the source down with --size."
        )
    rows, columns = _grid((width, height))
    padded = np.pad(bgr, ((0, -height % BLOCK), (0, -width % BLOCK), (0, 0)), mode="constant")
    blocks = padded.reshape(rows, BLOCK, columns, -1).swapaxes(1, 2).reshape(-1, BLOCK_BYTES)
    content = blocks[block_order(len(blocks), number % PATTERNS)].tobytes()
    return [
        HEADER.pack(MAGIC, VERSION, stream, number, width, height, index)
        + content[start : start + PAYLOAD]
        for index, start in enumerate(range(0, len(content), PAYLOAD))
    ]


class _OpenFrame:
    def __init__(self, size: Size) -> None:
        rows, columns = _grid(size)
        self.size = size
        self.content = bytearray(rows * columns * BLOCK_BYTES)
        self.expected = -(-len(self.content) // PAYLOAD)
        self.arrived: Set[int] = set()
        self.heard = 0.0

    def picture(self, number: int) -> np.ndarray:
        rows, columns = _grid(self.size)
        sent = np.frombuffer(self.content, np.uint8).reshape(-1, BLOCK_BYTES)
        blocks = np.empty_like(sent)
        blocks[block_order(len(sent), number % PATTERNS)] = sent
        lines = blocks.reshape(rows, columns, BLOCK, -1).swapaxes(1, 2)
        padded = lines.reshape(rows * BLOCK, -1, 3)
        return np.ascontiguousarray(padded[: self.size[1], : self.size[0]])


class Assembler:
    """Puts frames together, in order, from datagrams in any order. Times are in seconds."""

    def __init__(self) -> None:
        self.received = 0
        self.lost = 0
        """Datagrams that were missing when their frame was closed."""
        self.missed_frames = 0
        """Frames of which nothing came in time."""
        self.ignored = 0
        """Datagrams that were late, repeated, damaged or another sender's."""
        self.newer_version: Optional[int] = None
        self._stream: Optional[int] = None
        self._heard = 0.0
        self._closed: Optional[int] = None
        self._open: Dict[int, _OpenFrame] = {}

    @property
    def waiting(self) -> bool:
        return bool(self._open)

    @property
    def crowded(self) -> bool:
        """Call `due` before adding more."""
        return len(self._open) > MAX_OPEN_FRAMES

    def add(self, datagram: bytes, now: float) -> None:
        if self._place(datagram, now):
            self.received += 1
        else:
            self.ignored += 1

    def _place(self, datagram: bytes, now: float) -> bool:
        if len(datagram) <= HEADER.size or not datagram.startswith(MAGIC):
            return False
        _, version, stream, number, width, height, index = HEADER.unpack_from(datagram)
        if version > VERSION:
            self.newer_version = version
        size, payload, start = (width, height), datagram[HEADER.size :], index * PAYLOAD
        rows, columns = _grid(size)
        length = min(PAYLOAD, rows * columns * BLOCK_BYTES - start)
        if version != VERSION or not _fits(size) or len(payload) != length:
            return False
        free = self._stream is None or (now - self._heard > SILENT_S and not self._open)
        # A sender that restarts has a new stream; a damaged number must not block the real ones.
        if free and (stream != self._stream or (self._closed or 0) - number > PATTERNS):
            self._stream, self._closed = stream, None
        if stream != self._stream or (self._closed is not None and number <= self._closed):
            return False
        frame = self._open.get(number) or self._open.setdefault(number, _OpenFrame(size))
        if frame.size != size or index in frame.arrived:
            return False
        frame.content[start : start + length] = payload
        frame.arrived.add(index)
        frame.heard = self._heard = now
        return True

    def due(self, now: float) -> List[np.ndarray]:
        """Close the frames that are whole or out of time: uint8 BGR, with missing blocks zero."""
        pictures = []
        for number in sorted(self._open):
            frame = self._open[number]
            passed = len(self._open) > 1 or frame.expected - 1 in frame.arrived
            overdue = now - frame.heard >= (LATE_S if passed else SILENT_S)
            if not (len(frame.arrived) == frame.expected or overdue or self.crowded):
                break
            self.lost += frame.expected - len(frame.arrived)
            self.missed_frames += 0 if self._closed is None else number - self._closed - 1
            self._closed = number
            pictures.append(self._open.pop(number).picture(number))
        return pictures
