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
    """The truth, and what a camera of a quarter the size gives."""
    grey = np.float32(data.camera()[64:320, 96:416])
    grey = cv2.GaussianBlur(grey, (0, 0), blur) if blur else grey
    truth = cv2.normalize(grey, None, 7400, 7400 + span, cv2.NORM_MINMAX)
    small = resize(truth, (80, 64)) + np.random.default_rng(0).normal(0, noise, (64, 80))
    return truth, small.round().astype(np.uint16)


def rms(error):
    return np.sqrt(np.mean(error**2))


@pytest.mark.parametrize(
    "options, most",
    [({}, 0.95), ({"span": 20}, 1), ({"noise": 5}, 1), ({"blur": 3}, 1), ({"blur": 15}, 1.01)],
)
def test_error_against_bicubics(restore, options, most):
    truth, small = scene(**options)
    assert rms(restore(small) - truth) <= most * rms(resize(small, (320, 256)).round() - truth)


def test_a_hot_object_changes_nothing_far_from_it(restore):
    _, small = scene()
    hot = small.copy()
    hot[:8, :8] = 60000
    change = (restore(hot) - restore(small))[:, 200:]
    assert abs(change.mean()) < 0.05 and rms(change) < 1


def test_lost_blocks_are_filled_within_the_scenes_range(restore):
    truth, small = scene()
    lost = np.zeros(small.shape, np.uint8)
    lost[24:32, 40:48] = 1
    result = restore(small * (1 - lost), lost)
    assert truth.min() - 50 < result.min() and result.max() < truth.max() + 50
