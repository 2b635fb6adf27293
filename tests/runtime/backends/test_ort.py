import os

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from edgesr.runtime.backends import NonFiniteOutput, open_backend, ort
from edgesr.runtime.backends.convert import all_finite, picture_to_tensor, tensor_to_picture
from edgesr.runtime.common.errors import EdgesrError
from edgesr.runtime.inference.foreign import read_bundle
from tests.runtime.bundles import CODEC_GAIN, node, noise_picture, save_onnx, tiny_casr, tiny_codec

SIDES = st.integers(1, 9)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(arrays(np.float32, st.tuples(SIDES, SIDES, st.just(3)), elements=st.floats(-2, 2, width=32)))
def test_conversion_rounds_clips_and_swaps_colours(rgb):
    picture = tensor_to_picture(np.ascontiguousarray(rgb.transpose(2, 0, 1)[None]))
    assert picture.shape == rgb.shape
    assert np.abs(picture[:, :, ::-1] - 255 * rgb.clip(0, 1)).max() < 0.501
    tensor = picture_to_tensor(picture)
    np.testing.assert_allclose(tensor[0, 0], picture[:, :, 2] / 255, atol=1e-7)
    np.testing.assert_array_equal(tensor_to_picture(tensor), picture)


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("index", [0, 500, -1])
def test_one_bad_value_is_found_anywhere(bad, index):
    tensor = np.full((1, 3, 17, 37), 60000, np.float32)
    assert all_finite(tensor)
    tensor.flat[index] = bad
    assert not all_finite(tensor)


@pytest.mark.parametrize("size", [(1, 1), (7, 5), (3, 40), (171, 97)])
@pytest.mark.parametrize("fixed", [True, False])
def test_a_picture_comes_back_enlarged(tmp_path, size, fixed):
    picture = noise_picture(size)
    with open_backend(tiny_casr(tmp_path, size if fixed else None, 3), backend="cpu") as backend:
        assert backend.description.endswith("on CPU")
        np.testing.assert_array_equal(backend.infer(picture), picture.repeat(3, 0).repeat(3, 1))


def test_symbols_are_float_and_in_rgb_order(tmp_path):
    picture = noise_picture((6, 4))
    symbols = open_backend(tiny_codec(tmp_path), "encoder").infer(picture)
    assert symbols.shape == (1, 12, 2, 3) and symbols.dtype == np.float32
    red = picture[::2, ::2, 2] / 255
    np.testing.assert_allclose(symbols[0, 0], (red - 0.5) * CODEC_GAIN, atol=1e-6)


def test_tensors_are_not_clipped(tmp_path):
    output = open_backend(tiny_casr(tmp_path, gain=3)).infer_tensor(np.ones((1, 3, 2, 2)))
    assert output.dtype == np.float32 and (output == 3).all()


def test_nan_is_never_black(tmp_path):
    with pytest.raises(NonFiniteOutput, match=r"model\.onnx gave NaN"):
        open_backend(tiny_casr(tmp_path, gain=np.nan)).infer(noise_picture((4, 4)))


@pytest.mark.parametrize(
    "array",
    [
        np.zeros((4, 4), np.uint8),
        np.zeros((4, 4, 4), np.uint8),
        np.zeros((0, 4, 3), np.uint8),
        np.zeros((4, 4, 3)),
    ],
)
def test_other_arrays_are_refused(tmp_path, array):
    with pytest.raises(EdgesrError):
        open_backend(tiny_casr(tmp_path)).infer(array)


def test_cuda_is_never_quietly_the_cpu(tmp_path, monkeypatch):
    monkeypatch.setattr(ort, "has_cuda_device", lambda: False)
    with pytest.raises(EdgesrError, match="cannot use a GPU"):
        open_backend(tiny_casr(tmp_path), backend="cuda")


def test_wrong_requests_name_the_fix(tmp_path):
    casr, codec = tiny_casr(tmp_path / "a"), tiny_codec(tmp_path / "b")
    with pytest.raises(EdgesrError, match="auto, tensorrt, cuda, cpu"):
        open_backend(casr, backend="gpu")
    with pytest.raises(EdgesrError, match="radio codec"):
        open_backend(codec)
    with pytest.raises(EdgesrError, match="Give a codec"):
        open_backend(casr, "encoder")
    casr.graphs["model"].onnx.write_bytes(b"cut")
    with pytest.raises(EdgesrError, match="truncated"):
        open_backend(casr)


@pytest.fixture
def sessions(monkeypatch):
    """Each session that has been opened."""
    opened, open_session = [], ort.open_session
    monkeypatch.setattr(
        ort, "open_session", lambda *options: opened.append(open_session(*options)) or opened[-1]
    )
    return opened


def test_the_thread_count_is_that_of_the_usable_cores(tmp_path, sessions, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: {0, 2, 5}, raising=False)
    open_backend(tiny_casr(tmp_path), backend="cpu")
    assert sessions[0].get_session_options().intra_op_num_threads == 3


def test_a_stream_gets_a_session_of_its_size_and_other_sizes_still_run(tmp_path, sessions):
    backend = open_backend(tiny_casr(tmp_path), backend="cpu")
    for size in [(3, 4), (4, 3)] * 9 + [(7, 5)] * 12 + [(3, 4), (7, 5)] * 2:
        picture = noise_picture(size)
        np.testing.assert_array_equal(backend.infer(picture)[::2, ::2], picture)
    shapes = [session.get_inputs()[0].shape[2:] for session in sessions]
    assert shapes == [["height", "width"], [5, 7], ["height", "width"]]


@pytest.mark.parametrize(("source", "result"), [("hw", "hw"), ("nn", "HW")])
def test_carelessly_named_axes_stay_free(tmp_path, sessions, source, result):
    nodes = [node("Resize", ["x", "", "scales"], "y")]
    ends = ("x", [1, 3, *source]), ("y", [1, 3, *result])
    path = save_onnx(tmp_path / "m.onnx", nodes, *ends, {"scales": np.float32([1, 1, 2, 2])})
    backend, picture = open_backend(read_bundle(path), backend="cpu"), noise_picture((7, 5))
    for _ in range(10):
        np.testing.assert_array_equal(backend.infer(picture)[::2, ::2], picture)
    assert len(sessions) == 1
