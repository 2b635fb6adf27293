import numpy as np
import pytest
import torch
from PIL import Image

from edgesr.channels import reduce


@pytest.mark.parametrize("scale, length", [(2, 257), (3, 505), (4, 3000)])
@pytest.mark.parametrize("turned", [False, True])
def test_a_long_strip_matches_pillow_and_needs_only_small_matrices(
    monkeypatch, scale, length, turned
):
    strip = np.random.default_rng(0).random((4 * scale, length * scale), np.float32)
    strip = strip.T.copy() if turned else strip
    mirrored = Image.fromarray(np.pad(strip, 2 * scale, "symmetric"))
    size = mirrored.width // scale, mirrored.height // scale
    expected = np.asarray(mirrored.resize(size, Image.Resampling.BICUBIC))[2:-2, 2:-2]
    lengths, weights = [], reduce._weights
    monkeypatch.setattr(reduce, "_weights", lambda n, *rest: lengths.append(n) or weights(n, *rest))
    result = reduce.reduce_bicubic(torch.from_numpy(strip)[None, None], scale)
    assert np.abs(result[0, 0].numpy() - expected).max() < 1e-4
    assert max(lengths) <= reduce.LONGEST * scale
