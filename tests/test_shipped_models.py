"""What the shipped weights promise, on photos that they did not train on."""

import shutil

import cv2
import numpy as np
import pytest
import torch

import edgesr
from edgesr.catalog import find_weights
from edgesr.channels.config import PRESETS, PictureLink, SymbolLink
from edgesr.channels.h264 import through_h264
from edgesr.evaluation.damage import damage_picture, damage_samples, to_tensor
from edgesr.evaluation.metrics import bicubic, psnr_db
from edgesr.evaluation.samples import sample_photos
from edgesr.export.locate import locate
from edgesr.networks.model_file import load_model
from edgesr.runtime.inference.codec import Codec
from tests.workstation import ROOT


@pytest.fixture(scope="module")
def photo():
    return cv2.imread(str(sample_photos(["astronaut.png"])[0]))


@pytest.mark.parametrize(
    ("name", "size"),
    [("casr-nano", None), ("casr-video", None), ("casr-x2", (640, 360)), ("cbjscc-nano", None)],
)
def test_an_edge_model_keeps_the_budget_and_exports(name, size, tmp_path):
    report = edgesr.info(name, size)
    assert report["params"] <= 2.1e6
    for graph in report["graphs"].values():
        assert graph["gmacs"] <= 3.0 or name == "casr-video"  # which is held to a time
        assert graph["nano_estimate_ms"][1] < 50
    assert edgesr.export_model(name, tmp_path / "bundle", (160, 90))["fp16_cost_db"] <= 0.05


def test_casr_nano_is_the_pruned_student_of_the_shipped_teacher():
    teacher = load_model(find_weights("casr-teacher"))
    distilled, pruned, *_, last = load_model(find_weights("casr-nano")).lineage
    assert distilled["command"] == last["command"] == "distill"
    assert last["teacher"]["model_id"] == teacher.model_id
    assert last["init"] != load_model(find_weights("casr-nano")).model_id
    assert pruned["command"] == "prune"
    assert pruned["validation_db"] >= pruned["before_db"] - 0.1


@pytest.mark.parametrize("name", ["casr-nano", "casr-teacher"])
def test_the_coarse_stages_earn_their_cost(photo, name):
    network = load_model(find_weights(name)).network
    low_res, lost = damage_picture(photo, PRESETS["severe"], 0, 4)
    lost = torch.from_numpy(lost).float()[None, None]
    low_res, target = (
        torch.from_numpy(cv2.dnn.blobFromImage(x, 1 / 255, swapRB=True)) for x in (low_res, photo)
    )
    with torch.no_grad():
        whole = (network(low_res, lost) - target).square().mean()
        network.trunk.expand.weight.zero_()
        assert (network(low_res, lost) - target).square().mean() > 1.01 * whole


@pytest.mark.parametrize(
    ("preset", "gain_db"), [("clean", 1), ("mild", 2), ("moderate", 5), ("severe", 5)]
)
def test_casr_nano_beats_bicubic(photo, preset, gain_db):
    low_res, lost = damage_picture(photo, PRESETS[preset], 0, 4)
    assert (
        psnr_db(edgesr.load().restore(low_res, lost), photo)
        > psnr_db(bicubic(low_res, 4), photo) + gain_db
    )


@pytest.mark.parametrize("quality", [40, 90])
def test_casr_nano_beats_bicubic_on_a_cameras_jpeg(photo, quality):
    low_res = cv2.resize(photo, (128, 128), interpolation=cv2.INTER_AREA)
    low_res = cv2.imdecode(cv2.imencode(".jpg", low_res, [cv2.IMWRITE_JPEG_QUALITY, quality])[1], 1)
    assert psnr_db(edgesr.load().restore(low_res), photo) > psnr_db(bicubic(low_res, 4), photo)


@pytest.mark.parametrize("name", ["casr-nano", "casr-x2"])
@pytest.mark.parametrize("dark", [0, 4, 30])
def test_dark_squares_keep_their_size(name, dark):
    board = np.where(np.indices((8, 8, 3))[:2].sum(0) % 2, 255, dark).astype(np.uint8)
    board, model = board.repeat(8, 0).repeat(8, 1), edgesr.load(name)
    scale = model.bundle.scale
    nearest = board.repeat(scale, 0).repeat(scale, 1)
    assert psnr_db(model.restore(board), nearest) > psnr_db(bicubic(board, scale), nearest) - 1


@pytest.mark.parametrize(("crf", "gain_db"), [(None, 2), (28, 0.5)])
def test_casr_x2_beats_bicubic_on_clean_and_coded_frames(photo, crf, gain_db):
    low_res = damage_picture(photo, PRESETS["clean"], 0, 2)[0]
    if crf:
        link = PictureLink(h264_crf=crf, h264_loss=0)
        coded = through_h264(to_tensor(photo), 2, link, np.random.default_rng(0))
        low_res = (coded[0].flip(0) * 255).round().byte().permute(1, 2, 0).contiguous().numpy()
    restored = edgesr.load("casr-x2").restore(low_res)
    assert psnr_db(restored, photo) > psnr_db(bicubic(low_res, 2), photo) + gain_db


@pytest.mark.parametrize("preset", ["clean", "moderate"])
def test_casr_video_gains_half_a_db_on_a_slow_pan(photo, preset):
    frames, scores = [photo[n // 2 :][:192, 128 + n : 320 + n] for n in range(0, 30, 3)], []
    for name in ("casr-nano", "casr-video"):
        restore = edgesr.load(name).stream()
        outputs = [restore(*damage_picture(x, PRESETS[preset], n, 4)) for n, x in enumerate(frames)]
        scores.append(np.mean(list(map(psnr_db, outputs, frames))[-3:]))
    assert scores[1] > scores[0] + 0.5


@pytest.mark.parametrize("name", ["casr-nano", "casr-teacher"])
def test_true_black_stays_black(photo, name):
    restore, low_res = edgesr.load(name).restore, cv2.resize(photo, (160, 90))
    letterbox, night = low_res.copy(), np.zeros_like(low_res)
    letterbox[:11] = letterbox[72:] = 0
    for lamp in [(20, 20), (60, 64), (71, 30), (130, 47)]:
        cv2.circle(night, lamp, 5, (120, 220, 255), -1)
    for frame in (letterbox, night):
        black = cv2.erode((frame.max(2) == 0).view(np.uint8), np.ones((3, 3), np.uint8))
        assert restore(frame, "black")[black.repeat(4, 0).repeat(4, 1) == 1].max() <= 3
    assert restore(np.zeros_like(low_res)).max() <= 3
    covered = np.random.default_rng(0).integers(0, 2, low_res.shape, np.uint8)
    assert restore(covered).max() <= 3


def test_cbjscc_nano_degrades_gracefully(photo):
    codec = edgesr.load_codec()
    symbols = codec.encode(photo)

    def received_db(**link):
        return psnr_db(
            codec.decode(damage_samples(symbols, SymbolLink(**link), 0), (512, 512)), photo
        )

    curve = [received_db(snr_db=snr_db) for snr_db in (-5, 1, 7, 13, 19)]
    assert curve[0] > 21
    assert np.all((np.diff(curve) > 1) & (np.diff(curve) < 6))
    assert received_db(snr_db=7, loss=0.1) > curve[2] - 3


def test_cbjscc_nano_puts_what_matters_first(photo):
    codec = edgesr.load_codec()
    earlier = edgesr.load_codec("cbjscc-nano-041d")
    scores = []
    for ratio in ("1/48", "1/24", "1/12", "1/6"):
        heard = damage_samples(codec.encode(photo, ratio), SymbolLink(snr_db=10), 0)
        scores.append(psnr_db(codec.decode(heard, (512, 512)), photo))
    heard = damage_samples(earlier.encode(photo), SymbolLink(snr_db=10), 0)
    assert scores[0] > 25
    assert np.all((np.diff(scores) > 1.5) & (np.diff(scores) < 4.5))
    assert scores[-1] > psnr_db(earlier.decode(heard, (512, 512)), photo) - 0.3


@pytest.mark.parametrize("ratio", ["1/48", "1/24", "1/12"])
def test_cbjscc_nano_gains_by_spending_its_symbols_on_the_detail(photo, ratio):
    scores = []
    for codec in map(edgesr.load_codec, ["cbjscc-nano-8cfe", "cbjscc-nano"]):
        heard = damage_samples(codec.encode(photo, ratio), SymbolLink(snr_db=10), 0)
        scores.append(psnr_db(codec.decode(heard, (512, 512)), photo))
    assert scores[1] > scores[0] + 0.5


def test_a_small_engine_in_tiles_sends_almost_as_well_as_the_whole_encoder(photo):
    photo = photo.copy()
    photo[-1] = 0  # a thin border, as scans have
    whole, tiled = edgesr.load_codec(), Codec(locate("cbjscc-nano", (320, 180)))
    heard = (damage_samples(c.encode(photo), SymbolLink(snr_db=13), 0) for c in (whole, tiled))
    whole_db, tiled_db = (psnr_db(whole.decode(symbols, (512, 512)), photo) for symbols in heard)
    assert tiled_db > whole_db - 0.5


def test_a_recording_from_earlier_weights_opens_beside_a_new_one(photo, cli, tmp_path):
    low_res, air = cv2.resize(photo, (64, 64), interpolation=cv2.INTER_AREA), tmp_path / "air"
    cv2.imwrite(str(tmp_path / "new.png"), low_res)
    assert (
        cli("send", "cbjscc-nano", tmp_path / "new.png", "--out", air / "new.sigmf-meta").status
        == 0
    )
    for suffix in (".sigmf-meta", ".sigmf-data"):
        shutil.copy(ROOT / f"tests/data/cbjscc-nano-e616{suffix}", air / f"old{suffix}")
    bare = shutil.copy(air / "old.sigmf-data", tmp_path / "old.cf32")

    assert cli("receive", "cbjscc-nano", air, "--out", tmp_path / "out").status == 0
    assert cli("receive", "cbjscc-nano", bare, "--out", tmp_path / "out/bare.png").status == 0
    for name, model in [
        ("new", "cbjscc-nano"),
        ("old", "cbjscc-nano-e616"),
        ("bare", "cbjscc-nano-e616"),
    ]:
        codec = edgesr.load_codec(model)
        unframed = codec.decode(codec.encode(low_res), (64, 64))
        np.testing.assert_allclose(cv2.imread(str(tmp_path / f"out/{name}.png")), unframed, atol=2)
