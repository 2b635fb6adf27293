"""`build`, `bench` and `doctor` as a user calls them."""

import json
import sys
from types import SimpleNamespace

import cv2
import pytest
import typer
from typer.testing import CliRunner

from edgesr.runtime.commands import run_app
from edgesr.runtime.commands.bench import bench
from edgesr.runtime.commands.build import build
from edgesr.runtime.commands.doctor import doctor
from edgesr.runtime.common.errors import EdgesrError
from edgesr.runtime.inference.foreign import read_bundle
from tests.runtime.bundles import edit_manifest, tiny_casr, tiny_codec
from tests.runtime.machines import NANO, ORIN


def call(*arguments, resolver=None):
    app = typer.Typer()
    for command in (build, bench, doctor):
        app.command()(command)
    return CliRunner().invoke(app, list(map(str, arguments)), obj=resolver, catch_exceptions=False)


def findings(*arguments):
    result = call("doctor", *arguments, "--json")
    return result.exit_code, {f["name"]: f for f in json.loads(result.stdout)["findings"]}


def test_build_says_what_it_made(gpu, tmp_path):
    gpu()
    tiny_codec(tmp_path, (8, 6))
    assert call("build", tmp_path).stdout.count("built, FP16, TensorRT 8.2.1.8 for NVIDIA") == 2
    engines = json.loads(call("build", tmp_path, "--json").stdout)["engines"]
    assert [(e["reused"], e["checked"]) for e in engines] == [(True, True)] * 2


def test_bench_on_a_nano_shows_the_board(gpu, board, tmp_path):
    gpu()
    board(NANO)
    tiny_casr(tmp_path, (8, 6))
    text = call("bench", tmp_path, "--frames", 2).stdout
    for expected in ("copy in", "whole frame", "6.50 W", "MAXN", "GPU 922 MHz", "jetson_clocks"):
        assert expected in text


def test_a_missed_target_exits_non_zero_and_is_called_an_estimate(tmp_path):
    tiny_casr(tmp_path, (8, 6))
    options = ("bench", tmp_path, "--frames", 2, "--target", "jetson-nano")
    result = call(*options, "--json")
    assert (result.exit_code, json.loads(result.stdout)["verdict"]) == (0, "estimated-pass")
    edit_manifest(tmp_path, lambda manifest: manifest["graphs"]["model"].update(macs=10**10))
    result = call(*options)
    assert result.exit_code == 1
    assert "estimated-fail" in result.stdout and "not measured: 63 to 143 ms" in result.stdout
    assert (
        "super_resolution_bsd500, 10.48 GMAC: 66.7 ms, where the estimate is 65.5 to 149.7"
        in result.stdout
    )
    assert call(*options, "--fps", 6).exit_code == 0
    assert call(*options, "--fps", 6, "--max-params", 35).exit_code == 1


def test_a_named_model_is_exported_at_its_rival_s_size(tmp_path):
    def resolver(model, size):
        return rival if model == str(rival.folder) else tiny_casr(tmp_path / model, size)

    rival = tiny_casr(tmp_path / "rival", (9, 7))
    result = call("bench", "named", "--vs", rival.folder, "--frames", 2, resolver=resolver)
    assert "Input 9x7" in result.stdout and "x as fast as tiny-casr" in result.stdout


def test_an_onnx_file_that_was_counted_at_a_rounder_size_is_timed_as_asked(tmp_path):
    def resolver(model, size):
        return tiny_casr(tmp_path / "padded", (16, 8)) if size else read_bundle(path)

    path = tiny_casr(tmp_path).graphs["model"].onnx
    result = call("bench", path, "--size", "9x7", "--frames", 2, "--json", resolver=resolver)
    report = json.loads(result.stdout)
    assert (report["size"], report["params"]) == ([9, 7], 36) and report["graphs"]["model"]["gmacs"]


def test_a_workstation_without_tensorrt_is_healthy(no_tensorrt):
    status, found = findings()
    assert (status, found["TensorRT"]["status"], found["numpy"]["status"]) == (0, "note", "ok")


def test_doctor_names_each_fault_of_a_jetson_with_its_fix(gpu, board, monkeypatch):
    gpu("8.0.1.6")
    board({**NANO, "var/lib/nvpmodel/status": "pmode:0001"})
    monkeypatch.setitem(sys.modules, "pycuda.driver", None)
    monkeypatch.setattr(cv2, "getBuildInformation", lambda: "GStreamer:    NO")
    status, found = findings()
    assert status == 1 and "older than 8.2" in found["TensorRT"]["detail"]
    fixes = {"pycuda": "setup.sh", "OpenCV": "pip uninstall", "Power mode": "nvpmodel -m 0"}
    for name, fix in fixes.items():
        assert fix in found[name]["fix"]
    assert "Run `sudo jetson_clocks`" in call("doctor").stdout


def test_doctor_names_the_package_that_jetpack_6_leaves_out(board, tmp_path, monkeypatch):
    board(ORIN)
    (tmp_path / "tensorrt.py").write_text("raise ImportError('libnvdla_compiler.so: not found')")
    monkeypatch.syspath_prepend(tmp_path)
    found = findings()[1]
    assert "nvidia-l4t-dla-compiler" in found["TensorRT"]["fix"]
    assert "nvpmodel -m 2" in found["Power mode"]["fix"]


def test_doctor_names_what_videos_lack(no_tensorrt, board, monkeypatch):
    assert findings()[1]["PyAV"]["status"] == "ok"
    board(ORIN)
    factory = SimpleNamespace(find=lambda name: name not in ("x264enc", "nvvidconv"))
    gst = SimpleNamespace(init=lambda options: None, ElementFactory=factory)
    monkeypatch.setitem(sys.modules, "gi", SimpleNamespace(require_version=lambda *which: None))
    monkeypatch.setitem(sys.modules, "gi.repository.Gst", gst)
    monkeypatch.setitem(sys.modules, "av", None)
    found = findings()[1]
    assert "setup.sh" in found["PyAV"]["fix"] and found["GStreamer"]["status"] == "problem"
    assert "install gstreamer1.0-plugins-ugly nvidia-l4t-gstreamer" in found["GStreamer"]["fix"]


def test_bench_gives_a_board_owner_all_that_checks_an_estimate(gpu, board, tmp_path):
    gpu("10.3.0")
    board(ORIN)
    tiny_casr(tmp_path, (8, 6))
    report = json.loads(call("bench", tmp_path, "--frames", 2, "--json").stdout)
    graph = report["graphs"]["model"]
    assert (graph["precision"], graph["cuda_graph"], graph["engine_layers"]) == ("FP16", True, 1)
    assert graph["enqueue_ms"] > 0 and graph["copied_mb"] == pytest.approx(8 * 6 * 15e-6)
    terms = graph["estimate_terms_ms"]["orin-nano"]
    assert graph["estimates_ms"]["orin-nano"][1] == terms["launches"] + terms["copies"]
    assert (report["board"]["power_mode"], report["board"]["l4t"]) == ("25W", "36.4.4")


def test_doctor_checks_a_bundle_and_its_engine(gpu, tmp_path):
    gpu()
    tiny_casr(tmp_path, (8, 6))
    call("build", tmp_path)
    assert findings(tmp_path)[1]["model.engine"]["status"] == "ok"
    gpu("10.3.0")
    assert "must be built" in findings(tmp_path)[1]["model.engine"]["detail"]
    (tmp_path / "model.onnx").write_bytes(b"cut")
    status, found = findings(tmp_path)
    assert status == 1 and "truncated" in found["Bundle"]["detail"]


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (EdgesrError("Do this."), "Error: Do this."),
        (OSError(28, "No space left on device", "out.png"), "Error: out.png: No space left"),
        (MemoryError(), "Error: out of memory"),
        (KeyboardInterrupt(), "130"),
    ],
)
def test_failures_end_in_one_message(monkeypatch, error, message):
    app = typer.Typer()

    @app.command()
    def fail():
        raise error

    monkeypatch.setattr(sys, "argv", ["edgesr"])
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)
    with pytest.raises(SystemExit) as stopped:
        run_app(app)
    assert str(stopped.value.code).startswith(message)
