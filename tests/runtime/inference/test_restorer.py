from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from edgesr.runtime.backends import NonFiniteOutput
from edgesr.runtime.common.errors import EdgesrError
from edgesr.runtime.inference import restorer as module
from edgesr.runtime.inference.foreign import read_bundle
from edgesr.runtime.inference.restorer import Restorer
from tests.runtime.bundles import node, save_onnx, tiny_casr, tiny_codec
from tests.runtime.support import enlarged, noise


def opened(bundle):
    return Restorer(bundle, "cpu", threads=1)


@pytest.mark.parametrize("engine", [None, (64, 36)])
@pytest.mark.parametrize("size", [(1, 1), (64, 36), (36, 64), (65, 37), (3, 200), (151, 77)])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_any_size_fits_any_engine_with_its_colours_in_place(tmp_path, engine, size, dtype):
    pixels = noise(*size, dtype=dtype)
    with opened(tiny_casr(tmp_path, engine)) as restorer:
        assert np.array_equal(restorer.restore(pixels), enlarged(pixels))


def blur_model(path, size, radius):
    """Treats what lies outside its input as black, as convolutions do."""
    shape = [1, 3, size[1], size[0]] if size else [1, 3, "h", "w"]
    window = {"kernel_shape": [1, 2 * radius + 1], "pads": [0, radius] * 2}
    blur = node("AveragePool", ["x"], "y", count_include_pad=1, **window)
    return read_bundle(save_onnx(path, [blur], ("x", shape), ("y", shape)))


def test_overlap_follows_the_receptive_field(tmp_path, caplog):
    pixels = noise(416, 40)
    with opened(blur_model(tmp_path / "whole.onnx", None, 28)) as restorer:
        whole = restorer.restore(pixels)
    with caplog.at_level("INFO"), opened(blur_model(tmp_path / "a.onnx", (128, 40), 28)) as tiled:
        assert np.abs(tiled.restore(pixels).astype(int) - whole).max() <= 1
        tiled.restore(pixels)
    assert caplog.text.count("pools over the whole picture") == 1


def test_a_small_picture_is_padded_by_reflection_not_with_black(tmp_path):
    with opened(blur_model(tmp_path / "a.onnx", (64, 16), 4)) as restorer:
        assert (restorer.restore(np.full((5, 20, 3), 200, np.uint8))[:, 4:] == 200).all()


def test_a_dynamic_shape_model_never_sees_a_large_picture_whole(tmp_path, monkeypatch):
    pixels, seen = noise(1100, 620), []
    with opened(tiny_casr(tmp_path, scale=1)) as restorer:
        run = restorer._backend.run

        def watched(inputs, *options, **named):
            seen.append(inputs["picture"].shape)
            return run(inputs, *options, **named)

        monkeypatch.setattr(restorer._backend, "run", watched)
        assert np.array_equal(restorer.restore(pixels), pixels)
    assert max(max(shape) for shape in seen) <= module.DYNAMIC_TILE
    assert sum(np.prod(shape) for shape in seen) < 1.3 * pixels.size


def test_values_are_clipped_not_wrapped(tmp_path):
    with opened(tiny_casr(tmp_path, gain=3.0)) as restorer:
        assert (restorer.restore(np.full((2, 2, 3), 200, np.uint8)) == 255).all()
        wide = np.linspace(22000, 65000, 12).astype(np.uint16).reshape(2, 2, 3)
        assert (restorer.restore(wide) == 65535).all()


def test_alpha_is_enlarged_with_the_picture(tmp_path):
    alpha = np.repeat(np.uint8([[0, 255]]), 8, 1).repeat(6, 0)
    with opened(tiny_casr(tmp_path)) as restorer:
        result = restorer.restore_with_alpha(noise(16, 6), alpha)
    assert np.array_equal(result[..., 3] > 127, enlarged(alpha) > 127)


def test_threads_share_one_restorer(tmp_path):
    inputs = [noise(90, 50, seed) for seed in range(6)]
    with opened(tiny_casr(tmp_path, (64, 36))) as restorer, ThreadPoolExecutor(3) as pool:
        for pixels, result in zip(inputs, pool.map(restorer.restore, inputs), strict=True):
            assert np.array_equal(result, enlarged(pixels))


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_nan_is_an_error_and_not_black(tmp_path, dtype):
    with opened(tiny_casr(tmp_path, gain=np.nan)) as restorer, pytest.raises(NonFiniteOutput):
        restorer.restore(noise(4, 4, dtype=dtype))


def test_what_cannot_be_restored_is_refused(tmp_path):
    with opened(tiny_casr(tmp_path / "a", scale=4)) as restorer:
        for wrong in (np.zeros((4, 4), np.uint8), np.zeros((4, 4, 3)), noise(0, 4)):
            with pytest.raises(EdgesrError, match="HxWx3"):
                restorer.restore(wrong)
        with pytest.raises(EdgesrError, match="--size"):
            restorer.restore(np.broadcast_to(np.uint8(1), (7000, 7000, 3)))
    with pytest.raises(EdgesrError, match="radio codec"):
        opened(tiny_codec(tmp_path / "b"))
