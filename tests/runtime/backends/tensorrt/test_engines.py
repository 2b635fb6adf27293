import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from edgesr.runtime.backends import NonFiniteOutput, open_backend
from edgesr.runtime.backends.tensorrt import engines
from edgesr.runtime.backends.tensorrt.engines import (
    TensorRTMissing,
    build_engines,
    find_toolchain,
    why_stale,
)
from edgesr.runtime.common.errors import EdgesrError
from edgesr.runtime.inference.foreign import read_bundle
from tests.runtime.bundles import node, noise_picture, save_onnx, tiny_casr, tiny_codec
from tests.runtime.doubles import VERSIONS

SIZE = (8, 6)
SHAPE = [1, 3, 6, 8]


def foreign(folder, nodes, **constants):
    floats = {name: np.float32(value) for name, value in constants.items()}
    return read_bundle(save_onnx(folder / "m.onnx", nodes, ("x", SHAPE), ("y", SHAPE), floats))


def with_pins(bundle, *names):
    return bundle._replace(graphs={"model": bundle.graphs["model"]._replace(fp32_nodes=names)})


@pytest.mark.parametrize("version", VERSIONS)
def test_each_generation_builds_a_checked_fp16_engine(gpu, tmp_path, version):
    machine = gpu(version)
    [report] = build_engines(tiny_casr(tmp_path, SIZE))
    assert (report.builder, report.version, report.precision) == ("TensorRT", version, "FP16")
    assert report.checked and report.agreement_db > 60 and not report.reused
    assert report.path.read_bytes().startswith(b'{"stamp"')  # Just what TensorRT gave.
    [build] = machine.builds
    assert build.workspace == 256 * 2**20
    if version.startswith("11"):
        assert build.source == "model.fp16.onnx"
    else:
        assert (build.source, build.pinned) == ("model.onnx", ["/gained/Mul"])
        assert "FP16" in build.flags
    assert not build.libraries


def test_cublas_and_cudnn_come_back_if_a_layer_needs_them(gpu, tmp_path):
    machine = gpu()
    machine.faults.add("needs_cudnn")
    assert build_engines(tiny_casr(tmp_path, SIZE))[0].checked
    assert [build.libraries for build in machine.builds] == [0, 0b111]


def test_a_bundle_for_a_newer_tensorrt_is_refused_before_the_parser_misreads_it(gpu, tmp_path):
    bundle = tiny_casr(tmp_path, SIZE)._replace(tensorrt="10.3")
    gpu("8.6.2.3")
    with pytest.raises(EdgesrError, match=r"needs TensorRT 10\.3"):
        build_engines(bundle)
    gpu("10.3.0")
    assert build_engines(bundle)[0].checked


def test_a_larger_gpu_gets_a_larger_workspace(gpu, tmp_path):
    machine = gpu("10.3.0")
    machine.memory_bytes = 8 * 10**9
    build_engines(tiny_casr(tmp_path, SIZE))
    assert machine.builds[0].workspace == 2**30


def test_an_overflow_is_caught_and_pins_or_fp32_mend_it(gpu, tmp_path):
    gpu()
    nodes = [node("Mul", ["x", "big"], "huge"), node("Div", ["huge", "big"], "y")]
    bundle = foreign(tmp_path, nodes, big=1e6)
    with pytest.raises(NonFiniteOutput, match="--fp32"):
        build_engines(bundle)
    assert not list(tmp_path.glob("*.engine"))
    assert build_engines(with_pins(bundle, "/huge/Mul"))[0].precision == "FP16"
    assert build_engines(bundle, fp32=True)[0].precision == "FP32"


def test_an_overflow_on_black_frames_alone_is_caught(gpu, tmp_path):
    gpu()
    nodes = [
        node("ReduceMean", ["x"], "mean"),
        node("Add", ["mean", "tiny"], "level"),
        node("Reciprocal", ["level"], "gain"),
        node("Mul", ["x", "gain"], "y"),
    ]
    with pytest.raises(NonFiniteOutput):
        build_engines(foreign(tmp_path, nodes, tiny=1e-6))


def test_without_a_mixed_file_tensorrt_11_is_said_to_be_fp32(gpu, tmp_path):
    gpu("11.4.1")
    [report] = build_engines(foreign(tmp_path, [node("Relu", ["x"], "y")]))
    assert report.precision == "FP32" and report.checked


def test_engines_and_timings_are_reused(gpu, tmp_path):
    machine = gpu()
    codec = tiny_codec(tmp_path, SIZE)
    build_engines(codec)
    assert [report.reused for report in build_engines(codec)] == [True, True]
    open_backend(codec, "decoder").close()
    assert [build.warm_cache for build in machine.builds] == [False, True]
    next(tmp_path.glob("timing-*.cache")).write_bytes(b"damaged")
    build_engines(codec, force=True)
    assert [build.warm_cache for build in machine.builds[2:]] == [False, True]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ("version", "8.2.1.8, not TensorRT 10.3.0"),
        ("gpu", "not Orin"),
        ("model", "onnx sha256"),
        ("size", "input shape"),
        ("truncated", "damaged"),
        ("no record", "record is missing"),
        ("bad record", "record is missing"),
        ("refused", "refuses"),
    ],
)
def test_a_stale_engine_is_rebuilt(gpu, tmp_path, caplog, change, reason):
    machine = gpu()
    [report] = build_engines(tiny_casr(tmp_path, SIZE))
    size, gain = (6, 8) if change == "size" else SIZE, 0.0 if change == "model" else 1.0
    record = tmp_path / "model.engine.json"
    if change == "version":
        machine = gpu("10.3.0")
    elif change == "gpu":
        machine = gpu()
        machine.name = "Orin"
    elif change == "truncated":
        report.path.write_bytes(report.path.read_bytes()[:-9])
    elif change == "no record":
        record.unlink()
    elif change == "bad record":
        record.write_text("[")
    elif change == "refused":
        machine.faults.add("deserialize_once")
    machine.builds.clear()
    picture = noise_picture(size)
    with caplog.at_level("INFO"), open_backend(tiny_casr(tmp_path, size, gain=gain)) as backend:
        np.testing.assert_array_equal(backend.infer(picture)[::2, ::2], picture * gain)
    assert len(machine.builds) == 1 and reason in caplog.text


@pytest.mark.parametrize(
    ("fault", "message"), [("build", "failed to build"), ("wrong", "is wrong"), ("disk", "space")]
)
def test_a_failed_build_leaves_the_old_engine(gpu, tmp_path, monkeypatch, fault, message):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    machine, bundle = gpu(), tiny_casr(tmp_path, SIZE)
    build_engines(bundle)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    machine.faults.add(fault)
    if fault == "disk":
        monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises((EdgesrError, OSError), match=message):
        build_engines(bundle, force=True, fp32=True)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_crash_between_engine_and_record_is_noticed(gpu, tmp_path, monkeypatch):
    def write_engine_only(path, content):
        if path.suffix == ".json":
            raise KeyboardInterrupt
        path.write_bytes(content)

    gpu()
    bundle = tiny_casr(tmp_path, SIZE)
    build_engines(bundle)
    monkeypatch.setattr(engines, "write_atomically", write_engine_only)
    with pytest.raises(KeyboardInterrupt):
        build_engines(bundle, fp32=True)
    assert "replaced" in why_stale(bundle.graphs["model"], find_toolchain())


def test_the_parser_s_complaint_is_shown(gpu, tmp_path):
    gpu()
    with pytest.raises(EdgesrError, match="No importer for NonZero"):
        build_engines(foreign(tmp_path, [node("NonZero", ["x"], "z"), node("Relu", ["x"], "y")]))


@pytest.mark.parametrize("damage", ["truncated", "shape", "pickle"])
def test_a_damaged_reference_fails_before_the_build(gpu, tmp_path, damage):
    machine, bundle = gpu(), tiny_casr(tmp_path, SIZE)
    path = bundle.graphs["model"].reference
    if damage == "truncated":
        path.write_bytes(path.read_bytes()[:200])
    else:
        array = np.zeros(3) if damage == "shape" else np.zeros(SHAPE, object)
        np.savez(path, input=array, output=array)
    with pytest.raises(EdgesrError, match=r"reference\.npz is damaged"):
        build_engines(bundle)
    assert not machine.builds


def test_the_stored_version_1_record_is_still_understood(gpu, tmp_path):
    machine = gpu()
    shutil.copytree(Path(__file__).parents[3] / "data" / "bundle-v1", tmp_path / "bundle")
    [report] = build_engines(read_bundle(tmp_path / "bundle"))
    assert report.reused and not machine.builds


def test_tensorrt_8_0_is_refused(gpu, tmp_path):
    gpu("8.0.1.6")
    with pytest.raises(TensorRTMissing, match=r"JetPack 4\.6\.1"):
        build_engines(tiny_casr(tmp_path, SIZE))


def test_without_tensorrt_the_device_s_commands_are_given(no_tensorrt, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorrt_rtx", None)
    with pytest.raises(TensorRTMissing, match=r"^tensorrt cannot.*edgesr\.pyz build"):
        build_engines(tiny_casr(tmp_path, SIZE), allow_rtx=True)


def test_the_real_tensorrt_for_rtx_builds_and_a_jetson_builds_again(no_tensorrt, gpu, tmp_path):
    pytest.importorskip("tensorrt_rtx")
    bundle = tiny_casr(tmp_path, SIZE)
    [report] = build_engines(bundle, allow_rtx=True)
    assert (report.builder, report.precision, report.checked) == ("TensorRT for RTX", "FP16", False)
    assert report.path.stat().st_size > 1000 and "not run here" in str(report)
    gpu()
    assert not build_engines(bundle)[0].reused
    assert json.loads((tmp_path / "model.engine.json").read_text())["gpu"].endswith("(sm_53)")
