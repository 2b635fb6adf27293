import cv2
import numpy as np
import pytest
import torch

import edgesr
from edgesr import Run
from edgesr.tasks.pairs import split_pairs
from edgesr.tasks.recipe import Data
from edgesr.training.dataset import PhotoDataset
from edgesr.training.split import MAX_STILLS, DataSplit, Inputs
from tests.foreign import plain
from tests.workstation import write_video


def test_a_video_gives_evenly_spaced_stills_paired_with_its_inputs(tmp_path):
    for name, side in (("data", 48), ("inputs", 24)):
        frames = [np.full((side, side, 3), level, np.uint8) for level in range(200)]
        write_video(tmp_path / name / "clip.mkv", frames)
    (tmp_path / "data/broken.mp4").write_bytes(b"not a video")
    split = DataSplit(tmp_path / "data", Inputs(tmp_path / "inputs", None, 2))
    pairs = np.array([split.read(path)[0, 0] for path in split.names])
    assert MAX_STILLS / 2 <= len(pairs) <= MAX_STILLS
    assert pairs[:, 0].tolist() == pairs[:, 3].tolist() == list(range(0, 200, 4))
    assert split.unreadable == {tmp_path / "data/broken.mp4"}
    assert len({*split.training, *split.validation, *split.testing}) == len(pairs)


def test_crops_of_pairs_stay_aligned_and_carry_the_mask(tmp_path):
    for number in range(3):
        low_res = np.random.default_rng(number).integers(9, 256, (41, 56, 3), np.uint8)
        large = low_res.repeat(3, 0).repeat(3, 1)
        low_res[16:24, 16:24] = 0
        for name, picture in (("data", large), ("inputs", low_res)):
            (tmp_path / name).mkdir(exist_ok=True)
            cv2.imwrite(str(tmp_path / name / f"{number}.png"), picture)
    inputs = Inputs(tmp_path / "inputs", "black", 3)
    dataset = PhotoDataset(tmp_path / "data", Data(crop=72), torch.device("cpu"), 0, 3, inputs)
    for pairs in (dataset.crops(0, np.random.default_rng(0)).flip(3), dataset.testing[0][None]):
        target, picture, lost = split_pairs(pairs / 255, 3)
        assert lost.any()
        torch.testing.assert_close(torch.nn.functional.avg_pool2d(target, 3) * (1 - lost), picture)


@pytest.mark.parametrize("imported", [False, True])
def test_training_on_pairs_learns_to_undo_their_damage(
    imported, tiny_casr_recipe, photos, tmp_path
):
    """No simulated link darkens a picture."""
    (tmp_path / "dark").mkdir()
    for path in photos.iterdir():
        low_res = cv2.resize(cv2.imread(str(path)), (60, 48), interpolation=cv2.INTER_AREA)
        cv2.imwrite(str(tmp_path / "dark" / path.name), (low_res * 0.7).astype(np.uint8))
    out = tmp_path / ("m.onnx" if imported else "m.safetensors")
    settings = ["optimizer.learning_rate=5e-3", "data.batch=4", "schedule.warmup_steps=0"]
    run = Run(photos, out, steps=40, inputs=tmp_path / "dark", settings=settings)
    entry = edgesr.train(plain() if imported else tiny_casr_recipe, run).lineage[-1]
    assert list(entry["comparison"]["after"]) == ["your inputs"]
    report = edgesr.evaluate(out, photos, tmp_path / "dark")
    assert report["psnr_db"] > report["bicubic"]["psnr_db"] + 3
