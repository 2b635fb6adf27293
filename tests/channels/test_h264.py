import cv2
import numpy as np
from torch.nn import functional as F

from edgesr.channels.config import PictureLink
from edgesr.channels.h264 import through_h264
from edgesr.evaluation.damage import to_tensor
from edgesr.evaluation.samples import sample_photos


def test_a_higher_crf_and_lost_packets_each_cost_quality():
    photo = to_tensor(cv2.imread(str(sample_photos(["astronaut.png"])[0]))[:254, 100:354])

    def psnr_db(crf, loss):
        link, rng = PictureLink(h264_crf=crf, h264_loss=loss), np.random.default_rng(0)
        coded = (through_h264(photo, 2, link, rng) for _ in range(12))
        errors = [F.mse_loss(each, F.avg_pool2d(photo, 2)) for each in coded]
        return -10 * np.log10(np.mean(errors))

    fine = psnr_db(10, 0)
    assert fine > 33  # what 4:2:0 leaves
    assert 22 < psnr_db(35, 0) < fine - 5
    assert psnr_db(10, 0.3) < fine - 1
