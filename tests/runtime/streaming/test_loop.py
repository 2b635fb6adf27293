import queue
import threading
import time
import tracemalloc
import weakref

import numpy as np
import pytest

from edgesr.runtime.common.errors import EdgesrError
from edgesr.runtime.media.frames import BadFrame, Frame, Sink, Source
from edgesr.runtime.media.intake import Intake
from edgesr.runtime.media.live import LiveSource
from edgesr.runtime.streaming import loop
from edgesr.runtime.streaming.loop import run_loop
from tests.runtime.support import DEADLINE_S, Collect, noise, wait_until


class Counting(Source):
    name = "numbers"

    def __init__(self, count, on_read=lambda number: None):
        self.count, self._numbers, self._on_read = count, iter(range(count)), on_read

    def read(self):
        for number in self._numbers:
            self._on_read(number)
            return Frame(number, str(number), time.monotonic())


class Calling(Sink):
    def __init__(self, write):
        self.write = write


def same(frame):
    return frame


def test_reading_working_and_writing_overlap():
    together = threading.Barrier(3, timeout=DEADLINE_S)
    source = Counting(3, lambda number: number == 2 and together.wait())

    def work(frame):
        if frame.data == 1:
            together.wait()
        return frame

    sink = Calling(lambda frame: frame.data == 0 and together.wait())
    assert run_loop(source, work, sink).frames == 3


@pytest.mark.parametrize("live", [False, True])
def test_a_frame_is_prepared_beside_the_work_on_the_one_before(live, caplog):
    together, source, sink = threading.Barrier(2, timeout=DEADLINE_S), Counting(5), Collect()
    source.live = live

    def prepare(frame):
        if frame.data == 2:
            together.wait()
        if frame.data == 3:
            raise EdgesrError("bad 3")
        return frame._replace(motion=-frame.data)

    def work(frame):
        if frame.data == 1:
            together.wait()
        return frame

    assert run_loop(source, work, sink, prepare=prepare).failed == 1
    assert [frame.motion for frame in sink.frames] == [0, -1, -2, -4] and "bad 3" in caplog.text


def test_a_live_frame_is_not_fetched_long_before_the_model_is_free():
    read, early = [], []
    source = Counting(3, read.append)
    source.live = True

    def work(frame):
        time.sleep([1, 0.05, 0][frame.data])
        early.append(frame.data + 1 in read)
        return frame

    run_loop(source, work, Collect(), prepare=same)
    assert early[:2] == [True, False]  # after a frame of 1 s, the next is expected to take as long


def test_a_file_loses_nothing_and_is_read_only_just_ahead():
    read, written = [], []

    def write(frame):
        time.sleep(0.001)
        assert len(read) - len(written) <= 3
        written.append(frame.data)

    tally = run_loop(Counting(50, read.append), same, Calling(write))
    assert written == list(range(50)) and tally.finished


def test_a_failure_in_any_stage_skips_one_frame_and_tells(caplog):
    def failing(at, error):
        def stage(item):
            if getattr(item, "data", item) == at:
                raise error(f"bad {at}")
            return item

        return stage

    source, sink = Counting(6, failing(1, BadFrame)), Calling(failing(3, BadFrame))
    tally = run_loop(source, failing(2, EdgesrError), sink)
    assert (tally.frames, tally.failed) == (3, 3)
    assert all(f"bad {number}" in caplog.text for number in (1, 2, 3))


@pytest.mark.parametrize("where", ["source", "work", "sink"])
def test_other_errors_reach_the_caller_and_end_the_threads(where):
    def stage(name):
        return lambda item: 1 / 0 if name == where else item

    before = set(threading.enumerate())
    with pytest.raises(ZeroDivisionError):
        run_loop(Counting(9, stage("source")), stage("work"), Calling(stage("sink")))
    assert not [t for t in set(threading.enumerate()) - before if isinstance(t, loop._Stage)]


def test_a_model_that_always_fails_ends_the_loop():
    def work(frame):
        raise EdgesrError("the GPU is gone")

    with pytest.raises(EdgesrError, match=r"in a row.*the GPU is gone"):
        run_loop(Counting(10**9), work, Collect())


def test_only_one_large_result_is_alive(monkeypatch):
    monkeypatch.setattr(loop, "LARGE_BYTES", 100)
    earlier = []

    def work(frame):
        assert all(result() is None for result in earlier)
        pixels = np.zeros(101, np.uint8)
        earlier.append(weakref.ref(pixels))
        return frame._replace(data=pixels)

    assert run_loop(Counting(5), work, Calling(lambda frame: time.sleep(0.01))).frames == 5


def test_memory_is_flat(monkeypatch):
    monkeypatch.setattr(loop, "RECENT_FRAMES", 100)
    used = {}

    def write(frame):
        if frame.data in (500, 2999):
            used[frame.data] = tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        run_loop(Counting(3000), same, Calling(write))
    finally:
        tracemalloc.stop()
    assert used[2999] - used[500] < 20_000


def camera(box=None):
    """A live source, and the queue that feeds it. "break" ends a connection."""
    fed = queue.Queue()

    def connect():
        while True:
            try:
                item = fed.get(timeout=0.02)
            except queue.Empty:
                item = None
            if isinstance(item, str):
                return
            yield item

    return LiveSource("the camera", connect, Intake(box)), fed


def test_a_live_source_gives_the_newest_frame_and_counts_the_rest():
    source, fed = camera()
    with source:
        for level in range(5):
            fed.put(np.full((4, 4, 3), level, np.uint8))
        wait_until(lambda: source.dropped == 4, "the drops")
        assert source.read().data[0, 0, 0] == 4
        fed.put("break")
        fed.put(noise(4, 4))
        frame = source.read()
        assert (frame.name, frame.shot) == ("000006.png", 1)
        assert source.counters() == {"dropped": 4, "reconnects": 1}


@pytest.mark.parametrize(
    "size, expected",
    [((1280, 720), (320, 180)), ((640, 480), (240, 180)), ((720, 1280), (101, 180)), ((9, 5),) * 2],
)
def test_a_live_source_is_fitted_in_shape_and_says_so_once(caplog, size, expected):
    source, fed = camera((320, 180))
    with source, caplog.at_level("INFO"):
        for _ in range(2):
            fed.put(noise(*size))
            assert source.read().data.shape[1::-1] == expected
    assert caplog.text.count("Scaling the camera down") == (size != expected)


def test_a_silent_camera_does_not_hold_up_a_stop():
    source, _ = camera()
    stop = threading.Event()
    threading.Timer(0.05, stop.set).start()
    with source:
        assert run_loop(source, same, Collect(), stop).frames == 0
