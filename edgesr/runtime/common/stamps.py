"""Knowing a result that edgesr wrote, and that nobody has changed since.

A result ends in a checksum of itself, in a place that its format tells readers to skip. So the
knowledge travels with the file, on any file system, and any edit voids it. A format with no such
place keeps the checksum in the fraction of a second of its modification time.
"""

import os
import struct
import zlib
from pathlib import Path
from typing import BinaryIO, Optional, Tuple

PNG_END = b"\0\0\0\0IEND\xaeB`\x82"
_STAMP_BYTES = 16
_MATROSKA = (".mkv", ".webm")
_TICKS, _TICK_NS = 10**7, 100  # of a second, as fine as NTFS keeps them


def png_chunk(kind: bytes, data: bytes) -> bytes:
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def _wrapped(suffix: str, checksum: int) -> Optional[Tuple[bytes, bytes]]:
    """How a file of this format ends without the stamp, and how it ends with it."""
    text = b"edgesr: %08x" % checksum
    if suffix == ".png":
        return PNG_END, png_chunk(b"edSR", text) + PNG_END
    if suffix in (".jpg", ".jpeg", ".jpe", ".jfif", ".tif", ".tiff", ".bmp"):
        return b"", text
    if suffix == ".gif":
        return b";", b"!\xfe" + bytes([_STAMP_BYTES]) + text + b"\0;"  # a comment
    if suffix in (".mp4", ".m4v", ".mov", ".avif"):
        return b"", struct.pack(">I", 8 + _STAMP_BYTES) + b"free" + text
    if suffix in _MATROSKA:
        return b"", bytes([0xEC, 0x80 | _STAMP_BYTES]) + text  # a Void element
    if suffix in (".avi", ".webp"):
        return b"", b"JUNK" + struct.pack("<I", _STAMP_BYTES) + text
    if suffix == ".ts":
        return b"", (b"\x47\x1f\xff\x10" + text).ljust(188, b"\xff")  # a null packet
    return None


def _checksum(stream: BinaryIO, length: int, job: str) -> int:
    checksum = zlib.crc32(os.fsencode(job))
    for start in range(0, length, 2**20):
        checksum = zlib.crc32(stream.read(min(2**20, length - start)), checksum)
    return checksum


def stamp(path: Path, job: str = "") -> None:
    """Mark a finished file. Only `is_stamped` with the same `job` will know it."""
    suffix, status = path.suffix.lower(), path.stat()
    endings = _wrapped(suffix, 0)
    length = max(status.st_size - len(endings[0] if endings else b""), 0)
    with path.open("r+b") as stream:
        if suffix in _MATROSKA:
            _lengthen_segment(stream, length)
        checksum = _checksum(stream, length, job)
        endings = _wrapped(suffix, checksum)
        if endings is None:
            modified = status.st_mtime_ns // 10**9 * 10**9 + checksum % _TICKS * _TICK_NS
            os.utime(str(path), ns=(status.st_atime_ns, modified))
        elif stream.read() == endings[0]:
            stream.seek(length)
            stream.write(endings[1])


def _lengthen_segment(stream: BinaryIO, length: int) -> None:
    """Make the segment cover the stamp. FFmpeg warns of anything that follows it."""
    before, found, after = stream.read(128).partition(b"\x18\x53\x80\x67\x01")
    start, size = len(before + found), int.from_bytes(after[:7], "big")
    if found and start + 7 + size == length:
        stream.seek(start)
        stream.write((size + 2 + _STAMP_BYTES).to_bytes(7, "big"))
    stream.seek(0)


def is_stamped(path: Path, job: str = "") -> bool:
    suffix, status = path.suffix.lower(), path.stat()
    endings = _wrapped(suffix, 0)
    with path.open("rb") as stream:
        checksum = _checksum(stream, status.st_size - len(endings[1] if endings else b""), job)
        endings = _wrapped(suffix, checksum)
        if endings is None:
            return status.st_mtime_ns % 10**9 == checksum % _TICKS * _TICK_NS
        return stream.read() == endings[1]


def cannot_hold_stamp(path: Path) -> bool:
    """Whether the format has no place for one, and the file's time is as coarse as a FAT card's."""
    return _wrapped(path.suffix.lower(), 0) is None and path.stat().st_mtime_ns % 10**7 == 0
