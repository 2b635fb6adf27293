"""Reading received samples between their instants, with a carrier offset taken out.

Times are in symbols from the start of the stream; carrier offsets in cycles a symbol.
"""

import copy
from functools import lru_cache
from typing import Optional, Tuple

import numpy as np
from cv2 import DFT_INVERSE, DFT_SCALE, dft, getOptimalDFTSize
from numpy.lib.stride_tricks import as_strided

_PHASES = 512
_MARGIN = 64  # zeros on either side, wider than any filter
_CHUNK = 8192  # keeps the gathered windows in the cache


def phasor(cycles: np.ndarray) -> np.ndarray:
    return np.exp(2j * np.pi * cycles).astype(np.complex64)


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


def _windows(samples: np.ndarray, places: np.ndarray, taps: int) -> Tuple[np.ndarray, ...]:
    """The samples around each fractional place, where they begin, and the filter phase."""
    whole, phase = np.divmod(np.rint(places * _PHASES).astype(np.intp), _PHASES)
    first = np.clip(whole - (taps // 2 - 1), 0, len(samples) - taps)
    rows = as_strided(samples, (len(samples) - taps + 1, taps), samples.strides * 2)
    return rows[first], first, phase


def _apply(windows: np.ndarray, filters: np.ndarray, phase: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", windows, filters.take(phase, 0))


def _fft(samples: np.ndarray, flags: int = 0) -> np.ndarray:
    # OpenCV's stays in single precision, which numpy's does only from 2.0.
    return dft(samples.view(np.float32).reshape(1, -1, 2), flags=flags).ravel().view(np.complex64)


def _doubled(samples: np.ndarray) -> np.ndarray:
    """Twice the rate, exactly: no short filter does that for a signal that fills its band."""
    size = 2 * getOptimalDFTSize((len(samples) + 1) // 2)
    padded = np.zeros(size, np.complex64)
    padded[: len(samples)] = samples
    spectrum = _fft(padded) * _ramp(0, size, 0.5 / size)
    spectrum[size // 2 :] *= -1
    return np.stack([padded, _fft(spectrum, DFT_INVERSE | DFT_SCALE)], 1).ravel()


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

    def is_blank(self, times: np.ndarray) -> np.ndarray:
        """Whether the nearest sample is missing or exactly zero, as a filled-in loss is."""
        return self._samples.take(np.rint(self._places(times)).astype(np.intp), mode="clip") == 0

    def probe(self, times: np.ndarray) -> Tuple[np.ndarray, np.ndarray]:
        """Values at a few times, and their slopes per symbol. Good enough for estimating."""
        taps, band = (24, 0.48) if self.sps == 1 else (8, 0.34)
        values, slopes = _filters(taps, band)
        windows, first, phase = _windows(self._samples, self._places(times), taps)
        windows *= phasor(-self.carrier / self.sps * np.arange(taps))
        turn = phasor(-self.carrier / self.sps * first)
        return _apply(windows, values, phase) * turn, _apply(
            windows, slopes, phase
        ) * turn * self.sps

    def resample(self, start: float, step: float, count: int) -> np.ndarray:
        """Values at `count` evenly spaced times. Blank samples stay exactly zero."""
        place = start * self.sps - self._first
        if step == 1 and abs(place - round(place)) < 1e-4:
            return self._copy(round(place), count)
        if self._fine is None:
            level = self._samples * _ramp(0, len(self._samples), -self.carrier / self.sps)
            self._fine = _doubled(level) if self.sps == 1 else level
        factor, taps, band = (2, 6, 0.25) if self.sps == 1 else (1, 8, 0.34)
        result = np.empty(count, np.complex64)
        for index in range(0, count, _CHUNK):
            times = start + step * np.arange(index, min(index + _CHUNK, count))
            windows, _, phase = _windows(self._fine, self._places(times) * factor, taps)
            values = _apply(windows, _filters(taps, band)[0], phase)
            values[self.is_blank(times)] = 0
            result[index : index + _CHUNK] = values
        return result

    def _copy(self, place: int, count: int) -> np.ndarray:
        skipped = min(max(0, -(place // self.sps)), count)
        place += skipped * self.sps
        found = self._samples[max(place, 0) :: self.sps][: count - skipped]
        result = np.zeros(count, np.complex64)
        turns = _ramp(place / self.sps, len(found), -self.carrier)
        np.multiply(found, turns, result[skipped : skipped + len(found)])
        return result

    def _places(self, times: np.ndarray) -> np.ndarray:
        return times * self.sps - self._first
