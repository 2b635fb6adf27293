"""Spreading a codec's symbols over the whole frame, and limiting the peaks that are left.

A codec puts most of its power into few symbols. After one DFT over all of them the samples are
Gaussian, and cutting those at 6 dB over their mean adds an error of only -27 dB.
"""

import cv2
import numpy as np

from .filtering import fft, ifft

PEAK = 2.0
"""The largest magnitude of a sample, against a mean power of 1."""

# Past the knee a slight slope is left, so that a channel without noise loses nothing.
_KNEE, _SLOPE = 1.975, 0.01
_DRIVE = 1.0115  # makes up for the gain that the limiter takes
_UNDONE_BELOW = 1.6e-5  # the noise power at which undoing the limiter does as much harm as good
_NEIGHBOURS = 8  # on either side of a symbol, from which its power is judged


def spread(symbols: np.ndarray, turns: np.ndarray) -> np.ndarray:
    return ifft(symbols * turns)


def despread(samples: np.ndarray, turns: np.ndarray) -> np.ndarray:
    return fft(samples) * turns.conj()


def limit(samples: np.ndarray) -> np.ndarray:
    return _bent(samples * np.float32(_DRIVE), _SLOPE, PEAK)


def unlimit(samples: np.ndarray, noise: float) -> np.ndarray:
    """Undo `limit` as far as noise of this power allows."""
    trust = _UNDONE_BELOW / (_UNDONE_BELOW + noise)
    if trust < 0.05:
        return samples
    restored = _bent(samples, 1 / _SLOPE, _KNEE + (PEAK - _KNEE) / _SLOPE) / _DRIVE
    return samples + np.float32(trust) * (restored - samples)


def _bent(samples: np.ndarray, slope: float, most: float) -> np.ndarray:
    magnitudes, result = np.abs(samples), samples.copy()
    over = np.flatnonzero(magnitudes > _KNEE)
    result[over] *= np.minimum(_KNEE + slope * (magnitudes[over] - _KNEE), most) / magnitudes[over]
    return result


def denoise(symbols: np.ndarray, noise: float) -> np.ndarray:
    """A better estimate of noisy symbols, whose error is independent of that noise.

    Neighbouring symbols have like power, so each gets a Wiener gain from its neighbours. Taking
    out the mean gain makes the estimate extrinsic, as orthogonal AMP (Ma and Ping) requires.
    """
    power = (symbols.real**2 + symbols.imag**2)[None]
    around = cv2.boxFilter(power, -1, (2 * _NEIGHBOURS + 1, 1), normalize=False) - power
    gains = 1 - np.float32(noise) / np.maximum(around[0] / (2 * _NEIGHBOURS), np.float32(noise))
    mean = min(float(gains.mean()), 0.99)
    return symbols * ((gains - mean) / (1 - mean))
