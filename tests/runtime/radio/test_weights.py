"""Recordings of the shipped codec. tests/test_shipped_models.py has the one of e616."""

import shutil

import numpy as np
import pytest

import edgesr
from edgesr.runtime.media.pictures import read_bgr, write_picture
from tests.runtime.support import ROOT

STORED = ROOT / "tests" / "data"


@pytest.mark.parametrize(
    ("name", "bare"), [("041d", "cf32"), ("041d-v2", "ci16"), ("8cfe", "cf32")]
)
def test_frames_from_earlier_weights_decode_as_they_did(tmp_path, name, bare):
    unframed = read_bgr(STORED / f"cbjscc-nano-{name[:4]}.png")
    pair = STORED / f"cbjscc-nano-{name}.sigmf-data"
    for recording in pair, shutil.copy(pair, tmp_path / f"air.{bare}"):
        edgesr.receive("cbjscc-nano", recording, tmp_path / "out.png", force=True)
        np.testing.assert_allclose(read_bgr(tmp_path / "out.png"), unframed, atol=2)


def test_a_video_model_forgets_between_the_recordings_of_a_folder(photos, tmp_path):
    photo, air = read_bgr(photos / "coffee.png"), tmp_path / "air"
    write_picture(tmp_path / "in" / "a.png", photo[:, 1:])
    write_picture(tmp_path / "in" / "b.png", photo[:, :-1])
    edgesr.send("cbjscc-nano", tmp_path / "in", air)
    edgesr.receive("cbjscc-nano", air, tmp_path / "both", upscale="casr-video")
    edgesr.receive("cbjscc-nano", air / "b.sigmf-meta", tmp_path / "b.png", upscale="casr-video")
    np.testing.assert_array_equal(read_bgr(tmp_path / "both/b.png"), read_bgr(tmp_path / "b.png"))
