"""What the shipped weights promise, on photos that they did not train on."""

import cv2
import numpy as np
import pytest

import edgesr
from edgesr.catalog import find_weights
from edgesr.channels.config import PRESETS, SymbolLink
from edgesr.evaluation.damage import damage_picture, damage_samples
from edgesr.evaluation.metrics import bicubic, psnr_db
from edgesr.evaluation.samples import sample_photos
from edgesr.export.cache import locate
from edgesr.networks.model_file import load_model
from edgesr.runtime.radio.codec import Codec


@pytest.fixture(scope="module")
def photo():
    return cv2.imread(str(sample_photos(["astronaut.png"])[0]))


@pytest.mark.parametrize("name", ["casr-nano", "cbjscc-nano"])
def test_an_edge_model_keeps_the_budget_and_exports(name, tmp_path):
    report = edgesr.info(name)
    assert report["params"] <= 2.1e6
    for graph in report["graphs"].values():
        assert graph["gmacs"] <= 3.0
        assert graph["nano_estimate_ms"][1] < 50
    assert edgesr.export_model(name, tmp_path / "bundle", (160, 90))["fp16_cost_db"] <= 0.05


def test_casr_nano_is_the_pruned_student_of_the_shipped_teacher():
    teacher = load_model(find_weights("casr-teacher")).model_id
    distilled, pruned = load_model(find_weights("casr-nano")).lineage[:2]
    assert (distilled["command"], distilled["teacher"]["model_id"]) == ("distill", teacher)
    assert pruned["command"] == "prune"
    assert pruned["validation_db"] >= pruned["before_db"] - 0.1


@pytest.mark.parametrize(
    ("preset", "gain_db"), [("clean", 1), ("mild", 2), ("moderate", 5), ("severe", 5)]
)
def test_casr_nano_beats_bicubic(photo, preset, gain_db):
    small = damage_picture(photo, PRESETS[preset], 0, 4)
    assert (
        psnr_db(edgesr.load().restore(small), photo) > psnr_db(bicubic(small, 4), photo) + gain_db
    )


@pytest.mark.parametrize("quality", [40, 90])
def test_casr_nano_beats_bicubic_on_a_cameras_jpeg(photo, quality):
    small = cv2.resize(photo, (128, 128), interpolation=cv2.INTER_AREA)
    small = cv2.imdecode(cv2.imencode(".jpg", small, [cv2.IMWRITE_JPEG_QUALITY, quality])[1], 1)
    assert psnr_db(edgesr.load().restore(small), photo) > psnr_db(bicubic(small, 4), photo)


@pytest.mark.parametrize("name", ["casr-nano", "casr-teacher"])
def test_true_black_stays_black(photo, name):
    restore, small = edgesr.load(name).restore, cv2.resize(photo, (160, 90))
    letterbox, night = small.copy(), np.zeros_like(small)
    letterbox[:11] = letterbox[72:] = 0
    for lamp in [(20, 20), (60, 64), (71, 30), (130, 47)]:
        cv2.circle(night, lamp, 5, (120, 220, 255), -1)
    for frame in (letterbox, night):
        black = cv2.erode((frame.max(2) == 0).view(np.uint8), np.ones((3, 3), np.uint8))
        assert restore(frame)[black.repeat(4, 0).repeat(4, 1) == 1].max() <= 3
    assert restore(np.zeros_like(small)).max() <= 3
    covered = np.random.default_rng(0).integers(0, 2, small.shape, np.uint8)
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


def test_a_small_engine_in_tiles_sends_almost_as_well_as_the_whole_encoder(photo):
    photo = photo.copy()
    photo[-1] = 0  # a thin border, as scans have
    whole, tiled = edgesr.load_codec(), Codec(locate("cbjscc-nano", (320, 180)))
    heard = (damage_samples(c.encode(photo), SymbolLink(snr_db=13), 0) for c in (whole, tiled))
    whole_db, tiled_db = (psnr_db(whole.decode(symbols, (512, 512)), photo) for symbols in heard)
    assert tiled_db > whole_db - 0.5
