import json
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from onnx import parser
from torch.utils.flop_counter import FlopCounterMode

import edgesr
from edgesr import EdgesrError
from edgesr.export import bundle as exporter
from edgesr.export.graphs import OnnxGraph, cost_of, count_weights, fix_sizes
from edgesr.export.half import HalfRunner, sensitive_nodes, to_mixed_precision
from edgesr.export.int8.tensorrt import for_tensorrt
from edgesr.export.ranges import Range
from edgesr.export.rules import broken_rules
from edgesr.networks.model_file import load_model
from edgesr.runtime.bench.boards import BOARDS
from edgesr.runtime.bundle import Port
from edgesr.runtime.inference.foreign import read_bundle

SIZE = (44, 26)


def graph(body, opset=13, weights=""):
    header = f'<ir_version: 7, opset_import: ["": {opset}]>'
    ports = "(float[1,1,4,4] x) => (float[1,1,4,4] y)"
    text = f"{header} g {ports} <float[1,1,1,1] w = {{2}}{weights}> {{{body}}}"
    model = onnx.shape_inference.infer_shapes(parser.parse_model(text))
    for index, node in enumerate(model.graph.node):
        node.name = f"n{index}"
    return model


@pytest.mark.parametrize("file", ["casr_file", "codec_file"])
def test_a_bundle_gives_torchs_picture_and_builds_real_engines(file, tmp_path, request):
    pytest.importorskip("tensorrt_rtx")
    path = request.getfixturevalue(file)
    report = edgesr.export_model(path, tmp_path / "b", SIZE, trt=True)
    bundle, network = read_bundle(tmp_path / "b"), load_model(path).network
    assert len(report["engines"]) == len(bundle.graphs)
    for engine in report["engines"]:
        assert Path(engine["path"]).stat().st_size > 10_000
        assert engine["precision"] == "FP16"
    for each in bundle.graphs.values():
        assert not broken_rules(onnx.load(each.onnx))
        onnx.checker.check_model(each.files["FP16"], full_check=True)
        assert each.files["FP16"].stat().st_size < 0.85 * each.onnx.stat().st_size
    bgr = np.random.default_rng(0).integers(1, [80, 160, 255], (*SIZE[::-1], 3), np.uint8)
    with FlopCounterMode(display=False) as counter:
        expected = network(
            torch.from_numpy(bgr[:, :, ::-1].transpose(2, 0, 1)[None] / np.float32(255))
        )
    assert sum(each.macs for each in bundle.graphs.values()) == pytest.approx(
        counter.get_total_flops() / 2, rel=0.01
    )
    if file == "casr_file":
        output = edgesr.load(tmp_path / "b").restore(bgr)
    else:
        codec = edgesr.load_codec(tmp_path / "b")
        output = codec.decode(codec.encode(bgr), SIZE)
        pinned = bundle.graphs["encoder"].fp32_nodes
        assert all(
            any(scope in name for name in pinned) for scope in ("gdn_in", "gdn_out", "power")
        )
    np.testing.assert_allclose(
        output[:, :, ::-1], expected[0].permute(1, 2, 0).detach() * 255, atol=0.6
    )


def test_without_tensorrt_the_bundle_is_kept_with_what_to_run(
    casr_file, tmp_path, monkeypatch, caplog
):
    for name in ("tensorrt", "tensorrt_rtx"):
        monkeypatch.setitem(sys.modules, name, None)
    assert edgesr.export_model(casr_file, tmp_path / "b", SIZE, trt=True)["engines"] == []
    assert "edgesr.pyz build" in caplog.text
    assert (tmp_path / "b/edgesr.pyz").exists()


@pytest.mark.parametrize(
    ("model", "problem"),
    [
        (graph("y = Relu(x)", opset=14), "opset 14"),
        (graph("y = Reciprocal(x)"), "not a supported operator"),
        (graph("k = Identity(w) y = Conv(x, k)"), "not constants"),
        (graph('y = Resize<mode="cubic">(x, , s)', weights=", float[4] s = {1,1,1,1}"), "cubic"),
        (graph("y = Pad(x, p)", weights=", int64[8] p = {0,0,1,0,0,0,-1,0}"), "negative pad"),
        (graph("y = MaxPool<kernel_shape=[1,1], dilations=[2,2]>(x)"), "dilated"),
        (graph("y = AveragePool<kernel_shape=[2,2], pads=[1,1,0,0]>(x)"), "uneven padding"),
    ],
)
def test_what_tensorrt_8_2_refuses_is_caught(model, problem):
    assert problem in "".join(broken_rules(model))


def test_an_empty_last_input_is_stripped_and_nameless_nodes_are_named():
    model = graph("a = Clip(x, low) y = Relu(a)", weights=", float low = {-1}")
    model.graph.node[0].input.append("")
    model.graph.node[0].name = model.graph.node[1].name = ""
    assert "empty last input" in "".join(broken_rules(model))
    ports = [(Port(name, (1, 1, None, None)),) for name in "xy"]
    fixed = fix_sizes({"model": OnnxGraph(model, *ports)}, (4, 4))["model"].model
    assert not broken_rules(fixed) and len({node.name for node in fixed.graph.node} - {""}) == 2


def test_a_model_for_a_newer_tensorrt_needs_a_newer_board(casr_file, tmp_path, monkeypatch):
    def with_reciprocals(graphs, size):
        fixed = fix_sizes(graphs, size)
        nodes = fixed["model"].model.graph.node
        nodes[-1].output[0] = "plain"
        nodes.append(onnx.helper.make_node("Reciprocal", ["plain"], ["inverse"], "there"))
        nodes.append(onnx.helper.make_node("Reciprocal", ["inverse"], ["restored"], "back"))
        model = onnx.shape_inference.infer_shapes(fixed["model"].model)
        return {"model": fixed["model"]._replace(model=model)}

    monkeypatch.setattr(exporter, "fix_sizes", with_reciprocals)
    with pytest.raises(EdgesrError, match=r"8\.2 cannot build.*Reciprocal.*--target orin-nano"):
        edgesr.export_model(casr_file, tmp_path / "b", SIZE)
    edgesr.export_model(casr_file, tmp_path / "b", SIZE, target="orin-nano", fp32=True)
    verdicts = [edgesr.bench(tmp_path / "b", frames=1, target=name)["verdict"] for name in BOARDS]
    assert verdicts == ["estimated-fail", "estimated-pass"]


def test_indices_are_exact_in_mixed_precision():
    constants = ", float k = {3001}, float first = {3000}, int64[1] flat = {-1}"
    model = graph(
        """a = Mul(x, k) b = Sub(a, first) i = Cast<to=6>(b) row = Reshape(x, flat)
        g = Gather(row, i) f = Cast<to=1>(i) more = Greater(f, x) y = Where(more, g, f)""",
        weights=constants,
    )
    x = ((3000.5 + np.arange(16)[::-1]) / 3001).astype(np.float32).reshape(1, 1, 4, 4)
    mixed = to_mixed_precision(model, sensitive_nodes(model))
    onnx.checker.check_model(mixed, full_check=True)
    (output,), overflow = HalfRunner(mixed)({"x": x})
    expected = np.r_[x.ravel()[:1:-1], 1, 0].astype(np.float16)
    assert overflow is None and np.array_equal(output.ravel(), expected)


def test_a_layer_that_overflows_stays_fp32(casr_file, tmp_path):
    model = load_model(casr_file)
    block = next(m for m in model.network.modules() if hasattr(m, "second"))
    block.first.bias.data[0], block.second.weight.data[:, 0] = 1e5, 0
    assert exporter.export_bundle(model, SIZE, tmp_path / "b")["fp16_cost_db"] < 0.05
    pinned = read_bundle(tmp_path / "b").graph("model").fp32_nodes
    assert [sum(f"{name}/Conv" in node for node in pinned) for name in ("first", "second")] == [
        1,
        1,
    ]


def test_quantised_files_are_counted_like_their_float_original():
    pairs = for_tensorrt(graph("y = Conv(x, w)"), ["n0"], {"x": Range(0, 1)})
    fused = graph(
        """a = QuantizeLinear(x, s, z)
        b = QLinearConv(a, s, z, k, s, z, s, z)
        y = DequantizeLinear(b, s, z)""",
        weights=", uint8[1,1,1,1] k = {2}, float s = {1}, uint8 z = {0}",
    )
    del fused.graph.initializer[0]
    for quantised in (onnx.shape_inference.infer_shapes(pairs), fused):
        assert (count_weights(quantised), cost_of(quantised).macs) == (1, 16)


def test_costs_follow_a_hand_count():
    model = graph("a = Conv(x, w) b = Relu(a) y = Add(b, x)")
    assert cost_of(model) == (16, 2 * 16 * (2 + 3), 3)


def test_the_half_runner_rounds_between_layers_and_sees_a_hidden_overflow():
    model = graph("a = Mul(x, x) b = Div(a, x) y = Min(b, x)")
    x = np.linspace(100, 200, 16, dtype=np.float32).reshape(1, 1, 4, 4)
    half = x.astype(np.float16)
    (output,), overflow = HalfRunner(to_mixed_precision(model, []))({"x": x})
    assert np.array_equal(output, np.minimum(half * half / half, half))
    assert overflow is None
    assert HalfRunner(to_mixed_precision(model, []))({"x": 2 * x})[1] == "a"
    assert HalfRunner(to_mixed_precision(model, ["n0", "n1"]))({"x": 2 * x})[1] is None


def overflowing(network):
    network.stem.weight.data *= 3e4
    network.stem.bias.data += 6e4
    network.detail.weight.data *= 0


def imprecise(network):
    network.base.bias.data += 1000
    network.detail.bias.data -= 1000


@pytest.mark.parametrize(
    ("spoil", "message"), [(overflowing, "overflows"), (imprecise, "FP16 costs")]
)
def test_a_model_unfit_for_fp16_fails_and_leaves_nothing(casr_file, tmp_path, spoil, message):
    model = load_model(casr_file)
    spoil(model.network)
    with pytest.raises(EdgesrError, match=message):
        exporter.export_bundle(model, SIZE, tmp_path / "b")
    assert not list(tmp_path.iterdir())


def test_a_graph_that_disagrees_with_torch_fails(casr_file, tmp_path, monkeypatch):
    model, other = load_model(casr_file), load_model(casr_file).network
    other.base.bias.data += 0.01
    monkeypatch.setattr(exporter, "trace", lambda *_, trace=exporter.trace: trace(other))
    with pytest.raises(EdgesrError, match="differ"):
        exporter.export_bundle(model, SIZE, tmp_path / "b")


def test_only_a_bundle_is_replaced_only_when_told_and_users_files_stay(casr_file, tmp_path):
    out = tmp_path / "b"
    edgesr.export_model(casr_file, out, SIZE)
    (out / "notes.txt").write_text("mine")
    (out / "model.engine").write_text("for the old size")
    with pytest.raises(EdgesrError, match="--force"):
        edgesr.export_model(casr_file, out, (8, 8))
    with pytest.raises(EdgesrError, match="not a bundle"):
        edgesr.export_model(casr_file, tmp_path, (8, 8), force=True)
    out.rename(tmp_path / ".b.replaced")  # as a kill between the two renames leaves it
    edgesr.export_model(casr_file, out, (8, 8), force=True)
    assert json.loads((out / "manifest.json").read_text())["size"] == [8, 8]
    assert (out / "notes.txt").read_text() == "mine"
    assert not (out / "model.engine").exists()
    assert list(tmp_path.iterdir()) == [out]
