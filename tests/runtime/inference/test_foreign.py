import numpy as np
import pytest
from onnx import TensorProto

from edgesr.runtime.backends import open_backend
from edgesr.runtime.common.errors import EdgesrError
from edgesr.runtime.inference.foreign import read_bundle
from tests.runtime.bundles import node, noise_picture, save_onnx, tiny_casr

FREE = ["batch", 3, "height", "width"]
PICTURE = noise_picture((7, 5))


@pytest.mark.parametrize("size", [None, (7, 5)])
def test_size_and_scale_come_from_the_model(tmp_path, size):
    bundle = read_bundle(tiny_casr(tmp_path, size, scale=3).graphs["model"].onnx)
    assert (bundle.family, bundle.size, bundle.scale, bundle.params) == ("onnx", size, 3, None)
    np.testing.assert_array_equal(open_backend(bundle).infer(PICTURE)[::3, ::3], PICTURE)


@pytest.mark.parametrize("size", [(7, 5), (1, 1), (8, 4)])
def test_a_model_that_needs_round_sizes_is_padded(tmp_path, size):
    nodes = [
        node("SpaceToDepth", ["x"], "deep", blocksize=4),
        node("DepthToSpace", ["deep"], "y", blocksize=4),
    ]
    bundle = read_bundle(save_onnx(tmp_path / "m.onnx", nodes, ("x", FREE), ("y", FREE)))
    assert bundle.stride == 4
    picture = noise_picture(size)
    np.testing.assert_array_equal(open_backend(bundle).infer(picture), picture)


def test_a_half_precision_model_runs(tmp_path):
    ends = ("x", FREE), ("y", FREE)
    path = save_onnx(tmp_path / "m.ONNX", [node("Abs", ["x"], "y")], *ends, {}, TensorProto.FLOAT16)
    np.testing.assert_array_equal(open_backend(read_bundle(path)).infer(PICTURE), PICTURE)


@pytest.mark.parametrize(
    ("op", "source", "result", "message"),
    [
        ("Flatten", [1, 3, 8, 8], [1, 192], "not a picture model"),
        ("GlobalAveragePool", FREE, [1, 3, 1, 1], "not a picture model"),
        ("Abs", [1, 1, 8, 8], [1, 1, 8, 8], "not a picture model"),
        ("Abs", [1, 8, 8, 3], [1, 8, 8, 3], "not a picture model"),
        ("Abs", [1, 3, 30000, 30000], [1, 3, 30000, 30000], "past the limit"),
    ],
)
def test_other_models_are_refused(tmp_path, op, source, result, message):
    path = save_onnx(tmp_path / "m.onnx", [node(op, ["x"], "y")], ("x", source), ("y", result))
    with pytest.raises(EdgesrError, match=rf"m\.onnx.*{message}"):
        read_bundle(path)


def test_a_truncated_file_gives_one_message(tmp_path, capfd):
    path = tiny_casr(tmp_path).graphs["model"].onnx
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(EdgesrError, match=r"cannot load .*model\.onnx"):
        read_bundle(path)
    assert capfd.readouterr() == ("", "")
