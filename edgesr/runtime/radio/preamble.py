"""Finding preambles in a bare stream, and reading their headers."""

from typing import Iterator, NamedTuple, Optional, Tuple

import cv2
import numpy as np

from .echoes import Echoes
from .header import Header, decode_header
from .layout import CHIRP, HEADER_TURNS, PREAMBLE, SYNC, SYNC_START, UP, preamble_of
from .waveform import Waveform, phasor

MAX_CARRIER = 0.05
"""Cycles a symbol, either way."""
CONTEXT = 4 * CHIRP
"""Symbols that the search needs on either side of a preamble."""

# Least share of the received power that each test must explain. At -5 dB SNR a preamble has 0.54.
_CHIRPS_SHARE, _SYNC_SHARE, _PREAMBLE_SHARE = 0.22, 0.24, 0.32
_CHIRP_SHIFT = 4  # symbols that MAX_CARRIER moves a chirp's peak
_TINY = 1e-36


class Anchor(NamedTuple):
    """A place in the stream that belongs to a frame."""

    header: Header
    closing: bool
    time: float
    """Of the preamble's first symbol."""
    carrier: float
    level: Optional[Tuple[float, float]] = None
    """Power of the payload and of the noise. None if the preamble is expected but was not seen."""
    echoes: Optional[Echoes] = None
    """If set, the rest holds for the samples with these taken out."""


class _Grid:
    """Matches a template over delays (whole `parts` of a symbol) and carrier offsets."""

    def __init__(self, length: int, radius: float, parts: int, span: float, step: float) -> None:
        delays = np.arange(round(2 * radius * parts) + 1)
        self._times = np.arange(delays[-1] + (length - 1) * parts + 1) / parts - radius
        self._rows = delays[:, None] + parts * np.arange(length)
        self._carriers = np.arange(-round(span / step), round(span / step) + 1) * step
        self._tones = phasor(-np.arange(length)[:, None] * self._carriers)

    def match(self, wave: Waveform, time: float, template: np.ndarray) -> Tuple[float, ...]:
        """The best time and carrier, the mean power there, and how much the template explains."""
        rows = wave.probe(time + self._times)[self._rows]
        fits = np.abs((rows * template.conj()) @ self._tones)
        row, column = divmod(int(fits.argmax()), len(self._carriers))
        time += self._times[row]
        arrived = max(int(np.sum(~wave.is_blank(time + np.arange(len(template))))), 1)
        power = float(np.vdot(rows[row], rows[row]).real) / arrived + _TINY
        explained = (float(fits[row, column]) / arrived / abs(template[0])) ** 2
        return time, wave.carrier + self._carriers[column], power, explained


_COARSE = _Grid(len(SYNC), _CHIRP_SHIFT, 4, MAX_CARRIER, 1 / 512)
_FINE = _Grid(PREAMBLE, 0.5, 4, 0.003, 2e-4)
# The sync word is too short to fix the carrier for the header around it, so five are tried.
_TRIALS = phasor(-np.arange(-2, 3)[:, None] * 1e-3 * np.arange(PREAMBLE))
_SYNC_PART = slice(SYNC_START, SYNC_START + len(SYNC))


def find_candidates(samples: np.ndarray) -> Iterator[Tuple[int, bool]]:
    """(index, closing) of whatever looks like a preamble in samples at one a symbol, in order."""
    power = samples.real**2 + samples.imag**2
    energy = CHIRP * np.correlate(power, np.ones(CHIRP, np.float32)) + _TINY
    up, down = (np.abs(np.correlate(samples, chirp)) ** 2 / energy for chirp in (UP, UP.conj()))
    opening = up[:-CHIRP] + nearby_peak(down, 2 * _CHIRP_SHIFT)[CHIRP:]
    closing = down[:-CHIRP] + nearby_peak(up, 2 * _CHIRP_SHIFT)[CHIRP:]
    score = np.maximum(opening, closing)
    peaks = (score > 2 * _CHIRPS_SHARE) & (score == nearby_peak(score, 2 * CHIRP))
    for index in np.flatnonzero(peaks):
        yield int(index) - SYNC_START, bool(closing[index] > opening[index])


def nearby_peak(values: np.ndarray, radius: int) -> np.ndarray:
    return cv2.dilate(values[None], np.ones((1, 2 * radius + 1), np.uint8))[0]


def read_preamble(wave: Waveform, time: float, closing: bool) -> Optional[Anchor]:
    """Read the preamble that starts within a few symbols of `time`, if there is one."""
    mirror = np.conj if closing else np.asarray
    time, carrier, power, explained = _COARSE.match(wave, time + SYNC_START, mirror(SYNC))
    if explained < _SYNC_SHARE * power:
        return None
    return read_header(wave.tuned(carrier), time - SYNC_START, closing)


def read_header(wave: Waveform, time: float, closing: bool) -> Optional[Anchor]:
    """Read the preamble that starts at `time`, with the carrier nearly taken out."""
    mirror = np.conj if closing else np.asarray
    trials = mirror(wave.probe(time + np.arange(PREAMBLE))) * _TRIALS
    trials *= np.exp(-1j * np.angle(trials[:, _SYNC_PART] @ SYNC.conj()))[:, None]
    header = decode_header(np.delete(trials, _SYNC_PART, 1) * HEADER_TURNS.conj())
    if header is None:
        return None
    template = mirror(preamble_of(header))
    time, carrier, power, explained = _FINE.match(wave, time, template)
    if explained < _PREAMBLE_SHARE * power:  # noise that passed the CRC
        return None
    level = explained / abs(template[0]) ** 2, max(power - explained, 0.0)
    return Anchor(header, closing, time, carrier, level)
