import io

import numpy as np
import onnx
import pytest
import torch
from onnx import parser

from edgesr.export.graphs import open_session
from edgesr.export.int8.cpu import for_cpus
from edgesr.export.ranges import measure_ranges
from edgesr.folding import folded
from edgesr.networks.layers import pixel_shuffle

X = np.random.default_rng(0).random((1, 8, 4, 6), np.float32)
IDENTITY = ",".join(map(str, np.eye(8, dtype=int).ravel()))


def graph(body, constants=""):
    model = parser.parse_model(
        f"""<ir_version: 7, opset_import: ["": 13]> g (float[1,8,4,6] x) => (float[n,c,h,w] y)
        <float[8,8,1,1] k = {{{IDENTITY}}}{constants}> {{{body}}}"""
    )
    model.graph.node[0].name = "first"
    return onnx.shape_inference.infer_shapes(model)


def ops_in_int8(model, x=X):
    """Quantises the first convolution, and checks the result against the float graph's."""
    first, feed = next(n.name for n in model.graph.node if n.op_type == "Conv"), {"x": x}
    quantised = for_cpus(model, [first], measure_ranges(model, [feed]))
    rough, exact = (open_session(each).run(None, feed)[0] for each in (quantised, model))
    np.testing.assert_allclose(rough, exact, atol=0.02)
    return [node.op_type for node in quantised.graph.node]


def test_the_largest_products_do_not_saturate():
    model = graph("y = Conv(x, ones)", ", float[1,8,1,1] ones = {1,1,1,1,1,1,1,1}")
    assert "QLinearConv" in ops_in_int8(model, np.ones_like(X))


def test_bytes_stay_bytes_through_an_enlargement_and_a_sum():
    body = "a = Conv<strides = [2, 2]>(x, k) b = Resize(a, , by) y = Add(x, b)"
    ops = ops_in_int8(graph(body, ", float[4] by = {1,1,2,2}"))
    assert ops.count("DequantizeLinear") == 1 and ops[-1] == "DequantizeLinear"


@pytest.mark.parametrize(
    ("rule", "factors"),
    [
        ('mode = "linear"', "2,2"),
        ('mode = "nearest"', "2,3"),
        ('mode = "nearest"', "0.5,0.5"),
        ('nearest_mode = "floor"', "3,3"),
        ('coordinate_transformation_mode = "align_corners"', "3,3"),
        ('coordinate_transformation_mode = "asymmetric", nearest_mode = "floor"', "2.1,2.1"),
    ],
)
def test_a_resize_that_does_more_than_repeat_keeps_its_meaning(rule, factors):
    body = f"a = Conv(x, k) y = Resize<{rule}>(a, , by)"
    assert "Resize" in ops_in_int8(graph(body, f", float[4] by = {{1,1,{factors}}}"))


@pytest.mark.parametrize("mode", ["CRD", "DCR"])
def test_either_order_of_subpixels_is_kept(mode):
    ops = ops_in_int8(graph(f'a = Conv(x, k) y = DepthToSpace<blocksize = 2, mode = "{mode}">(a)'))
    assert ("DepthToSpace" in ops) == (mode == "DCR")


def test_an_inner_sum_with_a_float_term_is_not_rounded():
    body = """a = Conv(x, k) b = Sigmoid(x) c = Add(a, b)
        d = DepthToSpace<blocksize = 2, mode = "CRD">(c) y = Sigmoid(d)"""
    assert "QLinearAdd" not in ops_in_int8(graph(body))


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
def test_the_last_sum_and_the_shuffle_are_in_bytes_and_keep_their_ceiling():
    class Ending(torch.nn.Module):
        def forward(self, x):
            detail = torch.conv2d(x, torch.eye(8)[:, :, None, None])
            return pixel_shuffle(torch.minimum((detail + (x.sin() - 0.8)).relu(), x[:, :1]), 2)

    stream = io.BytesIO()
    torch.onnx.export(
        Ending(), (torch.from_numpy(X),), stream, dynamo=False, opset_version=13, input_names=["x"]
    )
    model = onnx.shape_inference.infer_shapes(folded(onnx.load_from_string(stream.getvalue())))
    ops = ops_in_int8(model)
    assert "QLinearAdd" in ops and "Transpose" not in ops[ops.index("DequantizeLinear") :]
