"""What a frame says about itself."""

import binascii
import re
from typing import NamedTuple, Optional, Tuple

import numpy as np

from ..common.convolutional import ConvolutionalCode
from ..common.errors import EdgesrError

VERSION = 2
_CODE = ConvolutionalCode((0o117, 0o127, 0o155, 0o171), 48 + 16)  # rate 1/4, free distance 20
SYMBOLS = _CODE.symbols
# Version 1 left no bit free, so `halvings` times this is XORed onto the CRC. Its values differ in
# eight bits or more, which the code's likely errors do not.
_HALVING = 0x5555


class Header(NamedTuple):
    width: int
    height: int
    model: int
    """The first 16 bits of the model's identity."""
    version: int = VERSION
    halvings: int = 0
    """The frame holds 1, 1/2, 1/4 or 1/8 of the model's symbols: 0 to 3."""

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
    return _CODE.encode(int.from_bytes(fields, "big") << 16 | check)


def decode_header(candidates: np.ndarray) -> Optional[Header]:
    """Decode the likeliest row of [n, SYMBOLS] noisy symbols. None if its CRC fails."""
    fields, check = divmod(_CODE.decode_best(candidates), 2**16)
    halvings, wrong = divmod(binascii.crc_hqx(fields.to_bytes(6, "big"), 0xFFFF) ^ check, _HALVING)
    if wrong:
        return None
    width, height = _field(fields, 31, 15) + 1, _field(fields, 16, 15) + 1
    return Header(width, height, _field(fields, 0, 16), _field(fields, 46, 2) + 1, halvings)


def _field(fields: int, shift: int, bits: int) -> int:
    return fields >> shift & (2**bits - 1)
