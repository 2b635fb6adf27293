"""The frame: a preamble, the interleaved payload with a pilot after every 64, and a postamble.

The payload is the symbols themselves in version 1, and the spread symbols in version 2. Samples
are complex64, one to a symbol. Every sequence comes from numpy's RandomState, which is frozen.
"""

from functools import lru_cache

import numpy as np

from .header import SYMBOLS, Header, encode_header
from .spreading import limit, spread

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

LONGEST_ECHO = 16
CYCLE = 67
TRAINING_POWER = 2.0


def _training() -> np.ndarray:
    """Björck's sequence: flat in time and in frequency, and unlike itself at any delay or carrier.

    It is nearly real, so it is moved by a quarter of the band, or it would pass for I/Q imbalance.
    """
    n = np.arange(2 * CYCLE + 2 * LONGEST_ECHO)
    angles = np.arccos((1 - CYCLE) / (1 + CYCLE)) * ~np.isin(n % CYCLE, n**2 % CYCLE)
    word = np.exp(1j * (angles + 2 * np.pi * 17 * n / CYCLE))
    return (TRAINING_POWER**0.5 * word).astype(np.complex64)


TRAINING = _training()
_QUARTER_TURNS = np.array([1, 1j, -1, -1j], np.complex64)


def _turns(random: np.random.RandomState, count: int) -> np.ndarray:
    return _QUARTER_TURNS[random.randint(0, 4, count, np.int32)]


HEADER_TURNS = _turns(np.random.RandomState(0), SYMBOLS)


def frame_length(count: int) -> int:
    """Samples in a frame of `count` symbols."""
    return count + count // BLOCK + 2 * PREAMBLE


def lead_of(header: Header) -> int:
    """Samples of training that go before the frame. Places in the frame do not count them."""
    return len(TRAINING) if header.version > 1 else 0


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
        random = np.random.RandomState(header[:3] if header.version == 1 else header)
        self.pilots = PILOT_POWER**0.5 * _turns(random, self.blocks)
        # Random turns whiten the spectrum: the strongest symbols have a mean.
        self.turns = _turns(random, count)
        order = random.permutation(count)
        edge, preamble = np.arange(PREAMBLE), preamble_of(header)
        between = PREAMBLE + BLOCK + PERIOD * np.arange(self.blocks)
        self.known = np.concatenate([edge, between, self.length - PREAMBLE + edge])
        """Places in the frame of the samples that the receiver knows, rising."""
        self.values = np.concatenate([preamble, self.pilots, preamble.conj()])
        energy = count + PILOT_POWER * self.blocks + 2 * PREAMBLE_POWER * PREAMBLE
        self.power = (energy + TRAINING_POWER * lead_of(header)) / (self.length + lead_of(header))
        """Of all that is sent, over that of the payload."""
        self.blank = np.zeros(self.length, np.complex64)
        """The frame without its payload."""
        self.blank[self.known] = self.values
        self._places = np.empty(count, np.intp)
        self._places[order] = np.flatnonzero(self.blank == 0)
        self._placed_turns = np.empty_like(self.turns)
        self._placed_turns[order] = self.turns

    def build(self, symbols: np.ndarray) -> np.ndarray:
        """The samples to send for `count` symbols of mean power 1. They have mean power 1 too."""
        frame = np.concatenate([TRAINING, self.frame(limit(spread(symbols, self.turns)))])
        frame /= np.mean(frame.real**2 + frame.imag**2) ** 0.5
        return frame

    def frame(self, payload: np.ndarray) -> np.ndarray:
        """The known samples, with `payload` interleaved between them."""
        frame = self.blank.copy()
        frame[self._places] = payload * self._placed_turns
        return frame

    def payload(self, frame: np.ndarray) -> np.ndarray:
        """The inverse of `frame`."""
        return frame.take(self._places) * self._placed_turns.conj()


layout_of = lru_cache(maxsize=2)(Layout)
