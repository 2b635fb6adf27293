"""Finding the training word before a version 2 frame, and from it a first equaliser.

Strong echoes hide the preamble. The word repeats itself, which shows through any echoes and any
carrier offset. Its equaliser serves to read the header and to synchronise; the symbols get a
better one, from all the known samples.
"""

from typing import Any, List, Optional, Tuple

import numpy as np

from .echoes import LAGS, Echoes
from .filtering import fft, ifft
from .layout import CYCLE, LONGEST_ECHO, TRAINING
from .preamble import MAX_CARRIER, Anchor, nearby_peak, read_header
from .waveform import Waveform, phasor

_PAIRS = len(TRAINING) - CYCLE
_LIKENESS = 0.33  # correlation of the cycles; noise passes it at one place in 50,000
_LEAST_GATHERED = 0.45  # share of the power that 17 lags in a row must hold; noise gives them 0.35
_LEAST_ECHO = 0.05  # of the strongest path's power; weaker echoes do not disturb synchronising
_TINY = 1e-36

# Two cycles that neither the earliest nor the latest path brings anything else into.
_STEADY = LONGEST_ECHO + np.arange(2 * CYCLE).reshape(2, CYCLE)
_SPECTRUM = fft(TRAINING[_STEADY[0]]) * CYCLE**0.5
_TURNS = np.arange(-1 - int(MAX_CARRIER * CYCLE), 2 + int(MAX_CARRIER * CYCLE))
_SHIFTED = (np.arange(CYCLE) + _TURNS[:, None]) % CYCLE
_STRETCHES = (np.arange(CYCLE)[:, None] - np.arange(CYCLE)) % CYCLE <= LONGEST_ECHO
_FRACTIONS = np.arange(-4, 4) / 8


def find_training(samples: np.ndarray) -> List[int]:
    """Where a training word seems to start, give or take 30, in samples at one a symbol."""
    pairs = np.abs(_sums(samples[CYCLE:] * samples[:-CYCLE].conj()))
    energy = _sums(samples.real**2 + samples.imag**2)
    score = 2 * pairs / (energy[CYCLE:] + energy[:-CYCLE] + _TINY)
    peaks = (score > _LIKENESS) & (score == nearby_peak(score, CYCLE))
    return [int(index) for index in np.flatnonzero(peaks)]


def _sums(values: np.ndarray) -> np.ndarray:
    return np.correlate(values, np.ones(_PAIRS, values.dtype))


def read_training(wave: Waveform, time: float) -> Optional[Anchor]:
    """Read the preamble behind the training word that starts near `time`, if there is one."""
    cycles = _cycles(wave, time)
    carrier = _spin(cycles)
    # That is the carrier but for whole turns a cycle. The right number gathers the paths.
    cycle = (cycles * phasor(-carrier * _STEADY)).mean(0)
    powers = np.abs(ifft(fft(cycle)[_SHIFTED] / _SPECTRUM)) ** 2
    best = int((powers**2).sum(1).argmax())
    if (powers[best] @ _STRETCHES).max() <= _LEAST_GATHERED * powers[best].sum():
        return None
    wave = wave.tuned(carrier + _TURNS[best] / CYCLE)
    time, cycles = _sharpest(wave, time + _strongest(powers[best]))
    wave, echoes = wave.tuned(wave.carrier + _spin(cycles)), _echoes(cycles)
    anchor = read_header(wave.equalised(*echoes) if echoes else wave, time + len(TRAINING), False)
    return anchor and anchor._replace(echoes=echoes)


def _cycles(wave: Waveform, time: Any) -> np.ndarray:
    """[2, CYCLE] samples, for each time if there are several."""
    times = np.add.outer(time, _STEADY)
    return wave.probe(times.ravel()).reshape(times.shape)


def _strongest(response: np.ndarray) -> int:
    return (int(response.argmax()) + CYCLE // 2) % CYCLE - CYCLE // 2


def _sharpest(wave: Waveform, time: float) -> Tuple[float, np.ndarray]:
    """The strongest path's time and cycles. Off its instants a path smears over many lags."""
    trials = _cycles(wave, time + _FRACTIONS)
    powers = np.abs(ifft(fft(trials.mean(1)) / _SPECTRUM)) ** 2
    powers /= powers.sum(1, keepdims=True) + _TINY
    best = int(np.log(powers + 8 * np.median(powers, 1).min() + 1e-4).sum(1).argmin())
    time, lag = time + float(_FRACTIONS[best]), _strongest(powers[best])
    return time + lag, _cycles(wave, time + lag) if lag else trials[best]


def _spin(cycles: np.ndarray) -> float:
    return float(np.angle(np.vdot(*cycles))) / (2 * np.pi * CYCLE)


def _echoes(cycles: np.ndarray) -> Optional[Echoes]:
    """Against the strongest path, which the cycles are timed by. None if they hardly matter."""
    taps = ifft(fft(cycles.mean(0)) / _SPECTRUM)
    main = complex(taps[0]) or 1
    noise = float(np.mean(np.abs((cycles[0] - cycles[1]) / main) ** 2)) / 2
    taps, error = taps[LAGS] / main, noise / (2 * abs(_SPECTRUM[0]) ** 2)
    powers = np.abs(taps) ** 2
    if np.maximum(powers - 5 * error, 0).sum() < 1 + _LEAST_ECHO:
        return None
    return Echoes(taps * np.maximum(1 - 2 * error / (powers + _TINY), 0), noise)
