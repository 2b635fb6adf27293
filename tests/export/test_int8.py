import shutil

import cv2
import numpy as np
import onnx
import pytest
import torch

import edgesr
from edgesr import EdgesrError
from edgesr.catalog import find_weights
from edgesr.evaluation.samples import TESTING, sample_photos
from edgesr.export.bundle import export_bundle
from edgesr.export.int8.search import calibration_photos
from edgesr.networks.model_file import Model, load_model
from edgesr.runtime.backends import open_backend
from edgesr.runtime.backends.tensorrt.engines import build_engines
from edgesr.runtime.bundle import CPU_INT8, read_manifest
from edgesr.runtime.inference.restorer import History
from edgesr.training.recipe import load_recipe
from tests.runtime.machines import gpu

__all__ = ["gpu"]
SIZE = (44, 26)
PICTURE = cv2.resize(cv2.imread(str(sample_photos(TESTING)[1])), SIZE, interpolation=cv2.INTER_AREA)


@pytest.fixture(scope="module")
def exported(casr_file, photos, tmp_path_factory):
    folder = tmp_path_factory.mktemp("int8") / "bundle"
    edgesr.export_model(casr_file, folder, SIZE, int8=True, data=photos)
    return folder


@pytest.fixture
def bundle(exported, tmp_path):
    return read_manifest(shutil.copytree(exported, tmp_path / "bundle"))


def int8_layers(graph):
    nodes = onnx.load(graph.files[CPU_INT8]).graph.node
    return {node.name for node in nodes if node.op_type == "QLinearConv"}


def test_a_cpu_runs_int8_and_the_picture_stays(bundle, casr_file):
    restorer = edgesr.load(bundle.folder, "cpu")
    assert "INT8 on CPU" in restorer.description and int8_layers(bundle.graph("model"))
    assert 45 < cv2.PSNR(restorer.restore(PICTURE), edgesr.load(casr_file).restore(PICTURE)) < 100
    report = edgesr.bench(bundle.folder, frames=1, backend="cpu")
    assert report["graphs"]["model"]["precision"] == "INT8"


@pytest.mark.parametrize("version", ["8.5.2.2", "10.3.0", "11.4.1"])
def test_an_orin_builds_int8_unless_told_not_to(bundle, gpu, version):
    machine = gpu(version)
    machine.capability = 8, 7
    with open_backend(bundle) as backend:
        assert "INT8" in backend.description and machine.builds[0].source == "model.int8.onnx"
    assert build_engines(bundle)[0].reused
    assert build_engines(bundle, fp16=True)[0].precision == "FP16"
    with open_backend(bundle) as backend:
        assert "FP16" in backend.description


def test_a_nano_takes_fp16_from_the_same_bundle_and_says_so(bundle, gpu, caplog):
    gpu()
    with caplog.at_level("INFO"), open_backend(bundle) as backend:
        assert "FP16" in backend.description and "has no INT8" in caplog.text


def test_a_changed_int8_file_is_noticed(bundle):
    path = bundle.graph("model").files[CPU_INT8]
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(EdgesrError, match=r"int8-cpu\.onnx is truncated"):
        open_backend(bundle, backend="cpu")


def blunted(casr_file, count):
    """Gives some blocks an unused channel so large that it takes all of INT8's range."""
    model = load_model(casr_file)
    blocks = [(n, m) for n, m in model.network.named_modules() if hasattr(m, "second")][:count]
    for _, block in blocks:
        block.first.bias.data[0], block.second.weight.data[:, 0] = 1000, 0
        block.second.weight.data *= 30
    return model, [name.split(".")[-2] for name, _ in blocks]


def test_sensitive_layers_stay_float(casr_file, bundle, tmp_path):
    model, (stage,) = blunted(casr_file, 1)
    export_bundle(model, SIZE, tmp_path / "b", int8_photos=calibration_photos(None))
    layers = int8_layers(read_manifest(tmp_path / "b").graph("model"))
    left_out = int8_layers(bundle.graph("model")) - layers
    assert layers and any(f"{stage}.0/first" in name for name in left_out)


def test_a_model_that_suffers_fails_and_leaves_nothing(casr_file, tmp_path):
    model, _ = blunted(casr_file, None)
    with pytest.raises(EdgesrError, match="without --int8"):
        export_bundle(model, SIZE, tmp_path / "b", int8_photos=calibration_photos(None))
    assert not list(tmp_path.iterdir())


def test_a_codec_is_calibrated_through_its_link(codec_file, tmp_path):
    edgesr.export_model(codec_file, tmp_path / "b", SIZE, int8=True)
    assert all(map(int8_layers, read_manifest(tmp_path / "b").graphs.values()))
    codecs = edgesr.load_codec(tmp_path / "b", "cpu"), edgesr.load_codec(codec_file)
    assert 35 < cv2.PSNR(*(codec.decode(codec.encode(PICTURE), SIZE) for codec in codecs)) < 100
    symbols, random = codecs[1].encode(PICTURE), np.random.default_rng(0)
    noise = random.normal(0, 1.25, (*symbols.shape, 2)) @ [1, 1j]  # -5 dB
    heard = (symbols + noise).astype(np.complex64)
    rough, exact = (cv2.PSNR(codec.decode(heard, SIZE), PICTURE) for codec in codecs)
    assert abs(rough - exact) < 0.1


def test_a_video_model_keeps_its_indices_exact_and_builds_a_real_int8_engine(tmp_path):
    pytest.importorskip("tensorrt_rtx")
    torch.manual_seed(0)
    still = load_model(find_weights("casr-nano")).network
    model = Model("video", still.adapted(load_recipe("casr-video").network).eval())
    model.network.gates.bias.data[:] = 0  # so that the state shows
    report = export_bundle(model, SIZE, tmp_path / "b", True, int8_photos=calibration_photos(None))
    assert report["engines"][0]["precision"] == "INT8"
    graph = read_manifest(tmp_path / "b").graph("model")
    assert any("/indices/" in name for name in graph.fp32_nodes)
    assert not int8_layers(graph).intersection(graph.fp32_nodes)
    export_bundle(model, SIZE, tmp_path / "float")
    streams = [(edgesr.load(tmp_path / name, "cpu"), History()) for name in ("b", "float")]
    for shift in range(12):
        frame = np.roll(PICTURE, shift, 1)
        assert cv2.PSNR(*(each.restore(frame, history=past) for each, past in streams)) > 42


def test_the_x2_model_builds_a_real_int8_engine(tmp_path):
    pytest.importorskip("tensorrt_rtx")
    report = edgesr.export_model("casr-x2", tmp_path / "b", SIZE, trt=True, int8=True)
    assert report["engines"][0]["precision"] == "INT8" and report["int8"]["INT8"]["share"] > 0.5
    outputs = (edgesr.load(model, "cpu").restore(PICTURE) for model in (tmp_path / "b", "casr-x2"))
    assert cv2.PSNR(*outputs) > 40


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--data", "."], "Add --int8"),
        (["--int8", "--fp32"], "exclude each other"),
        (["--int8", "--data", "nowhere"], "not a folder"),
        (["--target", "nano"], "jetson-nano, orin-nano"),
    ],
)
def test_wrong_options_name_the_fix(cli, casr_file, tmp_path, options, message):
    assert message in cli("export", casr_file, "--out", tmp_path / "b", *options).message
