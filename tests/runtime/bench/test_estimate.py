import pytest

import edgesr
from edgesr.runtime.bench.boards import BOARDS
from edgesr.runtime.bench.estimate import Work, estimate_ms, work_of
from edgesr.runtime.bundle import Graph, Port

NANO, ORIN = BOARDS["jetson-nano"], BOARDS["orin-nano"]


def test_the_slow_end_is_the_worst_of_arithmetic_memory_and_launches_plus_the_copies():
    assert estimate_ms(NANO, Work(2.8e9, 0, launches=900)) == pytest.approx((17.5, 40))
    assert estimate_ms(NANO, Work(1.48e9, 512e6)) == pytest.approx((9.25, 10 + 40))
    assert estimate_ms(NANO, Work(0, launches=1000)) == pytest.approx((0, 43))
    copying = Work(2.8e9, copied_bytes=20e6, moved_bytes=12.8e6)
    assert estimate_ms(NANO, copying) == pytest.approx((17.5 + 3, 40 + 3))


def test_int8_helps_only_a_board_that_has_it():
    assert estimate_ms(NANO, Work(2.8e9, int8=True))[1] == pytest.approx(40)
    assert estimate_ms(ORIN, Work(7.2e9, int8=True))[1] == pytest.approx(10)


def test_pictures_cross_as_bytes_and_state_stays_on_the_gpu():
    rgb, plane = (1, 3, None, None), (1, 1, None, None)
    inputs = Port("in", rgb, True), Port("lost", plane), Port("old", plane, state_from="new")
    outputs = Port("out", rgb, True, 2), Port("new", plane)
    graph = Graph("model", {}, "", inputs, outputs, macs=1, traffic_bytes=2, layers=10)
    assert work_of(graph, (10, 10)) == Work(1, 2, 15, 300 + 400 + 1200, 5 * 1500 + 800)


@pytest.mark.parametrize(
    ("board", "count", "faster", "least", "slower"),
    [(NANO, 28, 8, 0.81, ["alexnet"]), (ORIN, 8, 4, 0.33, ["yolox_nano"])],
)
def test_the_range_covers_published_latencies_as_the_docs_say(board, count, faster, least, slower):
    ends = [(timing, *estimate_ms(board, Work(timing.gmacs * 1e9))) for timing in board.timings]
    shares = [timing.latency_ms / fast for timing, fast, _ in ends if timing.latency_ms < fast]
    assert (len(ends), len(shares)) == (count, faster) and min(shares) > least
    assert [timing.network for timing, _, slow in ends if timing.latency_ms > slow] == slower


def test_the_largest_frame_passes_when_it_is_counted_anew_and_a_larger_one_fails(casr_file):
    def judged(size):
        return edgesr.bench(casr_file, size, frames=1, target="jetson-nano")

    width, height = judged((640, 360))["largest_size"]
    assert judged((width, height))["verdict"] == "estimated-pass"
    assert judged((width + 32, height + 18))["verdict"] == "estimated-fail"
