"""Tiles against the whole frame, with the shipped model on real photos."""

import numpy as np
import pytest

from edgesr import api
from edgesr.channels.config import PRESETS
from edgesr.evaluation.damage import damage_picture
from edgesr.evaluation.metrics import luma, psnr_db
from edgesr.runtime.inference.restorer import Restorer
from edgesr.runtime.media.pictures import find_pictures, read_bgr


@pytest.mark.parametrize("preset", ["clean", "moderate", "severe"])
def test_tiles_cost_under_a_tenth_of_a_decibel(shared_data, preset):
    photos = [read_bgr(path) for path in find_pictures(shared_data / "kodak")[10:16]]
    target = np.vstack([np.hstack(photos[:3]), np.hstack(photos[3:])])
    low_res, lost = damage_picture(target, PRESETS[preset], 0, 4)
    whole = api.load("casr-nano", "cpu", 1)
    # The same graph, cut up as for an engine of that size.
    with whole, Restorer(whole.bundle._replace(size=(320, 180)), "cpu", 1) as tiled:
        scores = [
            psnr_db(luma(model.restore(low_res, lost)), luma(target)) for model in (whole, tiled)
        ]
    assert scores[1] > scores[0] - 0.1
