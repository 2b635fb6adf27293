"""Reading received samples between their instants, with a carrier offset taken out.

Times are in symbols from the start of the stream; carrier offsets in cycles a symbol.
"""

import copy
import math
from functools import lru_cache
from typing import Optional, Tuple

import numpy as np
from cv2 import getOptimalDFTSize
from numpy.lib.stride_tricks import as_strided

from .filtering import fft, filtered, ifft, response_of

_PHASE_BITS = 9
_PHASES = 2**_PHASE_BITS
_MARGIN = 64  # zeros on either side, wider than any filter
_CHUNK = 8192  # keeps the work in the cache
_LEAST_NOISE = 0.02  # keeps an equaliser short


def phasor(cycles: np.ndarray) -> np.ndarray:
    """exp(2 pi j cycles). Single precision is enough for a fraction of a turn, and much quicker."""
    angles = (2 * np.pi * (cycles - np.rint(cycles))).astype(np.float32)
    result = np.empty(angles.shape, np.complex64)
    result.real, result.imag = np.cos(angles), np.sin(angles)
    return result


def _ramp(first: float, count: int, frequency: float) -> np.ndarray:
    """phasor(frequency * (first + arange(count))), for the price of one product a sample."""
    coarse = phasor(frequency * (first + np.arange(0, count, 256)))
    return (coarse[:, None] * phasor(frequency * np.arange(256))).ravel()[:count]


@lru_cache(maxsize=None)
def _filters(taps: int, band: float) -> Tuple[np.ndarray, np.ndarray]:
    """Least-squares [phase, tap] filters for the value and its slope, within +-band a sample."""
    places = np.arange(taps) - (taps // 2 - 1)
    wanted = np.sinc(2 * band * (places[:, None] - np.arange(_PHASES) / _PHASES))
    values = np.linalg.solve(np.sinc(2 * band * (places[:, None] - places)), wanted).T
    slopes = np.gradient(values, 1 / _PHASES, axis=0)
    return values.astype(np.complex64, "C"), slopes.astype(np.complex64, "C")


def _locate(places: np.ndarray, taps: int) -> Tuple[np.ndarray, np.ndarray]:
    """Where the filter for each fractional place begins, and its phase."""
    steps = np.rint(places * _PHASES).astype(np.intp)
    return (steps >> _PHASE_BITS) - (taps // 2 - 1), steps & (_PHASES - 1)


def _padded(values: np.ndarray, first: int, count: int) -> np.ndarray:
    """`count` values from index `first`, with zeros where that lies outside them."""
    result, found = np.zeros(count, values.dtype), values[max(first, 0) : max(first + count, 0)]
    result[max(-first, 0) :][: len(found)] = found
    return result


def _doubled(samples: np.ndarray) -> np.ndarray:
    """Twice the rate, exactly: no short filter does that for a signal that fills its band."""
    size = 2 * getOptimalDFTSize((len(samples) + 1) // 2)
    spectrum = fft(samples, size) * _ramp(0, size, 0.5 / size)
    spectrum[size // 2 :] *= -1
    return np.stack([samples, ifft(spectrum)[: len(samples)]], 1).ravel()


class Waveform:
    """A stretch of the stream from sample `first`, `sps` samples to a symbol. Zero elsewhere."""

    def __init__(self, samples: np.ndarray, first: int, sps: int) -> None:
        margin = np.zeros(_MARGIN, np.complex64)
        self._samples = np.concatenate([margin, samples, margin])
        self._first, self.sps, self.carrier = first - _MARGIN, sps, 0.0
        self.start, self.end = first / sps, (first + len(samples)) / sps
        self._fine: Optional[np.ndarray] = None

    def tuned(self, carrier: float) -> "Waveform":
        """The same samples with this carrier offset taken out."""
        other = copy.copy(self)
        other.carrier, other._fine = carrier, None
        return other

    def equalised(self, taps: np.ndarray, noise: float) -> "Waveform":
        """The same samples with these echoes taken out, as far as noise of this power allows."""
        response = response_of(taps * _ramp(-(len(taps) // 2), len(taps), self.carrier), self.sps)
        powers = np.abs(response) ** 2
        scales = 1 / (powers + np.float32(max(noise, _LEAST_NOISE * float(powers.mean()))))
        other = self.tuned(self.carrier)
        scales /= np.mean(scales * powers)
        other._samples = filtered(self._samples, response.conj() * scales)
        other._samples[self._samples == 0] = 0
        return other

    def is_blank(self, times: np.ndarray) -> np.ndarray:
        """Whether the nearest sample is missing or exactly zero, as a filled-in loss is."""
        return self._samples.take(np.rint(self._places(times)).astype(np.intp), mode="clip") == 0

    def probe(self, times: np.ndarray, slopes: bool = False) -> np.ndarray:
        """Values at a few times, good enough for estimating. `slopes` adds a row of those."""
        taps, band = (24, 0.48) if self.sps == 1 else (8, 0.34)
        first, phase = _locate(self._places(times), taps)
        last, strides = len(self._samples) - taps, self._samples.strides * 2
        windows = as_strided(self._samples, (last + 1, taps), strides)[np.clip(first, 0, last)]
        turns, filters = phasor(-self.carrier / self.sps * np.arange(taps)), _filters(taps, band)
        values = (windows * filters[0].take(phase, 0)) @ turns
        if slopes:
            values = np.stack([values, (windows * filters[1].take(phase, 0)) @ turns * self.sps])
        return values * phasor(-self.carrier / self.sps * first)

    def resample(self, start: float, step: float, count: int) -> np.ndarray:
        """Values at `count` evenly spaced times. Blank samples stay exactly zero."""
        place = start * self.sps - self._first
        if step == 1 and abs(place - round(place)) < 1e-4:
            return self._copy(round(place), count)
        if self._fine is None:
            level = self._samples * _ramp(0, len(self._samples), -self.carrier / self.sps)
            self._fine = _doubled(level) if self.sps == 1 else level
        factor, taps, band = (2, 6, 0.25) if self.sps == 1 else (1, 8, 0.34)
        if step * self.sps * factor == 1:
            return self._delayed(self._fine, _filters(taps, band)[0], start, count)
        result = np.zeros(count, np.complex64)
        for index in range(0, count, _CHUNK):
            times = start + step * np.arange(index, min(index + _CHUNK, count))
            first, phase = _locate(self._places(times) * factor, taps)
            values = result[index : index + _CHUNK]
            for tap, weights in enumerate(_filters(taps, band)[0].T):
                values += self._fine[tap:].take(first, mode="clip") * weights.take(phase)
            values[self.is_blank(times)] = 0
        return result

    def _delayed(
        self, fine: np.ndarray, filters: np.ndarray, start: float, count: int
    ) -> np.ndarray:
        """`resample` at the steps of `fine` itself, where one filter serves all the times."""
        place, taps = start * self.sps - self._first, filters.shape[1]
        factor = len(fine) // len(self._samples)
        first, phase = _locate(np.array(place * factor), taps)
        near, values = _padded(fine, int(first), count + taps), np.zeros(count, np.complex64)
        for tap, weight in enumerate(filters[phase]):
            values += near[tap : tap + count] * weight
        is_there = np.repeat(self._samples != 0, factor)
        return values * _padded(is_there, math.floor((place + 0.5) * factor), count)

    def _copy(self, place: int, count: int) -> np.ndarray:
        found = _padded(self._samples[place % self.sps :: self.sps], place // self.sps, count)
        return found * _ramp(place / self.sps, count, -self.carrier)

    def _places(self, times: np.ndarray) -> np.ndarray:
        return times * self.sps - self._first
