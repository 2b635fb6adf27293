"""Piecing a frame together after samples were deleted from the stream, as dropped packets are.

A few pilots in a row are enough to tell where in the frame they are, so the stream is walked in
short stretches, and each is looked up in the pilot sequence.
"""

import math
from typing import List, NamedTuple, Optional, Tuple

import numpy as np

from .fit import MAX_CLOCK, Fit, fit_lines, likelihoods, settle, tolerant
from .layout import BLOCK, PERIOD, PILOT_POWER, PREAMBLE, Layout
from .preamble import Anchor
from .waveform import Waveform

_LOOK_AHEAD = (4, 64, 4096)  # pilots; the last bounds the length of one gap
_CERTAINTY = 9.0  # log-likelihood beyond what the number of trials explains


class _Sighting(NamedTuple):
    pilot: int
    """The first of those seen."""
    time: float
    """Of that pilot, to half a symbol."""
    total: complex
    """Their correlation, whose angle is the carrier's phase."""


def find_runs(
    wave: Waveform, layout: Layout, anchor: Anchor, level: Tuple[float, float]
) -> Optional[Fit]:
    """Fit the runs that are left of the frame. None if none is long enough to recognise."""
    noise, total = tolerant(level)
    worth = np.log(total / noise) + level[0] * (PILOT_POWER - 1) / total  # of one pilot
    width = int(np.clip(24 / worth, 6, 96))
    sightings = _walk(wave, layout, anchor, level, width) if layout.blocks >= width else []
    if not sightings:
        return None
    fit = _join(wave, layout, sightings, width)
    return _extend(layout, fit, level)


def _walk(
    wave: Waveform, layout: Layout, anchor: Anchor, level: Tuple[float, float], width: int
) -> List[_Sighting]:
    earliest = anchor.time + PREAMBLE - layout.length if anchor.closing else anchor.time
    slack = 2 + int(layout.blocks * MAX_CLOCK)
    # One row for each pilot's period, at half-symbol steps.
    rows = wave.resample(earliest, 0.5, 2 * PERIOD * (layout.length // PERIOD + slack))
    rows = rows.reshape(-1, 2 * PERIOD)
    noise, total = tolerant(level)
    # The part of the log-likelihood ratio that does not depend on which pilots these are.
    common = np.log(total / noise) - PILOT_POWER * level[0] / noise
    powers = np.abs(rows) ** 2
    common = (np.float32(common) - powers * np.float32(1 / noise - 1 / total)) * (powers > 0)
    starts = np.arange(0, len(rows) - width + 1, width // 2)
    bases = common[starts[:, None] + np.arange(width)].sum(1)
    pilots = layout.pilots.conj() * np.float32(2 * level[0] ** 0.5 / noise)
    windows = pilots[np.arange(layout.blocks - width + 1)[:, None] + np.arange(width)]
    lead_in = (PREAMBLE + BLOCK) // PERIOD
    # Deletions only bring pilots forward, which also keeps the neighbouring frames out.
    sure = latest = None if anchor.closing else -lead_in - 1  # how far forward, in pilots
    sightings: List[Tuple[int, _Sighting]] = []
    is_heard = bases.any(1)
    for row, base in zip(starts[is_heard].tolist(), bases[is_heard]):
        limit = min(len(windows), row + slack) if anchor.closing else len(windows)
        for count, least in zip(_LOOK_AHEAD, (latest, sure, sure)):
            low = max(limit - _LOOK_AHEAD[-1] if least is None else row + least - 1, 0)
            if low >= limit:
                continue
            sums = windows[low : min(low + count, limit)].dot(rows[row : row + width])
            scores = np.abs(sums) + base
            best, step = divmod(int(scores.argmax()), 2 * PERIOD)
            if scores[best, step] > math.log(scores.size) + _CERTAINTY:
                # A few pilots recur elsewhere by chance, so a jump is sure once it is seen twice.
                ahead, time = low + best - row, earliest + row * PERIOD + step / 2
                sure, latest = ahead if ahead == latest else sure, ahead
                while sightings and sightings[-1][0] > ahead + 1:
                    sightings.pop()
                sightings.append((ahead, _Sighting(low + best, time, sums[best, step])))
                break
    return [sighting for _, sighting in sightings]


def _join(wave: Waveform, layout: Layout, sightings: List[_Sighting], width: int) -> Fit:
    """Make a run of each chain of overlapping sightings with the same delay."""
    pilots, times, totals = (np.array(column) for column in zip(*sightings))
    places = layout.known[PREAMBLE + pilots]
    delays, apart = times - places, np.diff(places)
    chained = (np.abs(np.diff(delays)) < 0.6 + MAX_CLOCK * apart) & (apart <= width * PERIOD)
    runs = np.concatenate([[0], np.cumsum(~chained)])
    middles = places + (width - 1) * PERIOD / 2
    offsets, drift = fit_lines(middles, runs, runs[-1] + 1, delays, np.ones(len(runs)))
    turn = np.angle(np.sum((totals[1:] * totals[:-1].conj())[chained]))
    carrier = wave.carrier + turn / (2 * np.pi * (width // 2) * PERIOD)
    owners = np.full(len(layout.known), -1)
    for run, first in zip(runs, PREAMBLE + pilots):
        owners[first : first + width] = run
    return Fit(wave.tuned(carrier), 1 + drift, offsets, owners)


def _extend(layout: Layout, fit: Fit, level: Tuple[float, float]) -> Fit:
    """Move each run's ends to the last known samples that match it."""
    seen = settle(layout, fit)
    fit, owners = seen.fit, np.full(len(layout.known), -1)
    cores = np.split(np.arange(len(seen.runs)), np.flatnonzero(np.diff(seen.runs)) + 1)
    cores = [core for core in cores if len(core)]
    middles = [int(seen.chosen[core[len(core) // 2]]) for core in cores]
    bounds = [-1, *middles, len(owners)]
    for core, before, middle, after in zip(cores, bounds, middles, bounds[2:]):
        run, around = seen.runs[core[0]], np.arange(before + 1, after)
        times = fit.offsets[run] + fit.rate * layout.known[around]
        nearest = core[np.minimum(np.searchsorted(seen.chosen[core], around), len(core) - 1)]
        expected = seen.gains[nearest] * layout.values[around]
        ratios = likelihoods(fit.wave.probe(times), expected, level) * ~fit.wave.is_blank(times)
        centre = middle - around[0]
        first = middle - ratios[centre::-1].cumsum().argmax()
        owners[first : middle + ratios[centre:].cumsum().argmax() + 1] = run
    return fit._replace(runs=owners)
