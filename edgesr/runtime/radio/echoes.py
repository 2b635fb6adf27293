"""Measuring a frame's echoes from its known samples."""

from typing import NamedTuple, Optional

import numpy as np

from .layout import LONGEST_ECHO, PILOT_POWER, PREAMBLE, Layout

RADIUS = LONGEST_ECHO + 4
"""Symbols on either side of the strongest path, with the tail of a path between two symbols."""
LAGS = np.arange(-RADIUS, RADIUS + 1)

_CLEAN = np.arange(RADIUS, PREAMBLE - RADIUS)  # places that only their own preamble reaches
_CERTAINTY = 12


class Echoes(NamedTuple):
    taps: np.ndarray
    """The complex gain at each of LAGS."""
    noise: float
    """Power of what they leave unexplained."""


def find_echoes(
    layout: Layout, samples: np.ndarray, gains: np.ndarray, noise: float
) -> Optional[Echoes]:
    """Fit samples = gains * (taps convolved with the frame). None if one path explains them.

    `gains` is real, and 0 where a sample is lost. `noise` is what one path leaves unexplained.
    """
    places = np.concatenate([_CLEAN, layout.length - PREAMBLE + _CLEAN])
    places = places[gains[places] > 0]
    rows = layout.blank[places[:, None] - LAGS] * gains[places, None].astype(float)
    adjoint, heard = rows.conj().T, samples[places]
    gram, matched = adjoint @ rows, adjoint @ heard
    is_measured = len(places) > 2 * len(LAGS)
    if is_measured:
        left = heard - rows @ np.linalg.solve(gram + 1e-9 * np.eye(len(LAGS)), matched)
        noise = float(np.vdot(left, left).real) / (len(places) - len(LAGS))
    # The pilots' echoes lie under the payload, which counts as noise. They matter at a low SNR,
    # and where the preambles are lost.
    around = layout.known[PREAMBLE:-PREAMBLE, None] + LAGS
    weights, beside = gains[around], samples[around]
    total = float(np.vdot(beside, beside).real) / max(int(np.count_nonzero(weights)), 1) + 1e-9
    floor = noise + 1e-7  # rounding errors are no echoes
    energy = PILOT_POWER * (weights**2).sum(0)
    gram = gram / floor + np.diag(energy / total + 1e-3)
    matched = matched / floor + layout.pilots.conj() @ (weights * beside) / total
    covariance = np.linalg.inv(gram)
    errors, powers = covariance.diagonal().real, np.abs(covariance @ matched) ** 2
    if np.maximum(powers / errors - 4, 0)[LAGS != 0].sum() < _CERTAINTY:
        return None
    # Most lags hold no echo: each is drawn towards zero by how little it stands out.
    priors = np.maximum(powers - 2 * errors, 1e-6 * errors)
    taps = np.linalg.solve(gram + np.diag(1 / priors), matched)
    if not is_measured:
        noise = max(noise - float(np.sum(np.abs(taps[LAGS != 0]) ** 2)), 0.1 * noise)
    return Echoes(taps, noise)
