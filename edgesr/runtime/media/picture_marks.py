"""The mask of lost pixels that `degrade` leaves in a PNG, TIFF or BMP file.

The mark is the mask as zlib-compressed bits, row by row, and then a footer: their length, a
checksum of the picture, and the magic. It is a private chunk in a PNG, and follows the other files.
"""

import io
import struct
import zlib
from typing import BinaryIO, Optional

import numpy as np

from ..common.stamps import PNG_END, png_chunk

MAGIC = b"edgesr lost 1"
_FOOTER = struct.Struct(">II")
_TAIL_BYTES = 4096


def _checksum(bgr: np.ndarray) -> int:
    size = zlib.crc32(struct.pack(">II", *bgr.shape[:2]))
    return zlib.crc32(np.ascontiguousarray(bgr, bgr.dtype.newbyteorder("<")).data, size)


def add_mark(content: bytes, bgr: np.ndarray, lost: np.ndarray) -> bytes:
    """`content` is a file that holds exactly `bgr`."""
    bits = zlib.compress(np.packbits(lost).data)
    mark = bits + _FOOTER.pack(len(bits), _checksum(bgr)) + MAGIC
    if content.endswith(PNG_END):
        return content[: -len(PNG_END)] + png_chunk(b"edLS", mark) + PNG_END
    return content + mark


def read_mark(stream: BinaryIO, bgr: np.ndarray) -> Optional[np.ndarray]:
    """The mask, unless there is none or the pixels have changed since it was made."""
    start = stream.seek(max(stream.seek(0, io.SEEK_END) - _TAIL_BYTES, 0))
    tail = stream.read()
    footer = tail.rfind(MAGIC) - _FOOTER.size
    if footer < 0:
        return None
    length, checksum = _FOOTER.unpack_from(tail, footer)
    if length > start + footer or checksum != _checksum(bgr):
        return None
    stream.seek(start + footer - length)
    height, width = bgr.shape[:2]
    inflater = zlib.decompressobj()
    try:
        bits = inflater.decompress(stream.read(length), height * width // 8 + 2)
        if not inflater.eof:  # only then has zlib checked them
            return None
        return np.unpackbits(np.frombuffer(bits, np.uint8))[: height * width].reshape(height, width)
    except (zlib.error, ValueError):
        return None
