"""Each convention and opset gives what the original network gives, through the public API."""

import cv2
import numpy as np
import onnx
import pytest
import torch
from onnx import parser
from onnxruntime import quantization
from torch import nn
from torch.nn import functional as F

import edgesr
from edgesr import EdgesrError
from edgesr.evaluation.damage import to_tensor
from edgesr.export.rules import broken_rules
from edgesr.opening import open_model
from edgesr.runtime.inference.foreign import read_bundle
from tests.foreign import Enlarger, Lambda, conv, plain, to_onnx


@pytest.fixture
def photo(photos):
    return cv2.imread(str(photos / "astronaut.png"))[:45, :58]


def expected(network, photo):
    output = network(to_tensor(photo))[0].detach().clamp(0, 1)
    return output.flip(0).permute(1, 2, 0).numpy() * 255


CONVENTIONS = {
    "takes 0..255": (lambda x, net: net(x / 255) * 255 + 0.4, {}),  # as a trained bias would
    "gives -1..1": (lambda x, net: net(x) * 2 - 1, {}),
    "takes -1..1": (lambda x, net: net(x / 2 + 0.5), {}),
    "NHWC": (
        lambda x, net: net(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1),
        {"shape": (1, 64, 64, 3), "dynamic": (1, 2)},
    ),
    "FP16": (lambda x, net: net(x), {"dtype": torch.float16}),
    "opset 11": (lambda x, net: net(x), {"opset": 11}),
}


@pytest.mark.parametrize("name", CONVENTIONS)
def test_a_convention_is_found_and_folded_in(name, photo, tmp_path):
    function, options = CONVENTIONS[name]
    path = to_onnx(Lambda(function, plain()), tmp_path / "m.onnx", **options)
    edgesr.import_model(path, tmp_path / "standard.onnx")
    for model in (path, tmp_path / "standard.onnx"):
        np.testing.assert_allclose(
            edgesr.load(model).restore(photo), expected(plain(), photo), atol=1
        )
    assert read_bundle(tmp_path / "standard.onnx").scale == 2
    if ".." in name:
        with pytest.raises(EdgesrError, match=r"it takes .* `edgesr export`"):
            read_bundle(path)  # as on a device


@pytest.mark.parametrize("dynamic", [(2, 3), ()])
def test_a_trimmed_border_is_given_back(dynamic, photo, tmp_path):
    trimming = Lambda(lambda x, net: net(x)[:, :, 3:-3, 3:-3], plain())
    output = edgesr.load(to_onnx(trimming, tmp_path / "m.onnx", dynamic=dynamic)).restore(photo)
    assert output.shape == (90, 116, 3)
    np.testing.assert_allclose(output[8:-8, 8:-8], expected(plain(), photo)[8:-8, 8:-8], atol=1)


def test_a_luma_model_keeps_the_colours(photo):
    nearest = nn.Upsample(scale_factor=2)
    output = edgesr.load(Lambda(lambda x, net: nearest(x) + 0 * net(x), plain(channels=1))).restore(
        photo
    )
    ours, sharp, smooth = (
        cv2.cvtColor(each, cv2.COLOR_BGR2YCrCb).astype(int)
        for each in (output, photo.repeat(2, 0).repeat(2, 1), cv2.resize(photo, (116, 90)))
    )
    assert np.percentile(abs(ours - sharp)[..., 0], 99) <= 1
    assert np.percentile(abs(ours - smooth)[..., 1:], 99) <= 1


def test_a_strided_model_exports_at_a_size_that_it_does_not_divide(tmp_path):
    body = nn.Sequential(nn.PixelUnshuffle(4), conv(512, 512, 1), nn.PixelShuffle(4))
    edgesr.export_model(Enlarger(body), tmp_path / "b", (30, 18))
    grey = np.full((18, 30, 3), 128, np.uint8)
    assert abs(edgesr.load(tmp_path / "b").restore(grey) - 128.0).mean() < 8


def test_newer_operators_are_lowered_to_opset_13(photo, tmp_path):
    def body(x, norm):
        x = norm(F.gelu(x).permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
        first, second = F.hardswish(F.mish(x)).chunk(2, 1)
        return torch.cat([F.gelu(second, approximate="tanh"), first * first.mean((2, 3), True)], 1)

    network = Enlarger(Lambda(body, nn.LayerNorm(32))).eval()
    path = to_onnx(network, tmp_path / "m.onnx", opset=23)
    assert open_model(path).network.untrainable is None
    edgesr.export_model(path, tmp_path / "b", (58, 45))
    assert not broken_rules(onnx.load(tmp_path / "b/model.onnx"))
    np.testing.assert_allclose(
        edgesr.load(tmp_path / "b").restore(photo), expected(network, photo), atol=1
    )


def test_a_node_that_tensorrt_8_lacks_is_named_and_a_newer_board_takes_it(cli, tmp_path):
    cubic = Lambda(lambda x: F.interpolate(x, scale_factor=2, mode="bicubic"))
    command = [
        "export",
        to_onnx(cubic, tmp_path / "m.onnx"),
        "--size",
        "32x24",
        "--out",
        tmp_path / "b",
    ]
    assert "Resize node /Resize" in cli(*command).message
    assert cli(*command, "--target", "orin-nano").status == 0


def test_a_fixed_size_is_made_dynamic_unless_the_graph_depends_on_it(tmp_path):
    path = to_onnx(plain(), tmp_path / "dynamic.onnx", (1, 3, 24, 32), dynamic=())
    assert edgesr.export_model(path, tmp_path / "a")["size"] == [32, 24]
    assert edgesr.export_model(path, tmp_path / "b", (50, 40))["size"] == [50, 40]
    bound = Lambda(lambda x: F.interpolate(x, (48, 64), mode="bilinear"))
    path = to_onnx(bound, tmp_path / "fixed.onnx", (1, 3, 24, 32), dynamic=())
    with pytest.raises(EdgesrError, match="takes only 32x24"):
        edgesr.export_model(path, tmp_path / "c", (50, 40))
    assert edgesr.export_model(path, tmp_path / "c")["size"] == [32, 24]


@pytest.mark.parametrize("form", list(quantization.QuantFormat))
def test_a_quantised_model_is_counted_and_exported(form, photo, tmp_path):
    class Reader(quantization.CalibrationDataReader):
        feeds = iter([{"x": to_tensor(photo).numpy()}])

        def get_next(self):
            return next(self.feeds, None)

    path, int8 = to_onnx(plain(), tmp_path / "m.onnx"), tmp_path / "int8.onnx"
    options = {"activation_type": quantization.QuantType.QUInt8, "op_types_to_quantize": ["Conv"]}
    quantization.quantize_static(path, int8, Reader(), form, **options)
    ours, theirs = edgesr.info(int8), edgesr.info(path)
    assert (ours["params"], ours["gmacs"]) == (theirs["params"], theirs["gmacs"])
    edgesr.export_model(int8, tmp_path / "b", (58, 45))
    np.testing.assert_allclose(
        edgesr.load(tmp_path / "b").restore(photo), expected(plain(), photo), atol=2
    )


def test_an_unknown_range_is_refused_until_it_is_given_but_can_be_timed(
    cli, photos, photo, tmp_path
):
    path = to_onnx(Lambda(lambda x, net: net(x) * 1023, plain()), tmp_path / "m.onnx")
    result = cli("run", path, photos / "coffee.png", "--out", tmp_path / "o.png")
    assert (result.status, "--output-range" in result.message) == (1, True)
    assert not (tmp_path / "o.png").exists()
    assert (
        cli("bench", path, "--frames", 1, "--size", "16x16").status == cli("info", path).status == 0
    )
    assert (
        cli("import", path, "--output-range", "0..1023", "--out", tmp_path / "n.onnx").status == 0
    )
    np.testing.assert_allclose(
        edgesr.load(tmp_path / "n.onnx").restore(photo), expected(plain(), photo), atol=1
    )


def test_a_huge_inner_tensor_is_refused_before_it_is_allocated(tmp_path):
    text = """<ir_version: 7, opset_import: ["": 13]>
    g (float[1,3,h,w] x) => (float[1,3,h,w] y) <int64[4] times = {65536, 1, 1, 1}> {
        copies = Tile(x, times)
        y = ReduceMax<axes = [0]>(copies)
    }"""
    onnx.save(parser.parse_model(text), tmp_path / "m.onnx")
    with pytest.raises(EdgesrError, match="copies has 805,306,368 values"):
        edgesr.load(tmp_path / "m.onnx")
    with pytest.raises(EdgesrError, match="past the limit"):
        read_bundle(tmp_path / "m.onnx")
