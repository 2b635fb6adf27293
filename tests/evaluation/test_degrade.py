import shutil

import cv2
import numpy as np
import pytest

import edgesr
from edgesr.channels.config import PRESETS
from edgesr.evaluation.damage import damage_picture
from edgesr.runtime.media.pictures import read_picture
from tests.runtime.support import noise


@pytest.fixture
def source(tmp_path):
    pixels = noise(131, 97)
    pixels[:32, :32] = 0  # real black
    cv2.imwrite(str(tmp_path / "in.png"), pixels)
    return tmp_path / "in.png"


@pytest.mark.parametrize("suffix", [".png", ".bmp", ".tif", ".tiff"])
def test_the_file_holds_the_exact_mask_until_it_is_edited(source, tmp_path, suffix):
    out = tmp_path / f"out{suffix}"
    edgesr.degrade_pictures(source, out, "severe", seed=3)
    pixels, lost = damage_picture(cv2.imread(str(source)), PRESETS["severe"], 3)
    assert lost.any() and np.array_equal(read_picture(out).lost, lost)
    assert np.array_equal(cv2.imread(str(out)), pixels)
    # An editor that keeps what it does not know.
    marked, plain = out.read_bytes(), cv2.imencode(suffix, pixels)[1].tobytes()
    pixels[50, 50] ^= 1
    edited, end = cv2.imencode(suffix, pixels)[1].tobytes(), 12 * (suffix == ".png")
    out.write_bytes(edited[: len(edited) - end] + marked[len(plain) - end :])
    assert b"edgesr lost" in out.read_bytes() and read_picture(out).lost is None


def test_no_loss_is_marked_too_and_a_result_has_no_mark(casr_file, source, tmp_path):
    edgesr.degrade_pictures(source, tmp_path / "clean.png", "clean")
    assert np.array_equal(read_picture(tmp_path / "clean.png").lost, np.zeros((97, 131)))
    edgesr.run(casr_file, tmp_path / "clean.png", tmp_path / "restored.png")
    assert read_picture(tmp_path / "restored.png").lost is None


def test_a_second_link_keeps_the_losses_of_the_first(source, tmp_path):
    edgesr.degrade_pictures(source, tmp_path / "a.png", "severe")
    edgesr.degrade_pictures(tmp_path / "a.png", tmp_path / "b.png", "severe", seed=1)
    first, second = (read_picture(tmp_path / name).lost for name in ("a.png", "b.png"))
    assert (second >= first).all() and second.sum() > first.sum()


def test_16_bits_are_kept(tmp_path):
    cv2.imwrite(str(tmp_path / "heat.png"), np.full((16, 16), 7401, np.uint16))
    edgesr.degrade_pictures(tmp_path / "heat.png", tmp_path / "small.png", "clean", 4)
    assert (
        cv2.imread(str(tmp_path / "small.png"), cv2.IMREAD_UNCHANGED).tolist() == [[7401] * 4] * 4
    )
    assert read_picture(tmp_path / "small.png").lost is not None


def test_only_its_own_results_are_replaced(cli, source, tmp_path):
    out = tmp_path / "album"
    assert [cli("degrade", source, "--out", out, "--seed", n).status for n in (0, 1)] == [0, 0]
    shutil.copy(source, out / "in.png")
    assert cli("degrade", source, "--out", out).status == 1
    assert (out / "in.png").read_bytes() == source.read_bytes()
    assert cli("degrade", source, "--out", out, "--force").status == 0
    assert [path.name for path in out.iterdir()] == ["in.png"]
