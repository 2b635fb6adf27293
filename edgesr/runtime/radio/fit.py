"""Timing, clock, carrier and gain of a frame, by maximum likelihood from its known samples.

Deleted samples split a frame into runs. Each run has its own delay and phase; all share the
clock and the carrier.
"""

from typing import NamedTuple, Tuple

import numpy as np

from .layout import PILOT_POWER, PREAMBLE, PREAMBLE_POWER, SYNC, SYNC_START, Layout
from .waveform import Waveform

MAX_CLOCK = 1e-3
"""Relative clock offset, either way."""

_CURVATURE = np.pi**2 / 3  # of the correlation peak of a signal that fills its band
_SMOOTHING = (2, 6, 18, 54)  # known samples on either side
_TINY = 1e-36


class Fit(NamedTuple):
    """Place k of the frame, in run r, arrived at time offsets[r] + rate * k."""

    wave: Waveform
    """Tuned to the carrier."""
    rate: float
    offsets: np.ndarray
    runs: np.ndarray
    """The run of each known sample, or -1 where it is lost."""


class Observation:
    """The known samples as `fit` sees them. Arrays cover those that are in a run and not blank."""

    def __init__(self, layout: Layout, fit: Fit) -> None:
        self.layout, self.fit = layout, fit
        times = fit.offsets[fit.runs] + fit.rate * layout.known
        self.chosen = np.flatnonzero((fit.runs >= 0) & ~fit.wave.is_blank(times))
        self.runs, self.sent = fit.runs[self.chosen], layout.values[self.chosen]
        self.heard, self._slopes = fit.wave.probe(times[self.chosen], slopes=True)
        self._is_pilot = (self.chosen >= PREAMBLE) & (self.chosen < PREAMBLE + layout.blocks)
        self._weights = np.where(self._is_pilot, PILOT_POWER, PREAMBLE_POWER)
        products = self.heard * self.sent.conj().astype(np.complex128)
        sums = [np.bincount(self.runs, part) for part in (products.real, products.imag)]
        phases = np.exp(1j * np.arctan2(sums[1], sums[0]))[self.runs]
        self._aligned = products * phases.conj()
        self.gains = self._smoothed() * phases
        """The channel's complex gain at each sample."""
        self.power = _mean_power(self.gains) + _TINY
        self.noise = _mean_power(self.heard - self.gains * self.sent)
        self.evidence = float(self._aligned.real.sum() ** 2) / (
            self._weights.sum() * _mean_power(self.heard) + _TINY
        )
        """About 1 if the known samples are not there, and up to their number if they are."""

    def _smoothed(self) -> np.ndarray:
        """One gain for the frame, unless neighbours predict pilots better (phase noise, AGC)."""
        products, weights, pilot = self._aligned, self._weights, self._is_pilot
        best = np.full(len(products), products.sum() / max(weights.sum(), 1))
        if not pilot.any():
            return best
        errors = np.abs(products - best * weights)[pilot] ** 2
        least = errors.sum() - 4 * errors.mean()  # more than chance gains
        most, count = _SMOOTHING[-1], len(products)
        edge = np.zeros(most + 1)
        totals = [np.concatenate([edge, values, edge]).cumsum() for values in (products, weights)]
        for radius in reversed(_SMOOTHING):
            low, high = (
                slice(first, first + count) for first in (most - radius, most + radius + 1)
            )
            # Each sample is left out of its own estimate, or the least radius would always win.
            around = totals[0][high] - totals[0][low] - products
            gains = around * (1 / np.maximum(totals[1][high] - totals[1][low] - weights, 1))
            error = _mean_power((products - gains * weights)[pilot]) * len(errors)
            if error > least + 0.1 * errors.sum():
                break
            if error < least:
                best, least = gains, error
        return best

    def improved(self) -> Tuple[Fit, float]:
        """One Gauss-Newton step, and the log-likelihood that it should gain."""
        fit, places = self.fit, self.layout.known[self.chosen]
        # Off its instant a known sample takes in the payload around it, which is noise that
        # tells the timing: `trust` weighs that against plain correlation.
        trust = self.power / (self.power + self.noise)
        error = self.gains * self.sent - trust * self.heard
        pull = (self._slopes.conj() * error).real / self.power
        within = np.where(self.chosen < PREAMBLE, places, places - self.layout.length + PREAMBLE)
        is_sync = (within >= SYNC_START) & (within < SYNC_START + len(SYNC))
        preamble = np.where(
            is_sync, PREAMBLE_POWER / 4, PREAMBLE_POWER
        )  # the chirps fill half the band
        stiffness = _CURVATURE * np.where(self._is_pilot, PILOT_POWER - trust, preamble)
        runs = len(fit.offsets)
        delays, drift = fit_lines(places, self.runs, runs, pull, stiffness)
        turn = self._aligned.imag / self.power**0.5
        spin = fit_lines(places, self.runs, runs, turn, self._weights)[1]
        gained = pull @ (delays[self.runs] + drift * places) + spin * (turn @ places)
        wave = fit.wave.tuned(fit.wave.carrier + spin / (2 * np.pi))
        step = fit._replace(wave=wave, rate=fit.rate + drift, offsets=fit.offsets + delays)
        return step, float(gained) / (self.noise / self.power + 1e-3)


def _mean_power(values: np.ndarray) -> float:
    return float(np.vdot(values, values).real) / max(len(values), 1)


def fit_lines(
    places: np.ndarray, runs: np.ndarray, count: int, weighted: np.ndarray, weights: np.ndarray
) -> Tuple[np.ndarray, float]:
    """Least-squares parallel lines through weighted / weights: each run's intercept, one slope."""
    totals = np.bincount(runs, weights, count) + 1e-9
    centres = np.bincount(runs, weights * places, count) / totals
    arms = places - centres[runs]
    slope = float(weighted @ arms / (weights @ arms**2 + 1e6))  # damped when all runs are short
    return np.bincount(runs, weighted, count) / totals - slope * centres, slope


def settle(layout: Layout, fit: Fit) -> Observation:
    """Improve `fit` until a further step is not worth its noise."""
    for _ in range(6):
        seen = Observation(layout, fit)
        fit, gained = seen.improved()
        if gained < 4:  # what fitting four parameters to noise would gain
            break
    return seen


def likelihoods(heard: np.ndarray, expected: np.ndarray, level: Tuple[float, float]) -> np.ndarray:
    """Log-likelihood ratio of each sample: the `expected` known one, against payload or noise."""
    noise, total = tolerant(level)
    power = np.abs(heard) ** 2
    other = np.logaddexp(np.log(noise / total) - power / total, -power / noise) - np.log(2)
    ratio = -(np.abs(heard - expected) ** 2) / noise - other
    return np.maximum(ratio, -8)  # one click is not a loss


def tolerant(level: Tuple[float, float]) -> Tuple[float, float]:
    """Noise power, with room for a filter's distortion, and the power of payload and noise."""
    power, noise = level
    return noise + 0.15 * power, noise + 1.15 * power
