"""The forms in which files hold I/Q samples, by their SigMF names."""

import re
from pathlib import Path
from typing import Optional

import cv2
import numpy as np

from ..common.errors import EdgesrError

FLOAT = "cf32_le"
BARE_SUFFIXES = {
    **dict.fromkeys((".cf32", ".fc32", ".cfile", ".iq", ".raw", ".bin", ".dat"), FLOAT),
    **dict.fromkeys((".ci16", ".cs16", ".sc16"), "ci16_le"),
    **dict.fromkeys((".ci8", ".cs8"), "ci8"),
    ".cu8": "cu8",
}
"""What a file without metadata holds."""

_RUN = np.ones((1, 15), np.uint8)


def bare_datatype(path: Path) -> Optional[str]:
    return BARE_SUFFIXES.get(path.suffix.lower())


class Datatype:
    """Any complex SigMF datatype. `what` names the file or option that gave its name."""

    def __init__(self, name: str, what: str) -> None:
        if not re.fullmatch("c((f32|f64|[iu]16|[iu]32)_[lb]e|[iu]8(_[lb]e)?)", name):
            raise EdgesrError(
                f"{what}: {name!r:.40} is not a type of complex samples. "
                f"Expected {FLOAT}, ci16_le, ci8, cu8 or the like."
            )
        bits, _, order = name[2:].partition("_")
        self.name, self.size = name, int(bits) // 4
        self._part = np.dtype(f"{'>' if order == 'be' else '<'}{name[1]}{self.size // 2}")
        largest = 1 if name[1] == "f" else np.iinfo(self._part).max
        self._middle = largest / 2 if name[1] == "u" else 0
        self._full = largest - self._middle

    def decode(self, content: bytes) -> np.ndarray:
        """To complex64. Full scale of an integer type becomes 1."""
        with np.errstate(over="ignore", invalid="ignore"):  # the receiver erases what is not finite
            parts = np.frombuffer(content, self._part).astype(np.float32)
        samples = parts.view(np.complex64)
        if self._part.kind != "f":
            parts -= self._middle
            # A weak signal often rounds to 0 + 0j, but only a run of zeros is a loss.
            zeros = (samples == 0).view(np.uint8)
            samples[zeros > cv2.morphologyEx(zeros[None], cv2.MORPH_OPEN, _RUN)[0]] = 1e-3
            parts /= self._full
        return samples

    def encode(self, samples: np.ndarray, peak: float) -> bytes:
        """Floats keep their values. For an integer type, `peak` becomes full scale."""
        parts = np.ascontiguousarray(samples, np.complex64).view(np.float32)
        if self._part.kind != "f":
            shares = np.clip(parts.astype(float) / peak, -1, 1)
            parts = np.rint(shares * self._full + self._middle)
        return parts.astype(self._part).tobytes()
