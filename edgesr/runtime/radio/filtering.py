"""Filtering in the frequency domain, by overlap-save. Many short FFTs are quicker than one long."""

from typing import Optional

import numpy as np
from numpy.lib.stride_tricks import as_strided

BLOCK = 1024
"""Symbols that one FFT takes. A filter may reach an eighth of that to either side."""


def fft(samples: np.ndarray, size: Optional[int] = None) -> np.ndarray:
    """Unitary, along the last axis. That is also the only kind that numpy keeps in float32."""
    return np.fft.fft(samples, size, norm="ortho").astype(np.complex64, copy=False)


def ifft(spectrum: np.ndarray) -> np.ndarray:
    return np.fft.ifft(spectrum, norm="ortho").astype(np.complex64, copy=False)


def response_of(taps: np.ndarray, sps: int = 1) -> np.ndarray:
    """The frequency response of taps that are a symbol apart, the middle one at no delay."""
    impulse = np.zeros(BLOCK * sps, np.complex64)
    impulse[(np.arange(len(taps)) - len(taps) // 2) * sps] = taps
    return fft(impulse) * len(impulse) ** 0.5


def filtered(samples: np.ndarray, response: np.ndarray) -> np.ndarray:
    """complex64 samples, with zeros before and after them, through this frequency response."""
    size, margin = len(response), len(response) // 8
    hop = size - 2 * margin
    count = -(-len(samples) // hop)
    padded = np.zeros(count * hop + 2 * margin, np.complex64)
    padded[margin : margin + len(samples)] = samples
    spectra = fft(as_strided(padded, (count, size), (hop * padded.itemsize, padded.itemsize)))
    spectra *= response
    return ifft(spectra)[:, margin:-margin].ravel()[: len(samples)]
