"""Recordings of the shipped codec's earlier weights. tests/test_shipped_models.py has e616's."""

import shutil

import numpy as np
import pytest

import edgesr
from edgesr.runtime.media.pictures import read_bgr
from tests.runtime.support import ROOT

STORED = ROOT / "tests" / "data"


@pytest.mark.parametrize(("name", "bare"), [("041d", "cf32"), ("041d-v2", "ci16")])
def test_frames_of_both_versions_from_the_weights_041d_decode_as_they_did(tmp_path, name, bare):
    unframed = read_bgr(STORED / "cbjscc-nano-041d.png")
    pair = STORED / f"cbjscc-nano-{name}.sigmf-data"
    for recording in pair, shutil.copy(pair, tmp_path / f"air.{bare}"):
        edgesr.receive("cbjscc-nano", recording, tmp_path / "out.png", force=True)
        np.testing.assert_allclose(read_bgr(tmp_path / "out.png"), unframed, atol=2)
