"""Turning a bare stream of samples, in pieces of any size, into frames."""

import logging
import math
from functools import partial
from typing import Callable, Dict, Iterator, Optional, Tuple

import numpy as np

from ..common.errors import EdgesrError
from ..common.limits import check_count, check_size
from .balance import balanced
from .fit import MAX_CLOCK
from .header import VERSION, Header
from .layout import PREAMBLE, TRAINING, frame_length, layout_of, lead_of
from .preamble import CONTEXT, Anchor, find_candidates, read_preamble
from .tracking import MOST_ERASED, Reception, track
from .training import find_training, read_training
from .waveform import Waveform

log = logging.getLogger(__name__)

_HISTORY = 2**21  # symbols kept in case only a closing preamble turns up
_HELD_BACK = 64  # symbols at a frame's end that a radio's filters may keep until the next frame
_SEARCH_STEPS = (256, 16384)  # a preamble usually comes at once
_AHEAD = len(TRAINING) + PREAMBLE + CONTEXT  # symbols that the search reads past its place
_MOST_GUESSES = 8  # frames in a row to look for without any preamble
_LARGEST = 1e12  # keeps every power finite in float32


class _Buffer:
    """The samples from index `first` to `end` of the stream, with cheap appends."""

    def __init__(self) -> None:
        self._store = np.zeros(0, np.complex64)
        self._origin = self.first = self.end = 0

    def append(self, samples: np.ndarray) -> None:
        if self.end + len(samples) - self._origin > len(self._store):
            kept = self.view(self.first, self.end)
            if 2 * len(kept) + len(samples) > len(self._store):
                self._store = np.empty(3 * len(kept) + 2 * len(samples), np.complex64)
            self._store[: len(kept)], self._origin = kept, self.first
        self.end += len(samples)
        added = self.view(self.end - len(samples), self.end)
        added[:] = samples
        parts = added.view(np.float32)
        if len(parts) and not (parts.min() > -_LARGEST and parts.max() < _LARGEST):
            added[~(np.abs(parts) < _LARGEST).reshape(-1, 2).all(1)] = 0  # NaN too: erased

    def view(self, first: int, end: int) -> np.ndarray:
        return self._store[first - self._origin : max(first, min(end, self.end)) - self._origin]


class FrameReader:
    """Finds and synchronises frames in a stream with `sps` samples to a symbol.

    `count_of` gives the number of symbols that a header stands for, or refuses its model.
    `expected` is the header of a frame that should start the stream, if known. `source` is for
    messages.
    """

    def __init__(
        self,
        count_of: Callable[[Header], int],
        sps: int = 1,
        expected: Optional[Header] = None,
        source: str = "The stream",
    ) -> None:
        self._count_of, self._sps, self._source = count_of, sps, source
        self._buffer = _Buffer()
        # Times in symbols: the end of the last frame, and how far the search for preambles has got.
        self._used, self._cursor = 0.0, -CONTEXT
        self._found: Optional[Anchor] = None
        self._guess = expected and Anchor(expected, False, lead_of(expected), 0.0)
        self._guesses, self._rate, self._wanted, self._warned = 0, 1.0, 0.0, False
        self.frames = 0
        self.missing = 0.0
        """After `flush`: the share of the last frame that lies past the end of the samples."""

    def feed(self, samples: np.ndarray) -> Iterator[Reception]:
        """Take more samples, and iterate over the frames that they complete."""
        self._buffer.append(samples)
        return self._frames(final=False)

    def flush(self) -> Iterator[Reception]:
        """The stream has ended or paused: iterate over what can be had without more samples."""
        self.missing = 0.0
        return self._frames(final=True)

    @property
    def _end(self) -> float:
        return self._buffer.end / self._sps

    def _frames(self, final: bool) -> Iterator[Reception]:
        while final or self._end >= self._wanted:
            self._found = self._found or self._search(final)
            anchor = self._guess if self._is_overdue(final) else self._found
            if anchor is None:
                break
            start, length = self._extent(anchor)
            self._wanted = max(self._wanted, start + length - _HELD_BACK)
            if self._end < self._wanted and not final:
                break
            frame = self._receive(anchor, start, length)
            if frame and not final and frame.end - PREAMBLE > self._end:  # a slow clock
                self._wanted = frame.end - _HELD_BACK
                break
            self._advance(anchor, frame, start, length)
            if frame and frame.erased <= MOST_ERASED:
                self.frames += 1
                yield frame
        oldest = max(self._used, self._cursor - _HISTORY * (1 + MAX_CLOCK))
        if self._guess:
            oldest = min(oldest, max(self._used, self._guess.time))
        self._buffer.first = self._index(min(oldest, self._cursor) - CONTEXT)

    def _index(self, time: float) -> int:
        """The nearest sample that the buffer holds."""
        return min(max(math.floor(time) * self._sps, self._buffer.first), self._buffer.end)

    def _wave(self, start: float, end: float) -> Waveform:
        first = self._index(start)
        return Waveform(balanced(self._buffer.view(first, self._index(end))), first, self._sps)

    def _search(self, final: bool) -> Optional[Anchor]:
        """Move the cursor to the next preamble of ours, or as far as the samples allow."""
        last = math.floor(self._end) - (0 if final else _AHEAD)
        step = _SEARCH_STEPS[0]
        while self._cursor < last:
            first, stop = self._cursor - CONTEXT, min(self._cursor + step, last)
            wave = self._wave(first, stop + _AHEAD)
            samples = wave.resample(first, 1, stop + _AHEAD - first)
            readers: Dict[int, Callable[[Waveform, float], Optional[Anchor]]]
            readers = dict.fromkeys(find_training(samples), read_training)
            for index, closing in find_candidates(samples):
                readers.setdefault(index, partial(read_preamble, closing=closing))
            for index in sorted(readers):
                if self._cursor <= first + index < stop:
                    anchor = readers[index](wave, first + index)
                    if anchor and self._is_ours(anchor.header):
                        # Past the chirps of this preamble's echoes too.
                        self._cursor = math.floor(anchor.time) + PREAMBLE // 2
                        return anchor
            self._cursor, step = stop, _SEARCH_STEPS[1]
        return None

    def _is_ours(self, header: Header) -> bool:
        """Another sender's frame is an error at first, but does not stop a link that works."""
        try:
            if header.version > VERSION:
                raise EdgesrError(
                    f"{self._source} has frames of version {header.version}, and this edgesr "
                    f"reads up to version {VERSION}. Upgrade edgesr."
                )
            check_size(*header.size, self._source)
            check_count(self._count_of(header), self._source)
        except EdgesrError as error:
            if not self.frames:
                raise
            if not self._warned:
                log.warning("Skipping frames: %s", error)
            self._warned, self._guess = True, None
            return False
        return True

    def _extent(self, anchor: Anchor) -> Tuple[float, int]:
        """When the anchor's frame starts if nothing was deleted, and its length."""
        length = frame_length(self._count_of(anchor.header))
        return anchor.time + (PREAMBLE - length if anchor.closing else 0), length

    def _is_overdue(self, final: bool) -> bool:
        """Whether the expected frame has had its time without either preamble being read."""
        if self._guess is None:
            return False
        start, length = self._extent(self._guess)
        if self._found:
            return self._extent(self._found)[0] > start + length / 2
        return self._end > start + PREAMBLE * 4 if final else self._cursor > start + length

    def _receive(self, anchor: Anchor, start: float, length: int) -> Optional[Reception]:
        spare = length * MAX_CLOCK + CONTEXT
        wave = self._wave(max(start - spare, self._used - 16), start + length + spare)
        if wave.end - wave.start < length * (1 - MOST_ERASED):
            return None  # before anything of the claimed size is allocated
        count = self._count_of(anchor.header)
        return track(wave, layout_of(anchor.header, count), anchor, self._rate)

    def _advance(
        self, anchor: Anchor, frame: Optional[Reception], start: float, length: int
    ) -> None:
        self._wanted = 0.0
        end = frame.end if frame else start + length * self._rate
        following = end + lead_of(anchor.header) * self._rate
        if frame or anchor.level:
            self.missing = max(0.0, end - self._end) / length
        if anchor.level:
            self._found = None
        if frame and frame.erased <= MOST_ERASED:
            self._used, self._rate = min(end, self._end), 1 + frame.clock_ppm * 1e-6
            self._cursor = max(self._cursor, math.floor(self._used) - CONTEXT)
            self._guess, self._guesses = Anchor(anchor.header, False, following, frame.carrier), 0
        elif anchor.level is None:
            self._guesses += 1
            self._guess = anchor._replace(time=following) if self._guesses < _MOST_GUESSES else None
