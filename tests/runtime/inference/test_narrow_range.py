import cv2
import numpy as np
import pytest
from PIL import Image
from skimage import data

import edgesr


@pytest.fixture(scope="module")
def restore():
    with edgesr.load("casr-nano", threads=1) as restorer:
        yield lambda grey, lost=None: restorer.restore(np.dstack([grey] * 3), lost)[..., 1] * 1.0


def resize(pixels, size):
    return np.asarray(Image.fromarray(np.float32(pixels)).resize(size, Image.Resampling.BICUBIC))


def scene(blur=0.0, span=500, noise=0.0):
    """The target, and what a camera of a quarter the size gives."""
    grey = np.float32(data.camera()[64:320, 96:416])
    grey = cv2.GaussianBlur(grey, (0, 0), blur) if blur else grey
    target = cv2.normalize(grey, None, 7400, 7400 + span, cv2.NORM_MINMAX)
    low_res = resize(target, (80, 64)) + np.random.default_rng(0).normal(0, noise, (64, 80))
    return target, low_res.round().astype(np.uint16)


def rms(error):
    return np.sqrt(np.mean(error**2))


@pytest.mark.parametrize(
    "options, most",
    [({}, 0.95), ({"span": 20}, 1), ({"noise": 5}, 1), ({"blur": 3}, 1), ({"blur": 15}, 1.01)],
)
def test_error_against_bicubics(restore, options, most):
    target, low_res = scene(**options)
    assert rms(restore(low_res) - target) <= most * rms(
        resize(low_res, (320, 256)).round() - target
    )


def test_a_hot_object_changes_nothing_far_from_it(restore):
    _, low_res = scene()
    hot = low_res.copy()
    hot[:8, :8] = 60000
    change = (restore(hot) - restore(low_res))[:, 200:]
    assert abs(change.mean()) < 0.05 and rms(change) < 1


def test_lost_blocks_are_filled_within_the_scenes_range(restore):
    target, low_res = scene()
    lost = np.zeros(low_res.shape, np.uint8)
    lost[24:32, 40:48] = 1
    result = restore(low_res * (1 - lost), lost)
    assert target.min() - 50 < result.min() and result.max() < target.max() + 50
