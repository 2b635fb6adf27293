"""Loss is told, never guessed: through the shipped model, the commands and the exported graph."""

import cv2
import numpy as np
import onnxruntime
import pytest
import torch

import edgesr
from edgesr.channels.config import PRESETS
from edgesr.evaluation.damage import damage_picture, to_tensor
from edgesr.evaluation.metrics import psnr_db
from edgesr.evaluation.samples import sample_photos
from edgesr.networks.picture_only import lost_blocks
from edgesr.runtime.common.loss import find_lost_blocks


@pytest.fixture(scope="module")
def photo():
    return np.maximum(cv2.imread(str(sample_photos(["chelsea.png"])[0]))[:288, :448], 30)


def test_a_qr_code_still_scans_and_a_redaction_stays_black(photo, caplog):
    code = cv2.QRCodeEncoder.create().encode("edgesr").repeat(8, 0).repeat(8, 1)
    restore = edgesr.load().restore
    restored = restore(cv2.cvtColor(code, cv2.COLOR_GRAY2BGR))
    assert cv2.QRCodeDetector().detectAndDecode(restored)[0] == "edgesr"
    redacted = photo[:64, :96].copy()
    redacted[24:40, 16:80] = 0
    assert restore(redacted)[96:160, 64:320].max() == 0


@pytest.mark.parametrize("preset", ["moderate", "severe"])
def test_lost_black_finds_the_links_mask_as_the_graph_does(photo, preset):
    damaged, lost = damage_picture(photo[:101, :203], PRESETS[preset], 1)
    assert np.array_equal(find_lost_blocks(damaged), lost)
    damaged[:19], damaged[40:, 150:] = 0, 0
    found = find_lost_blocks(damaged)
    assert found.any() and not found[:16].any() and not found[48:, 160:].any()
    assert torch.equal(lost_blocks(to_tensor(damaged))[0, 0].byte(), torch.from_numpy(found))


@pytest.mark.parametrize("size", ["112x72", "80x80"])
def test_run_fills_blocks_only_when_told_and_else_gives_a_hint(cli, photo, tmp_path, caplog, size):
    cv2.imwrite(str(tmp_path / "in.png"), damage_picture(photo, PRESETS["moderate"], 0, 4)[0])
    scores = []
    for options in ([], ["--lost", "black"]):
        caplog.clear()
        out = tmp_path / f"out{len(options)}.png"
        command = ["run", "casr-nano", tmp_path / "in.png", "--size", size, "--out", out]
        assert cli(*command, *options).status == 0
        assert ("--lost black" in caplog.text) != bool(options)
        restored = cv2.imread(str(out))
        scores.append(psnr_db(restored, cv2.resize(photo, restored.shape[1::-1])))
    assert scores[0] < 23 and scores[1] > 26


@pytest.mark.parametrize("lost", [None, "black"])
def test_a_graph_for_deepstream_takes_only_the_picture(casr_file, photo, tmp_path, lost):
    damaged, _ = damage_picture(photo, PRESETS["moderate"], 0, 4)
    edgesr.export_model(casr_file, tmp_path / "b", (112, 72), picture_only=True, lost=lost)
    session = onnxruntime.InferenceSession(tmp_path / "b/model.onnx")
    (output,) = session.run(None, {"picture": to_tensor(damaged).numpy()})
    expected = edgesr.load(casr_file).restore(damaged, lost)
    np.testing.assert_allclose(output, to_tensor(expected), atol=0.6 / 255)


def test_a_wrong_mask_is_refused(photo):
    for lost in ("zero", np.zeros((3, 3))):
        with pytest.raises(edgesr.EdgesrError, match="lost"):
            edgesr.load().restore(photo, lost)
