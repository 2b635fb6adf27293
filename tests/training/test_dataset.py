import cv2
import numpy as np
import pytest
import torch
from PIL import Image

from edgesr.runtime.common.errors import EdgesrError
from edgesr.tasks.recipe import Data
from edgesr.training.dataset import PhotoDataset
from edgesr.training.split import DataSplit

CPU = torch.device("cpu")


def flat_photos(folder, count, side):
    """Each photo's grey level is its number."""
    folder.mkdir(parents=True, exist_ok=True)
    for level in range(count):
        cv2.imwrite(str(folder / f"{level:04}.png"), np.full((side, side, 3), level, np.uint8))


def levels(photos, steps):
    return [photos.crops(step, np.random.default_rng(step))[:, 0, 0, 0].tolist() for step in steps]


def test_a_folder_larger_than_memory_takes_turns_the_same_way_after_a_restart(tmp_path):
    flat_photos(tmp_path, 20, 240)
    data = Data(crop=24, memory_mb=1, turn_steps=2)
    photos = PhotoDataset(tmp_path, data, CPU, seed=0)
    seen = levels(photos, range(80))
    held_out = {int(photo[0, 0, 0]) for photo in photos.validation + photos.testing}
    assert len(held_out) == 3
    assert set(np.ravel(seen)) == set(range(20)) - held_out
    assert max(len(set(batch)) for batch in seen) <= 4
    assert levels(PhotoDataset(tmp_path, data, CPU, seed=0), range(41, 80)) == seen[41:]


def test_div2k_as_downloaded_trains_on_its_full_size_photos_only(tmp_path):
    for name in ("DIV2K_train_HR", "DIV2K_train_LR_bicubic/X4", "DIV2K_valid_LR_unknown/X2"):
        flat_photos(tmp_path / name, 3, 24)
    assert {path.parent.name for path in DataSplit(tmp_path).names} == {"DIV2K_train_HR"}


def test_ordinary_files_train_and_a_broken_one_is_skipped(tmp_path):
    red = Image.new("RGB", (50, 60), (255, 0, 0))
    (tmp_path / "ф 1").mkdir()
    for mode, name in [("P", "a.PNG"), ("CMYK", "a.tif"), ("RGBA", "ф 1/b.png"), ("RGB", "c.bmp")]:
        red.convert(mode).save(tmp_path / name)
    red.resize((1, 1)).save(tmp_path / "0.png")
    (tmp_path / "1.png").write_bytes(b"\x89PNG")
    (tmp_path / "notes.txt").write_text("stray")
    photos = PhotoDataset(tmp_path, Data(crop=48), CPU, seed=0)
    crops = photos.crops(0, np.random.default_rng(0))
    assert crops.shape == (16, 3, 48, 48)
    assert crops.float().mean((0, 2, 3)).tolist() == [255, 0, 0]
    assert photos.unreadable == {tmp_path / "1.png"}


def test_a_broken_photo_is_not_held_out(tmp_path):
    flat_photos(tmp_path, 4, 48)
    DataSplit(tmp_path).validation[0].write_bytes(b"")
    photos = PhotoDataset(tmp_path, Data(crop=24), CPU, seed=0)
    held_out = int(photos.validation[0][0, 0, 0])
    assert held_out not in np.ravel(levels(photos, range(4)))


def test_photos_smaller_than_the_crop_are_refused_with_the_fix(tmp_path):
    flat_photos(tmp_path, 3, 40)
    with pytest.raises(EdgesrError, match=r"data\.crop"):
        levels(PhotoDataset(tmp_path, Data(crop=48), CPU, seed=0), [0])
