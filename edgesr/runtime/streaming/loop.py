"""The loop: reading, working and writing overlap, each on a thread of its own."""

import logging
import os
import signal
import threading
import time
from collections import deque
from contextlib import contextmanager
from functools import partial
from typing import Any, Callable, Deque, Dict, Iterator, Optional, Tuple

from tqdm import tqdm

from ..common.errors import EdgesrError
from ..media.frames import BadFrame, Frame, Sink, SinkClosed, Source, Work

log = logging.getLogger(__name__)
# tqdm's own lock is for sharing a bar between processes, and starts another Python to watch it.
tqdm.set_lock(threading.RLock())

POLL_S = 0.05
LARGE_BYTES = 64 * 2**20
"""A result past this is written before the next is begun, so that only one is in memory."""
MAX_FAILURES_IN_A_ROW = 100
LOGGED_LIVE_FAILURES = 10
RECENT_FRAMES = 1000
IMPATIENT_S = 2.0

Produce = Callable[[], Optional[Frame]]


class Stop(threading.Event):
    """A request to finish. `signal` is the number of the signal that made it, or 0."""

    signal = 0


@contextmanager
def stop_on_signals() -> Iterator[Stop]:
    """Turn SIGINT and SIGTERM into a Stop. Keep this open until the sink is closed."""
    stop, first = Stop(), 0.0

    def handle(number: int, _: Any) -> None:
        nonlocal first
        if not stop.signal:
            stop.signal, first = number, time.monotonic()
            # The interrupted code may hold the event's lock.
            threading.Thread(target=stop.set).start()
        # Supervisors signal the process and then its group; only a later signal means "now".
        elif time.monotonic() - first > IMPATIENT_S:
            signal.signal(number, signal.SIG_DFL)
            os.kill(os.getpid(), number)

    on_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if on_main else ()
    before = [(number, signal.signal(number, handle)) for number in numbers]
    try:
        yield stop
    finally:
        for number, handler in before:
            signal.signal(number, handler)


class Tally:
    """What a loop has done so far. Its memory does not grow, and any thread may read it."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.frames = 0
        self.failed = 0
        self.finished = False
        """The source came to its end."""
        self._started = time.monotonic()
        self._ended: Optional[float] = None
        self._recent: Deque[Tuple[float, float]] = deque(maxlen=RECENT_FRAMES)
        self._lock = threading.Lock()

    def count(self, frame: Frame) -> None:
        now = time.monotonic()
        with self._lock:
            self.frames += 1
            self._recent.append((now, now - frame.captured))

    def fail(self, error: EdgesrError) -> None:
        if self.source.count == 1:
            raise error
        with self._lock:
            self.failed += 1
        if not self.source.live or self.failed <= LOGGED_LIVE_FAILURES:
            log.warning("Skipped: %s", error)

    def end(self) -> None:
        self._ended = time.monotonic()

    def summary(self, window_s: Optional[float] = None) -> Dict[str, Any]:
        """Counts, rate and latency (from capture to written), of the last `window_s` if given."""
        now = self._ended or time.monotonic()
        since = self._started if window_s is None else max(self._started, now - window_s)
        with self._lock:
            latencies = sorted(latency for done, latency in self._recent if done >= since)
        frames = self.frames if window_s is None else len(latencies)

        def percentile(share: float) -> Optional[float]:
            return round(1000 * latencies[int(share * len(latencies))], 1) if latencies else None

        bitrate = self.source.bitrate(window_s)
        return {
            "frames": self.frames,
            "failed": self.failed,
            **self.source.counters(),
            **({} if bitrate is None else {"bitrate": bitrate}),
            "seconds": round(now - self._started, 3),
            "fps": round(frames / max(now - since, 1e-6), 2),
            "latency_ms": {"p50": percentile(0.5), "p95": percentile(0.95)},
        }


def run_loop(
    source: Source,
    work: Work,
    sink: Sink,
    stop: Optional[threading.Event] = None,
    limit: Optional[int] = None,
    progress: bool = False,
    tally: Optional[Tally] = None,
    prepare: Optional[Work] = None,
) -> Tally:
    """Pass frames through `work` to `sink` until the source ends, `stop` is set or `limit` are out.

    The sink runs on this thread. A frame that fails is logged, counted and skipped. The caller
    closes the source and the sink. `progress` draws a bar on a terminal. `prepare` comes before
    `work`, and runs beside the work on the previous frame.
    """
    tally = tally or Tally(source)
    stop = stop or threading.Event()
    read = partial(_read, source, tally)
    reader: Optional[_Stage] = None
    if not source.live:
        reader = _Stage(partial(_work, read, prepare, tally) if prepare else read)
    elif prepare:  # otherwise reading ahead would only make the frames older
        reader = _LateStage(read, prepare, tally)
    worker = _Stage(partial(_work, reader.take if reader else read, work, tally))
    bar = tqdm(
        total=limit or source.count, unit=" frames", leave=False, disable=None if progress else True
    )
    try:
        while not stop.is_set() and tally.frames != limit and not tally.finished:
            if not worker.wait(POLL_S):
                sink.idle()
            elif _write(worker.take(), sink, tally):
                bar.update()
        while sink.lingers and not stop.wait(POLL_S):
            sink.idle()
    except SinkClosed:
        pass
    finally:
        tally.end()
        bar.close()
        stages = [stage for stage in (worker, reader) if stage]
        for stage in stages:
            stage.halt()
        source.stop()
        for stage in stages:
            stage.join()
    return tally


def _read(source: Source, tally: Tally) -> Optional[Frame]:
    while True:
        try:
            return source.read()
        except BadFrame as error:
            tally.fail(error)


def _work(take: Produce, work: Work, tally: Tally) -> Optional[Frame]:
    for _ in range(MAX_FAILURES_IN_A_ROW):
        frame = take()
        if frame is None:
            return None
        try:
            return work(frame)
        except EdgesrError as error:
            last = EdgesrError(f"{tally.source.name}, {frame.name}: {error}")
            tally.fail(last)
    raise EdgesrError(f"Gave up after {MAX_FAILURES_IN_A_ROW} failures in a row. {last}")


def _write(frame: Optional[Frame], sink: Sink, tally: Tally) -> bool:
    if frame is None:
        tally.finished = True
        return False
    try:
        sink.write(frame)
    except BadFrame as error:
        tally.fail(error)
        return False
    tally.count(frame)
    return True


class _Stage(threading.Thread):
    """Calls `produce` until it gives None or raises, one frame ahead of whoever takes them."""

    def __init__(self, produce: Produce) -> None:
        super().__init__(daemon=True)
        self._produce = produce
        self._changed = threading.Condition()
        self._frame: Optional[Frame] = None
        self._error: Optional[BaseException] = None
        self._over = False
        self._in_use = False  # the taker has a large frame, and has not come back for more
        self.start()

    def run(self) -> None:
        try:
            while self._wait_for_room() and self._put(self._produce()):
                pass
        except BaseException as error:
            self._error = error
        self.halt()

    def _wait_for_room(self) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self._over or not (self._frame or self._in_use))
            return not self._over

    def _put(self, frame: Optional[Frame]) -> bool:
        with self._changed:
            self._frame = frame
            self._changed.notify_all()
        return frame is not None

    def wait(self, timeout_s: Optional[float]) -> bool:
        """Whether `take` would return at once."""
        with self._changed:
            self._in_use = False
            self._changed.notify_all()
            return self._changed.wait_for(lambda: bool(self._frame) or self._over, timeout_s)

    def take(self) -> Optional[Frame]:
        with self._changed:
            self.wait(None)
            frame, self._frame = self._frame, None
            self._in_use = frame is not None and getattr(frame.data, "nbytes", 0) > LARGE_BYTES
            self._changed.notify_all()
        if frame is None and self._error:
            raise self._error
        return frame

    def halt(self) -> None:
        with self._changed:
            self._over = True
            self._changed.notify_all()


class _LateStage(_Stage):
    """Takes a live source's newest frame as late as it can, and still has it ready in time.

    It goes by how long the last frame took, here and with the taker.
    """

    def __init__(self, read: Produce, prepare: Work, tally: Tally) -> None:
        self._prepare, self._prepare_s = prepare, 0.0
        self._taken, self._taker_s, self._wanted = time.monotonic(), 0.0, False
        super().__init__(partial(_work, read, self._timed, tally))

    def _timed(self, frame: Frame) -> Frame:
        started = time.monotonic()
        frame = self._prepare(frame)
        self._prepare_s = time.monotonic() - started
        return frame

    def _wait_for_room(self) -> bool:
        with self._changed:
            super()._wait_for_room()
            spare_s = self._taken + self._taker_s - self._prepare_s - time.monotonic()
            self._changed.wait_for(lambda: self._wanted or self._over, spare_s)
            return not self._over

    def take(self) -> Optional[Frame]:
        with self._changed:
            self._taker_s, self._wanted = time.monotonic() - self._taken, True
            frame = super().take()
            self._taken, self._wanted = time.monotonic(), False
        return frame
