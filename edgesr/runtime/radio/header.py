"""What a frame says about itself, and the convolutional code that protects it."""

import binascii
import re
from typing import NamedTuple, Optional, Tuple

import numpy as np

from ..common.errors import EdgesrError

VERSION = 2
_BITS = 64  # 48 of fields and 16 of CRC
_MEMORY = 6
_STATES = 2**_MEMORY
_GENERATORS = (0o117, 0o127, 0o155, 0o171)  # rate 1/4, free distance 20
_STEPS = _BITS + _MEMORY
SYMBOLS = 2 * _STEPS
# Version 1 left no bit free, so `halvings` times this is XORed onto the CRC. Its values differ in
# eight bits or more, which the code's likely errors do not.
_HALVING = 0x5555

# A register holds the last seven bits, the newest lowest. Each sends four signs: two QPSK symbols.
_SIGNS = np.array(
    [[(-1) ** bin(r & g).count("1") for g in _GENERATORS] for r in range(2 * _STATES)], np.float32
)


class Header(NamedTuple):
    width: int
    height: int
    model: int
    """The first 16 bits of the model's identity."""
    version: int = VERSION
    halvings: int = 0
    """The frame holds the first 1, 1/2, 1/4 or 1/8 of the model's symbol channels: 0 to 3."""

    @property
    def size(self) -> Tuple[int, int]:
        return self.width, self.height


def model_tag(model_id: str) -> int:
    if not re.match("[0-9a-f]{4}", model_id):
        raise EdgesrError(f"The bundle's model_id {model_id!r} is damaged. Export the model again.")
    return int(model_id[:4], 16)


def encode_header(header: Header) -> np.ndarray:
    """SYMBOLS complex64 QPSK symbols of unit power."""
    size = (header.width - 1) << 15 | (header.height - 1)
    fields = ((header.version - 1) << 46 | size << 16 | header.model).to_bytes(6, "big")
    check = binascii.crc_hqx(fields, 0xFFFF) ^ header.halvings * _HALVING
    message = (int.from_bytes(fields, "big") << 16 | check) << _MEMORY
    registers = [message >> shift & (2 * _STATES - 1) for shift in reversed(range(_STEPS))]
    return (_SIGNS[registers] * np.float32(0.5**0.5)).ravel().view(np.complex64)


def decode_header(candidates: np.ndarray) -> Optional[Header]:
    """Decode the likeliest row of [n, SYMBOLS] noisy symbols. None if its CRC fails."""
    soft = np.ascontiguousarray(candidates, np.complex64).view(np.float32)
    fields, check = divmod(_viterbi(soft.reshape(-1, _STEPS, 4)), 2**16)
    halvings, wrong = divmod(binascii.crc_hqx(fields.to_bytes(6, "big"), 0xFFFF) ^ check, _HALVING)
    if wrong:
        return None
    width, height = _field(fields, 31, 15) + 1, _field(fields, 16, 15) + 1
    return Header(width, height, _field(fields, 0, 16), _field(fields, 46, 2) + 1, halvings)


def _field(fields: int, shift: int, bits: int) -> int:
    return fields >> shift & (2**bits - 1)


def _viterbi(soft: np.ndarray) -> int:
    """The message with the best correlation in any row of [n, steps, 4] soft values."""
    rows = len(soft)
    # [step, row, oldest bit, the five bits that both states share, newest bit]
    paths = (soft.swapaxes(0, 1).reshape(-1, 4) @ _SIGNS.T).reshape(_STEPS, rows, 2, -1, 2)
    scores = np.full((rows, _STATES), -np.inf, np.float32)
    scores[:, 0] = 0
    before, after = scores.reshape(rows, 2, -1, 1), scores.reshape(rows, -1, 2)
    for step in paths:
        step += before
        np.maximum(step[:, 0], step[:, 1], out=after)
    best = paths[:, scores[:, 0].argmax()]
    oldest = (best[:, 1] > best[:, 0]).tobytes()
    state = message = 0
    for age, start in enumerate(range(len(oldest) - _STATES, -1, -_STATES)):
        message |= (state & 1) << age
        state = state >> 1 | oldest[start + state] << (_MEMORY - 1)
    return message >> _MEMORY
