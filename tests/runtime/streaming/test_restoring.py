import cv2
import numpy as np

import edgesr
from edgesr.runtime.media.pictures import Picture
from edgesr.runtime.streaming.restoring import restore_picture


def test_a_hidden_colour_leaves_no_fringe():
    logo = cv2.circle(
        np.full((48, 48, 4), (0, 255, 0, 0), np.uint8), (24, 24), 15, (40, 40, 220, 255), -1
    )
    with edgesr.load("casr-nano", threads=1) as restorer:
        result = restore_picture(restorer, Picture(logo[..., :3], logo[..., 3]))
    assert np.abs(result[result[..., 3] > 0][:, :3] - np.array([40, 40, 220])).max() <= 8
