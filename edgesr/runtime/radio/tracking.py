"""From one preamble to the whole frame: synchronise, find what was lost, and take its symbols."""

from typing import NamedTuple, Optional, Tuple

import cv2
import numpy as np

from .equaliser import recover
from .filtering import fft
from .fit import MAX_CLOCK, Fit, Observation, likelihoods, settle
from .gaps import find_runs
from .header import Header
from .layout import PERIOD, PREAMBLE, Layout, lead_of
from .preamble import Anchor
from .waveform import Waveform

MOST_ERASED = 0.5
"""Of a frame that is still decoded."""

_FIRST_RADIUS = 32768  # symbols from the anchor that the search for clock and carrier covers
_TONES = 1024
_LEAST_EVIDENCE = 25  # for a frame without a preamble: chance reaches about 12 in the search
_SWITCH = 7.0  # log-likelihood that it takes to believe that a loss began or ended
_SHORTEST_MATCH = np.ones((1, 31), np.uint8)
_MOST_FOUND = 0.7  # share of a frame; with less, one run might cover more
_LARGEST = 100  # real value; bounds what a click can do to the decoder, in FP16 too


class Reception(NamedTuple):
    """A received frame, and what the channel did to it."""

    header: Header
    symbols: np.ndarray
    """complex64, at the encoder's scale; in version 1, erased ones are exactly 0."""
    erased: float
    """Share of the payload's samples."""
    snr_db: float
    """Mean power of the frame over that of the noise, estimated from the known samples."""
    carrier: float
    """Offset, in cycles a symbol."""
    clock_ppm: float
    """Positive if the frame took more samples than were sent."""
    start: float
    end: float
    """In symbols from the start of the stream: just past the last sample that belongs to it."""


def track(wave: Waveform, layout: Layout, anchor: Anchor, rate: float) -> Optional[Reception]:
    """Receive the frame that `anchor` belongs to. `rate` is a guess at the clock ratio."""
    raw = wave = wave.tuned(anchor.carrier)
    if anchor.echoes:
        wave = wave.equalised(*anchor.echoes)
    seen = _synchronised(wave, layout, anchor, rate)
    if seen is None or not len(seen.chosen):
        return None
    return _extract(_snapped(seen), raw.tuned(seen.fit.wave.carrier))


def _synchronised(
    wave: Waveform, layout: Layout, anchor: Anchor, rate: float
) -> Optional[Observation]:
    near, split = _Near(wave, layout, anchor), None
    carrier = near.carrier_at(rate)
    if carrier is None and anchor.level:
        # Either samples were deleted or the clock is another. The first is quicker to find out.
        split = find_runs(wave, layout, anchor, anchor.level)
        if split and _shows_deletions(layout, split):
            return settle(layout, split)
    seen = near.one_run(*(near.search_clock() if carrier is None else (rate, carrier)))
    if anchor.level is None and seen.evidence < _LEAST_EVIDENCE:
        return None
    level = anchor.level or (seen.power, seen.noise)
    present = _presence(seen, level)
    if not present.all():
        best = seen.fit._replace(runs=np.where(present, 0, -1))
        # With both preambles in their places, nothing between them was deleted.
        ends = (
            present[seen.chosen[[0, -1]]].all() and np.ptp(seen.chosen) > layout.blocks + PREAMBLE
        )
        split = None if ends else split or find_runs(wave, layout, anchor, level)
        if split is not None and _covered(layout, split) > _covered(layout, best):
            best = split
        seen = settle(layout, best)
    return seen


def _shows_deletions(layout: Layout, fit: Fit) -> bool:
    """Whether most of the frame was found, in runs that no clock offset could bring into line."""
    is_moved = np.ptp(fit.offsets) > 2 * MAX_CLOCK * layout.length + 2
    return bool(is_moved) and _covered(layout, fit) > _MOST_FOUND * layout.length


class _Near:
    """The known samples near the anchor, from which a frame is fitted as one run."""

    def __init__(self, wave: Waveform, layout: Layout, anchor: Anchor) -> None:
        self._wave, self._layout, self._level = wave, layout, anchor.level
        origin = layout.length - PREAMBLE if anchor.closing else 0
        self._distance = np.abs(layout.known - origin)
        near = np.flatnonzero(self._distance < _FIRST_RADIUS)
        # Timing is best known at the middle of the preamble.
        self._pivot, self._time = origin + PREAMBLE / 2, anchor.time + PREAMBLE / 2
        self._arms, self._sent = layout.known[near] - self._pivot, layout.values[near]

    def carrier_at(self, rate: float) -> Optional[float]:
        """The further carrier offset, if at this rate they are as strong as the preamble says."""
        if self._level is None:
            return None
        times = self._time + rate * self._arms
        _, carrier, strength = _best_tone(self._wave.probe(times)[None], self._arms, self._sent)
        arrived = np.sum(np.abs(self._sent[~self._wave.is_blank(times)]) ** 2)
        return None if strength < 0.85 * arrived * self._level[0] ** 0.5 else carrier

    def search_clock(self) -> Tuple[float, float]:
        """The rate and further carrier offset at which they add up best."""
        steps = int(2 * np.abs(self._arms).max() * MAX_CLOCK) + 1
        rates = 1 + np.arange(-steps, steps + 1) * MAX_CLOCK / steps
        halves = np.rint(2 * rates[:, None] * self._arms).astype(np.intp)
        first = int(halves.min())
        fine = self._wave.resample(self._time + first / 2, 0.5, int(halves.max()) - first + 1)
        row, carrier, _ = _best_tone(fine[halves - first], self._arms, self._sent)
        return float(rates[row]), carrier

    def one_run(self, rate: float, carrier: float) -> Observation:
        """Fit outwards from the anchor, as though nothing were deleted."""
        wave, radius = self._wave.tuned(self._wave.carrier + carrier), _FIRST_RADIUS
        offsets = np.array([self._time - rate * self._pivot])
        while True:
            runs = np.where(self._distance < radius, 0, -1)
            seen = settle(self._layout, Fit(wave, rate, offsets, runs))
            if radius >= self._layout.length:
                return seen
            (wave, rate, offsets, _), radius = seen.fit, radius * 8


def _best_tone(heard: np.ndarray, arms: np.ndarray, sent: np.ndarray) -> Tuple[int, float, float]:
    """The row of `heard` and the carrier offset that match `sent` best, and the sum they give."""
    bins = ((arms - arms[0]) // PERIOD).astype(np.intp)
    firsts = np.flatnonzero(np.diff(bins, prepend=-1))
    tones = _TONES if len(heard) > 1 else 8 * _TONES  # finer spares steps of the fit
    series = np.zeros((len(heard), tones), np.complex64)
    series[:, bins[firsts]] = np.add.reduceat(heard * sent.conj(), firsts, axis=1)
    spectrum = np.abs(fft(series))
    row, tone = divmod(int(spectrum.argmax()), tones)
    carrier = ((tone / tones + 0.5) % 1 - 0.5) / PERIOD
    return row, carrier, float(spectrum[row, tone]) * tones**0.5


def _presence(seen: Observation, level: Tuple[float, float]) -> np.ndarray:
    """Whether each known sample lies in a stretch that arrived where the fit expects it."""
    # Where nothing matches, the gain fades to zero, and a faded pilot would match anything.
    gains = seen.gains * np.maximum(1, 0.75 * level[0] ** 0.5 / (np.abs(seen.gains) + 1e-30))
    ratios = np.zeros(len(seen.layout.known))
    ratios[seen.chosen] = likelihoods(seen.heard, gains * seen.sent, level)
    totals = np.concatenate([[0], ratios.cumsum()])
    if (np.maximum.accumulate(totals) - totals).max() < _SWITCH:
        return np.ones(len(ratios), bool)
    # Viterbi with two states. `lead` is how far "arrived" is ahead of "lost".
    lead, leads = 0.0, []
    for ratio in ratios.tolist():
        lead = min(max(lead, -_SWITCH), _SWITCH) + ratio
        leads.append(lead)
    state, states = lead >= 0, []
    for lead in reversed(leads):
        state = lead > -_SWITCH if state else lead > _SWITCH
        states.append(state)
    present = np.array(states[::-1], np.uint8)
    # A few symbols of a preamble can match those of another, which a deletion has brought there.
    for part in present[:PREAMBLE], present[-PREAMBLE:]:
        part[:] = cv2.morphologyEx(part[None], cv2.MORPH_OPEN, _SHORTEST_MATCH)[0]
    return present > 0


def _spans(layout: Layout, fit: Fit) -> np.ndarray:
    """Rows of (run, first place, last place + 1): from known sample to known sample of a run."""
    edges = np.flatnonzero(np.diff(fit.runs, prepend=-2, append=-2))
    spans = np.stack(
        [fit.runs[edges[:-1]], layout.known[edges[:-1]], layout.known[edges[1:] - 1] + 1]
    )
    return spans.T[spans[0] >= 0]


def _covered(layout: Layout, fit: Fit) -> int:
    runs, first, last = _spans(layout, fit).T
    arrived = np.clip(
        fit.offsets[runs] + fit.rate * np.stack([first, last]), fit.wave.start, fit.wave.end
    )
    return int(np.sum(arrived[1] - arrived[0]))


def _snapped(seen: Observation) -> Observation:
    """Take the samples as they are if they lie on the symbols: it is exact, and much quicker."""
    fit = seen.fit
    places = seen.layout.known[seen.chosen]
    times = fit.offsets[seen.runs] + fit.rate * places
    sums = np.bincount(seen.runs, times - places, len(fit.offsets))
    shifts = sums / np.maximum(np.bincount(seen.runs, minlength=len(sums)), 1)
    offsets = np.rint(shifts * fit.wave.sps) / fit.wave.sps
    miss = np.mean((times - places - offsets[seen.runs]) ** 2)
    if miss > 0.02 or (miss == 0 and fit.rate == 1):
        return seen
    whole = Observation(seen.layout, fit._replace(rate=1.0, offsets=offsets))
    chance = 1 + 4 * (1 + len(offsets)) / len(places)
    return whole if whole.noise <= seen.noise * chance and whole.power > 0.98 * seen.power else seen


def _gains(seen: Observation) -> np.ndarray:
    """The gain at each place of the frame, from the known samples of its run on either side."""
    known = seen.layout.known
    after = np.searchsorted(seen.chosen, np.arange(len(known)))
    sides = np.clip([after - 1, after], 0, len(seen.chosen) - 1)
    own = seen.runs[sides] == seen.fit.runs
    gains = (seen.gains[sides] * own).sum(0) / np.maximum(own.sum(0), 1)
    return np.repeat(gains.astype(np.complex64), np.diff(known, prepend=-1))


def _extract(seen: Observation, wave: Waveform) -> Reception:
    layout, fit = seen.layout, seen.fit
    spans = _spans(layout, fit).tolist()
    samples = np.zeros(layout.length, np.complex64)
    for run, first, last in spans:
        time = float(fit.offsets[run] + fit.rate * first)
        samples[first:last] = wave.resample(time, fit.rate, last - first)
    scale = np.float32(seen.power**-0.5)
    gains = _gains(seen) * scale * (samples != 0)
    erased = 1 - np.count_nonzero(layout.payload(gains)) / layout.count
    misses = samples[layout.known[seen.chosen]] - seen.gains * seen.sent
    noise = float(np.mean(np.abs(misses) ** 2)) / seen.power
    samples *= scale
    if layout.header.version == 1 or erased > MOST_ERASED:
        # Where the gain dips, the samples are mostly noise: they fade out and are not amplified.
        symbols = layout.payload(samples * gains.conj() / np.maximum(np.abs(gains) ** 2, 0.5))
    else:
        symbols, noise = recover(layout, samples, gains, noise)
    parts = symbols.view(np.float32)
    np.clip(parts, -_LARGEST, _LARGEST, out=parts)
    return Reception(
        header=layout.header,
        symbols=symbols,
        erased=float(erased),
        snr_db=float(-10 * np.log10(noise / layout.power + 1e-10)),
        carrier=float(fit.wave.carrier),
        clock_ppm=(fit.rate - 1) * 1e6,
        start=float(fit.offsets[spans[0][0]] - fit.rate * lead_of(layout.header)),
        end=float(fit.offsets[spans[-1][0]] + fit.rate * spans[-1][2]),
    )
