"""From a synchronised frame to its symbols, through echoes, fades and losses.

The model is samples = gains * (taps convolved with the frame) + noise, with a gain of 0 for a lost
sample. A linear MMSE equaliser runs twice, the second time from the denoised symbols of the first.
Spreading makes what it leaves look like white noise, which the codec's decoder was trained on.
"""

from typing import Optional, Tuple

import numpy as np

from .balance import balanced
from .echoes import Echoes, find_echoes
from .filtering import filtered, response_of
from .layout import PREAMBLE, Layout
from .spreading import denoise, despread, spread, unlimit

_WORTH_A_PASS = 1.15  # the symbols' error, over what the noise alone would leave
_CLICK = 30  # times the median power; Gaussian samples pass it once in a billion
_BODY = slice(PREAMBLE, -PREAMBLE)
_TINY = 1e-12


class _Channel:
    def __init__(self, samples: np.ndarray, gains: np.ndarray, echoes: Echoes) -> None:
        self._samples, self._gains, self._noise = samples, gains, echoes.noise + _TINY
        self._response = response_of(echoes.taps) if len(echoes.taps) > 1 else None
        self._power = _mean_square(echoes.taps) * len(echoes.taps)
        self._energy = _mean_square(gains[_BODY]) * self._power + _TINY
        self.arrived = int(np.count_nonzero(gains[_BODY])) / len(gains[_BODY])
        self.least = self._noise / self._energy
        """The error that the symbols would have with all the received power in one steady path."""

    def equalise(self, guess: Optional[np.ndarray]) -> Tuple[np.ndarray, float]:
        """An unbiased estimate of the frame, from any guess at it, and the power of its error."""
        left, gains, response = self._samples, self._gains, self._response
        if guess is not None:
            left = left - gains * (guess if response is None else filtered(guess, response))
        missed = _mean_square(left[_BODY]) - self._noise * self.arrived
        doubt = max(missed / self._energy, 1e-3)  # the power of the guess's error
        weights = gains / (gains**2 * (self._power * doubt) + np.float32(self._noise))
        passed = (weights * gains)[_BODY]
        scale = float(passed.mean()) + _TINY
        left = left * (weights / scale)
        # Where more or less than the mean passes, the guess's error leaks into the estimate.
        uneven = 1 + _mean_square(passed / scale - 1)
        noise = self._noise * _mean_square(weights[_BODY]) / scale**2
        if response is not None:
            powers = response.real**2 + response.imag**2
            scales = 1 / (powers + np.float32(noise / (uneven * doubt)))
            scales /= np.mean(scales * powers)
            left = filtered(left, response.conj() * scales)
            uneven *= _mean_square(scales * powers)
            noise *= float(np.mean(scales**2 * powers))
        return left if guess is None else guess + left, doubt * max(uneven - 1, 0) + noise


def _mean_square(values: np.ndarray) -> float:
    return float(np.vdot(values, values).real) / len(values)


def recover(
    layout: Layout, samples: np.ndarray, gains: np.ndarray, noise: float
) -> Tuple[np.ndarray, float]:
    """The symbols of a version 2 frame, and the power of the noise over that of its payload.

    `gains` is that of the strongest path at each sample, about 1 in size. `noise` is what that
    path leaves unexplained.
    """
    sizes, power = np.abs(gains), samples.real**2 + samples.imag**2
    # Despreading would smear a click over the whole picture, so it counts as a loss.
    some = power[:: 1 + len(power) // 512]
    usual = np.median(some[some > 0]) if some.any() else 0
    kept = power < _CLICK * max(usual, 1.0)
    samples, sizes = samples * gains.conj() * (kept / (sizes + _TINY)), sizes * kept
    echoes = find_echoes(layout, samples, sizes, noise) or Echoes(np.ones(1), noise)
    channel = _Channel(samples, sizes, echoes)

    def estimate(guess: Optional[np.ndarray]) -> Tuple[np.ndarray, float]:
        frame, error = channel.equalise(guess)
        # The sender's own DC offset and imbalance show only now, behind carrier and echoes.
        return despread(unlimit(layout.payload(balanced(frame)), error), layout.turns), error

    symbols, error = estimate(None)
    if error > _WORTH_A_PASS * channel.least + 1e-4:  # a third pass would gain about 0.1 dB
        symbols, _ = estimate(layout.frame(spread(denoise(symbols, error), layout.turns)))
    return symbols, channel.least * channel.arrived
