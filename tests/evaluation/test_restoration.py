import cv2
import numpy as np
import pytest
from torch import nn

import edgesr
from edgesr import EdgesrError
from edgesr.runtime.inference.restorer import Restorer
from tests.workstation import write_video

NEAREST = nn.Upsample(scale_factor=2)


def flat(level, side):
    return np.full((side, side, 3), level, np.uint8)


def test_flicker_is_the_error_of_the_change_between_frames(tmp_path):
    write_video(tmp_path / "target.mkv", [flat(100 + 10 * n, 32) for n in range(4)])
    reports = []
    for name, errors in (("steady", [5, 5, 5, 5]), ("flickering", [5, -5, 5, -5])):
        write_video(
            tmp_path / f"{name}.mkv", [flat(100 + 10 * n + e, 16) for n, e in enumerate(errors)]
        )
        reports.append(edgesr.evaluate(NEAREST, tmp_path / "target.mkv", tmp_path / f"{name}.mkv"))
    assert [each["psnr_db"] for each in reports] == pytest.approx(
        [20 * np.log10(255**2 / 219 / 5)] * 2
    )
    assert [each["flicker"] for each in reports] == pytest.approx([0, 10 * 219 / 255], abs=1e-6)
    write_video(tmp_path / "short.mkv", [flat(0, 16)] * 3)
    with pytest.raises(EdgesrError, match="differ in length"):
        edgesr.evaluate(NEAREST, tmp_path / "target.mkv", tmp_path / "short.mkv")


def test_each_video_has_a_history_and_both_models_meet_the_same_new_damage(
    cli, casr_file, tmp_path, monkeypatch
):
    for name in "ab":
        write_video(tmp_path / f"{name}.mkv", [flat(128, 48)] * 2)
    cv2.imwrite(str(tmp_path / "c.png"), flat(128, 48))
    calls, restore = [], Restorer.restore
    monkeypatch.setattr(
        Restorer, "restore", lambda self, *each: calls.append(each) or restore(self, *each)
    )
    result = cli("eval", casr_file, "--vs", casr_file, "--data", tmp_path, "--channel", "moderate")
    assert "flicker" in result.out
    assert "+0.00 dB" in result.out
    inputs, histories = [each[0].tobytes() for each in calls], [each[2] for each in calls]
    assert inputs[:5] == inputs[5:]
    assert len(set(inputs)) == 5
    assert histories[0] is histories[1] is not histories[2] is histories[3] is not None
    assert histories[4] is None


def test_16_bit_pictures_are_scored_at_full_depth(tmp_path):
    for name, level, side in (("target", 7500, 32), ("input", 7510, 16)):
        cv2.imwrite(str(tmp_path / f"{name}.png"), np.full((side, side), level, np.uint16))
    report = edgesr.evaluate(NEAREST, tmp_path / "target.png", tmp_path / "input.png")
    assert report["psnr_db"] == pytest.approx(20 * np.log10(65535 * 255 / 219 / 10), abs=0.01)
