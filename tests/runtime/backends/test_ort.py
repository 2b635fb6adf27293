import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from edgesr.runtime.backends import NonFiniteOutput, open_backend, ort
from edgesr.runtime.backends.convert import all_finite, picture_to_tensor, tensor_to_picture
from edgesr.runtime.common.errors import EdgesrError
from tests.runtime.bundles import CODEC_GAIN, noise_picture, tiny_casr, tiny_codec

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
