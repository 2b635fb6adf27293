from types import SimpleNamespace

import pytest

from edgesr.runtime.backends import STAGES
from edgesr.runtime.backends.ort import OrtBackend
from edgesr.runtime.bench import timing
from edgesr.runtime.bench import trial as benchmark
from edgesr.runtime.bench.budget import choose_budget
from edgesr.runtime.bench.trial import summarise
from edgesr.runtime.commands.bench import describe
from edgesr.runtime.common.errors import EdgesrError
from edgesr.runtime.inference.foreign import read_bundle
from tests.runtime.bundles import running_sum, tiny_casr, tiny_codec
from tests.runtime.machines import NANO, ORIN

SIZE = (8, 6)


def measure(*arguments, target=None, fps=None, max_params=None, **options):
    return timing.measure(*arguments, budget=choose_budget(target, fps, max_params), **options)


@pytest.fixture
def clock(monkeypatch, no_tensorrt):
    """Time passes only in inference: `clock.ms[name]` for each run of that folder or graph."""
    state = SimpleNamespace(now=0.0, ms={}, calls=[])
    compute = OrtBackend._compute

    def slow_compute(self, tensor):
        folder = self.graph.onnx.parent.name
        state.now += state.ms.get(folder, state.ms.get(self.graph.name, 1)) / 1000
        state.now += 0 if folder in state.calls else 5  # A first run is slow.
        state.calls.append(folder)
        return compute(self, tensor)

    monkeypatch.setattr(OrtBackend, "_compute", slow_compute)
    monkeypatch.setattr(benchmark, "time", SimpleNamespace(perf_counter=lambda: state.now))
    return state


def test_percentiles():
    summary = summarise([ms / 1000 for ms in range(101)])
    assert summary == pytest.approx({"p50": 50, "p95": 95, "p99": 99, "mean": 50})


def test_warm_up_is_left_out_and_time_goes_to_its_stage(clock, tmp_path):
    clock.ms["model"] = 20
    report = measure(tiny_casr(tmp_path), SIZE, frames=5)
    assert (report["latency_ms"]["p99"], report["fps"]) == pytest.approx((20, 50))
    stages = {stage: ms["p50"] for stage, ms in report["graphs"]["model"]["stages_ms"].items()}
    assert stages == pytest.approx({"prepare": 0, "compute": 20, "finish": 0})
    assert report["verdict"] is None and report["board"] is None
    assert report["peak_memory_mb"] > 10


def test_two_models_take_turns(clock, tmp_path):
    clock.ms.update(a=10, b=25)
    report = measure(tiny_casr(tmp_path / "a"), frames=3, vs=tiny_casr(tmp_path / "b", SIZE))
    assert report["vs"]["speedup"] == pytest.approx(2.5) and report["size"] == [8, 6]
    assert clock.calls[-6:] == ["a", "b"] * 3


@pytest.mark.parametrize(
    ("files", "ms", "params", "macs", "verdict"),
    [
        (NANO, 49, 2_100_000, 9e9, "pass"),
        (NANO, 51, 2_100_000, 1e9, "fail"),
        (NANO, 1, 2_100_001, 1e9, "fail"),
        (ORIN, 1, 1000, 3.6e9, "estimated-fail"),
        ({}, 999, 1000, 3.4e9, "estimated-pass"),
        ({}, 1, 2_100_001, 1e9, "estimated-fail"),
    ],
)
def test_only_the_nano_gives_a_measured_verdict(
    clock, board, tmp_path, files, ms, params, macs, verdict
):
    board(files)
    clock.ms["model"] = ms
    bundle = tiny_casr(tmp_path, SIZE)
    graphs = {"model": bundle.graphs["model"]._replace(macs=macs)}
    report = measure(bundle._replace(params=params, graphs=graphs), frames=2, target="jetson-nano")
    assert report["verdict"] == verdict


@pytest.mark.parametrize(
    ("files", "options", "ms", "verdict"),
    [
        (ORIN, {"target": "orin-nano"}, 33, "pass"),
        (ORIN, {"target": "orin-nano"}, 34, "fail"),
        (ORIN, {"target": "orin-nano", "fps": 25}, 34, "pass"),
        (ORIN, {"target": "orin-nano", "max_params": 35}, 1, "fail"),
        (NANO, {"target": "orin-nano"}, 999, "estimated-pass"),
        ({}, {"target": "orin-nano", "fps": 100}, 1, "estimated-fail"),
        ({}, {"fps": 100}, 9, "pass"),
        ({}, {"fps": 100}, 11, "fail"),
        ({}, {"max_params": 36}, 999, "pass"),
    ],
)
def test_any_budget_on_any_board(clock, board, tmp_path, files, options, ms, verdict):
    board(files)
    clock.ms["model"] = ms
    bundle = tiny_casr(tmp_path, SIZE)
    graphs = {"model": bundle.graphs["model"]._replace(macs=9e9)}
    report = measure(bundle._replace(graphs=graphs), frames=2, **options)
    assert report["verdict"] == verdict
    assert bool(report["published"]) == verdict.startswith("estimated")


def test_a_measured_failure_names_the_largest_frame_that_would_fit(clock, tmp_path):
    clock.ms["model"] = 190
    report = measure(tiny_casr(tmp_path), (320, 180), frames=2, fps=20)
    assert report["largest_size"] == [160, 90]  # 47.5 ms; 176x99 would take 57.


@pytest.mark.parametrize(("flow_ms", "verdict"), [(9, "estimated-pass"), (11, "estimated-fail")])
def test_optical_flow_is_a_stage_of_the_frame(clock, tmp_path, monkeypatch, flow_ms, verdict):
    def slow_flow(*frames, estimate=benchmark.find_motion):
        clock.now += flow_ms / 1000
        flows.append(estimate(*frames))
        return flows[-1]

    flows, bundle = [], running_sum(tmp_path, offset="flow")
    monkeypatch.setattr(benchmark, "find_motion", slow_flow)
    graphs = {"model": bundle.graphs["model"]._replace(macs=1, traffic_bytes=1)}
    report = measure(bundle._replace(graphs=graphs), frames=2, target="jetson-nano")
    assert report["latency_ms"]["p50"] == pytest.approx(flow_ms + 1)
    assert report["graphs"]["model"]["flow_estimate_ms"] == pytest.approx(5 * flow_ms)
    assert report["verdict"] == verdict
    assert abs(flows[-1].flow[0]).mean() == pytest.approx(2, abs=0.3)
    assert f"assumed to take 5 times as long: {5 * flow_ms} ms" in "".join(describe(report))


def test_each_side_of_a_codec_is_timed_and_checked(clock, board, tmp_path):
    board(NANO)
    clock.ms.update(encoder=30, decoder=60)
    report = measure(tiny_codec(tmp_path, (7, 5)), frames=2, target="jetson-nano")
    assert [check["ok"] for check in report["checks"]] == [True, True, False]
    assert report["verdict"] == "fail" and report["latency_ms"]["p95"] == pytest.approx(60)
    assert report["graphs"]["encoder"]["joules_per_frame"] == pytest.approx(6.5 * 0.030)


def test_tensorrt_has_all_five_stages(gpu, tmp_path):
    gpu()
    report = measure(tiny_codec(tmp_path, SIZE), frames=2)
    assert report["backend"].startswith("TensorRT")
    assert [tuple(graph["stages_ms"]) for graph in report["graphs"].values()] == [STAGES] * 2


def test_impossible_requests_are_refused_before_any_timing(clock, tmp_path):
    casr, codec = tiny_casr(tmp_path / "a", SIZE), tiny_codec(tmp_path / "b", SIZE)
    for bundle, options, message in [
        (casr, {"size": (9, 9)}, "takes only 8x6"),
        (casr, {"vs": codec}, "two picture models or two codecs"),
        (casr, {"target": "nano"}, "jetson-nano"),
        (casr, {"fps": 0}, "--fps"),
        (casr, {"fps": float("nan")}, "--fps"),
        (casr, {"max_params": 0}, "--max-params"),
        (casr, {"frames": 0}, "--frames"),
        (read_bundle(casr.graphs["model"].onnx), {"target": "jetson-nano"}, "not recorded"),
        (tiny_casr(tmp_path / "c", scale=4), {"size": (7000, 7000)}, "past the limit"),
    ]:
        with pytest.raises(EdgesrError, match=message):
            measure(bundle, **options)
    assert not clock.calls
