"""Sending part of an ordered codec's symbols. Untrained, an edge codec is a working DCT codec."""

import json
from fractions import Fraction

import cv2
import numpy as np
import pytest
import torch

import edgesr
from edgesr.evaluation.damage import to_tensor
from edgesr.export.locate import locate
from edgesr.networks.cbjscc.config import CBJSCCConfig
from edgesr.networks.model_file import Model, save_model
from edgesr.networks.widths import build_network
from edgesr.runtime.common.errors import EdgesrError
from edgesr.runtime.inference.codec import Codec
from edgesr.runtime.radio.recording import read_recording
from tests.runtime.bundles import tiny_casr
from tests.runtime.radio.air import MODEL_ID, disturb, transmit
from tests.runtime.radio.blind import blind_codec
from tests.runtime.support import DEADLINE_S, background, command_line, free_port

RATIOS = ["1/6", "1/12", "1/24", "1/48"]
SIZE = 120, 96


@pytest.fixture(scope="module")
def network():
    torch.manual_seed(0)
    return build_network(CBJSCCConfig(stages=[{"width": 32, "down": [32]}], ordered=True)).eval()


@pytest.fixture(scope="module")
def model(network, tmp_path_factory):
    path = tmp_path_factory.mktemp("ordered") / "ordered.safetensors"
    save_model(Model("ordered", network), path)
    return path


@pytest.fixture(scope="module")
def codec(model):
    with edgesr.load_codec(model, threads=1) as opened:
        yield opened


@pytest.fixture
def path(photos):
    return photos / "coffee.png"


@pytest.fixture
def photo(path):
    return cv2.imread(str(path))


@pytest.mark.parametrize("under", [6, 12, 24, 48])
@torch.no_grad()
def test_a_ratio_is_the_first_channels_at_full_power_and_zeros_for_the_rest(
    network, codec, photo, under
):
    symbols = codec.encode(photo, f"1/{under}")
    assert len(symbols) == photo.size // under == codec.count(SIZE, 1 / under)
    grid, kept = network.encode(to_tensor(photo)), 384 // under
    grid[:, kept:] = 0
    grid /= (2 * grid[:, :kept].square().mean()).sqrt()
    np.testing.assert_allclose(symbols.real, grid[0, 0:kept:2].ravel(), atol=1e-3)
    np.testing.assert_allclose(symbols.imag, grid[0, 1:kept:2].ravel(), atol=1e-3)
    expected = 255 * network.decode(grid).clamp(0, 1)[0].flip(0).permute(1, 2, 0)
    np.testing.assert_allclose(codec.decode(symbols, SIZE), expected, atol=1)


def test_tiles_join_at_the_pilot_of_the_lowest_ratio(model, codec, photo):
    whole = codec.encode(photo, "1/48")
    with Codec(locate(model, (64, 64)), threads=1) as tiled:
        assert np.mean(np.abs(tiled.encode(photo, "1/48") - whole) ** 2) < 1e-3
        assert cv2.PSNR(tiled.decode(whole, SIZE), codec.decode(whole, SIZE)) > 35


def test_each_ratio_goes_through_send_degrade_and_receive(cli, model, path, photo, tmp_path):
    air, noisy, out = (tmp_path / name for name in ("a.sigmf-meta", "b.sigmf-meta", "out.png"))
    scores = []
    for ratio in RATIOS:
        sent = cli("send", model, path, "--ratio", ratio, "--out", air, "--json").json
        assert (sent["ratio"], sent["symbols"]) == (ratio, photo.size * Fraction(ratio))
        assert cli("degrade", air, "--snr", 19, "--out", noisy, "--force").status == 0
        assert json.loads(noisy.read_text())["global"]["edgesr:ratio"] == ratio
        got = cli("receive", model, noisy, "--out", out, "--force", "--json").json
        assert got["ratio"] == ratio and got["snr_db"] == pytest.approx(19, abs=1)
        scores.append(cv2.PSNR(cv2.imread(str(out)), photo))
    assert np.all(np.diff(scores) < -1) and scores[-1] > 20


def test_the_ratio_may_change_between_frames(model, codec, path, photo, tmp_path):
    ratios, frames = ["1/6", "1/48", "1/48", "1/12", "1/24", "1/6"], []
    for ratio in ratios:
        edgesr.send(model, path, tmp_path / "one.cf32", ratio=ratio)
        frames.append(np.fromfile(tmp_path / "one.cf32", np.complex64))
    np.concatenate(frames).tofile(tmp_path / "all.cf32")
    edgesr.receive(model, tmp_path / "all.cf32", tmp_path / "out")
    for ratio, got in zip(ratios, sorted((tmp_path / "out").iterdir()), strict=True):
        unframed = codec.decode(codec.encode(photo, ratio), SIZE)
        np.testing.assert_allclose(cv2.imread(str(got)), unframed, atol=2)


def test_a_listener_follows_senders_of_different_ratios(model, codec, path, photo, tmp_path):
    link, out = f"tcp://127.0.0.1:{free_port()}", tmp_path / "out"
    receive = command_line("receive", codec.bundle.folder, link, "--out", out, "--frames", 2)
    with background(receive, tmp_path / "log") as receiver:
        for ratio in 1 / 48, Fraction(1, 12):
            edgesr.send(model, path, link, ratio=ratio)
        assert receiver.wait(DEADLINE_S) == 0
    for ratio, got in zip(["1/48", "1/12"], sorted(out.iterdir()), strict=True):
        unframed = codec.decode(codec.encode(photo, ratio), SIZE)
        np.testing.assert_allclose(cv2.imread(str(got)), unframed, atol=2)


def test_the_noted_ratio_finds_a_frame_that_is_too_weak_for_its_header(model, photo, tmp_path):
    air, out = tmp_path / "air.sigmf-meta", tmp_path / "out.png"
    cv2.imwrite(str(tmp_path / "in.png"), cv2.resize(photo, (640, 360)))
    edgesr.send(model, tmp_path / "in.png", air, ratio="1/24")
    heard = disturb(np.random.default_rng(0), read_recording(air).read(), -12)
    for data in air.with_suffix(".sigmf-data"), tmp_path / "bare.cf32":
        heard.tofile(data)
    with pytest.raises(EdgesrError, match="No frame was found"):
        edgesr.receive(model, tmp_path / "bare.cf32", out)
    assert edgesr.receive(model, air, out)["ratio"] == "1/24"


def test_eval_gives_the_codec_and_jpeg_the_symbols_of_the_ratio(cli, model, path):
    options = "--data", path, "--snr", 7, "--fading", "none", "--json"
    full, part = (cli("eval", model, *options, "--ratio", each).json for each in ("1/6", "1/24"))
    assert part["ratio"] == pytest.approx(1 / 24)
    (high,), (low,) = full["points"], part["points"]
    assert 20 < low["psnr_db"] < high["psnr_db"] - 2
    assert low["jpeg_at_capacity"]["psnr_db"] < high["jpeg_at_capacity"]["psnr_db"] - 2
    assert high["paper_kodak_psnr_db"] and not low["paper_kodak_psnr_db"]
    assert "Its ratios are" in cli("eval", model, *options, "--ratio", "1/5").message
    assert "picture model" in cli("eval", "casr-nano", "--data", path, "--ratio", "1/6").message


@pytest.mark.parametrize(
    "ratio", ["1/7", "1/96", "1/3", "24", "1/0", "", "1/", "nan", "1e999", "x"]
)
def test_another_ratio_gets_the_choices(cli, model, path, tmp_path, ratio):
    result = cli("send", model, path, "--ratio", ratio, "--out", tmp_path / "air.cf32")
    assert result.status == 1 and "Its ratios are 1/6, 1/12, 1/24, 1/48" in result.message
    assert not list(tmp_path.iterdir())


def test_other_models_and_other_numbers_of_symbols_are_refused(codec, path, tmp_path):
    unordered, air = blind_codec(tmp_path / "codec", model_id=MODEL_ID).folder, tmp_path / "a.cf32"
    with pytest.raises(EdgesrError, match="one ratio is 2/3"):
        edgesr.send(unordered, path, air, ratio="1/3")
    assert edgesr.send(unordered, path, air, ratio=0.667)["ratio"] == "2/3"
    transmit(np.random.default_rng(0), halvings=2)[1].tofile(air)
    with pytest.raises(EdgesrError, match=r"a\.cf32: .* no ratio '1/6'"):
        edgesr.receive(unordered, air, tmp_path / "out.png")
    with pytest.raises(EdgesrError, match="--ratio is for a codec"):
        link = f"udp://127.0.0.1:{free_port()}"
        edgesr.send(tiny_casr(tmp_path / "casr").folder, path, link, ratio="1/6")
    with pytest.raises(EdgesrError, match="needs 32 or 16 or 8 or 4 symbols for 8x8"):
        codec.decode(np.zeros(12, np.complex64), (8, 8))
