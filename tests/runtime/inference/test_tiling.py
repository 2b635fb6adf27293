from itertools import pairwise

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgesr.runtime.inference.tiling import (
    MIN_FADE,
    crop,
    infer_tiled,
    least_tile,
    measure_receptive_radius,
    plan_axis,
)
from tests.runtime.support import enlarged, noise

quick = settings(max_examples=200, deadline=None, derandomize=True, database=None)


@quick
@given(st.integers(1, 5000), st.integers(64, 600), st.integers(0, 40))
def test_plans_are_aligned_and_keep_their_margin(length, tile, margin):
    margin = min(margin, tile // 4)
    spans = plan_axis(length, tile, margin)
    assert (spans[0].start, spans[-1].stop) == (0, length)
    assert all(span.start % 16 == 0 and 0 < span.stop - span.start <= tile for span in spans)
    for before, span in pairwise(spans):
        assert span.fade_start >= span.start + margin
        assert span.fade_stop <= before.stop - margin
        assert span.fade_stop - span.fade_start >= MIN_FADE
    smaller = least_tile(length, tile, margin)
    assert smaller <= tile and len(plan_axis(length, smaller, margin)) <= len(spans)


@quick
@given(st.integers(1, 70), st.integers(1, 70), st.integers(4, 64), st.integers(1, 3))
def test_tiles_join_to_the_whole(width, height, tile, scale):
    pixels = noise(width, height)
    rows, columns = plan_axis(height, tile, tile // 4), plan_axis(width, tile, tile // 4)
    joined = infer_tiled(lambda *tile: enlarged(crop(pixels, *tile), scale), rows, columns, scale)
    assert np.array_equal(joined, enlarged(pixels, scale))


def test_tiles_that_disagree_fade_into_each_other():
    levels = iter([100, 132, 132, 100])
    spans = plan_axis(112, 64, 4)

    def flat(*tile):
        return np.full_like(enlarged(crop(noise(112, 112), *tile), 4), next(levels))

    joined = infer_tiled(flat, spans, spans, 4).astype(int)
    assert (joined[0, 0, 0], joined[0, -1, 0]) == (100, 132)
    assert max(np.abs(np.diff(joined, axis=axis)).max() for axis in (0, 1)) <= 2


@pytest.mark.parametrize("radius", [0, 3, 20])
def test_the_receptive_radius_is_the_radius_of_a_blur_whatever_is_pooled(radius):
    def model(part):
        blurred = cv2.blur(part, (2 * radius + 1, 1))
        return enlarged(blurred // 2 + np.uint8(part[:, :8].mean() % 20))

    assert measure_receptive_radius(model, (160, 48), 2) == pytest.approx(radius, rel=0.1)
