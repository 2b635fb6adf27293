"""The frame: a preamble, the interleaved symbols with a pilot after every 64, and a postamble.

Samples are complex64, one to a symbol. Every sequence comes from numpy's RandomState, whose
output is frozen across versions.
"""

from functools import lru_cache

import numpy as np

from .header import SYMBOLS, Header, encode_header

"""Of one frame. At ratio 1/6 the largest picture has 32 million."""

BLOCK = 64
PERIOD = BLOCK + 1
CHIRP = 32
SYNC_START = SYMBOLS // 2
PREAMBLE = SYMBOLS + 2 * CHIRP
# Against the payload's 1. They cost 0.24 dB of SNR at 320x180, and one preamble reads at -5 dB.
PREAMBLE_POWER = 4.0
PILOT_POWER = 2.0

# The chirp sweeps half the band, so it is found at any timing and, shifted, at any carrier offset.
UP = np.exp(0.5j * np.pi * (np.arange(CHIRP) - (CHIRP - 1) / 2) ** 2 / CHIRP).astype(np.complex64)
SYNC = np.concatenate([UP, UP.conj()])
_QUARTER_TURNS = np.array([1, 1j, -1, -1j], np.complex64)


def _turns(random: np.random.RandomState, count: int) -> np.ndarray:
    return _QUARTER_TURNS[random.randint(0, 4, count, np.int32)]


HEADER_TURNS = _turns(np.random.RandomState(0), SYMBOLS)


def frame_length(count: int) -> int:
    """Samples in a frame of `count` symbols."""
    return count + count // BLOCK + 2 * PREAMBLE


@lru_cache(maxsize=8)
def preamble_of(header: Header) -> np.ndarray:
    """The opening preamble. The closing one is its conjugate."""
    coded = encode_header(header) * HEADER_TURNS
    return PREAMBLE_POWER**0.5 * np.concatenate([coded[:SYNC_START], SYNC, coded[SYNC_START:]])


def papr_db(samples: np.ndarray) -> float:
    """Peak to average power ratio."""
    magnitude = np.abs(samples)
    return float(10 * np.log10(magnitude.max() ** 2 * len(samples) / (magnitude @ magnitude)))


class Layout:
    """Where everything lies in the frame of one header, with `count` payload symbols."""

    def __init__(self, header: Header, count: int) -> None:
        self.header, self.count, self.length = header, count, frame_length(count)
        self.blocks = count // BLOCK
        random = np.random.RandomState([header.width, header.height, header.model])
        self.pilots = PILOT_POWER**0.5 * _turns(random, self.blocks)
        # Random turns whiten the spectrum: the strongest symbols have a mean.
        self._turns = _turns(random, count)
        self._order = random.permutation(count)
        edge, preamble = np.arange(PREAMBLE), preamble_of(header)
        between = PREAMBLE + BLOCK + PERIOD * np.arange(self.blocks)
        self.known = np.concatenate([edge, between, self.length - PREAMBLE + edge])
        """Places in the frame of the samples that the receiver knows, rising."""
        self.values = np.concatenate([preamble, self.pilots, preamble.conj()])
        self.power = (
            count + PILOT_POWER * self.blocks + 2 * PREAMBLE_POWER * PREAMBLE
        ) / self.length
        """Of the frame, over that of its payload."""

    def build(self, symbols: np.ndarray) -> np.ndarray:
        """Frame `count` symbols of mean power 1. The frame has mean power 1 too."""
        payload = symbols.take(self._order) * self._turns
        frame = np.empty(self.length, np.complex64)
        whole = self.blocks * BLOCK
        self._blocks(frame)[:] = payload[:whole].reshape(-1, BLOCK)
        self._rest(frame)[:] = payload[whole:]
        frame[self.known] = self.values
        frame *= self.power**-0.5
        return frame

    def extract(self, frame: np.ndarray, factors: np.ndarray) -> np.ndarray:
        """The symbols in their first order. `factors` scales each block, and lastly the rest."""
        payload = np.empty(self.count, np.complex64)
        whole = self.blocks * BLOCK
        np.multiply(self._blocks(frame), factors[:-1, None], payload[:whole].reshape(-1, BLOCK))
        payload[whole:] = self._rest(frame) * factors[-1]
        payload *= self._turns.conj()
        symbols = np.empty_like(payload)
        symbols[self._order] = payload
        return symbols

    def _blocks(self, frame: np.ndarray) -> np.ndarray:
        return frame[PREAMBLE : PREAMBLE + self.blocks * PERIOD].reshape(-1, PERIOD)[:, :BLOCK]

    def _rest(self, frame: np.ndarray) -> np.ndarray:
        return frame[PREAMBLE + self.blocks * PERIOD : -PREAMBLE]


layout_of = lru_cache(maxsize=2)(Layout)
