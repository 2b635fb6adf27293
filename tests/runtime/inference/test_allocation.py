"""Sharing a lower ratio's symbols by content."""

import cv2
import numpy as np
import pytest
import torch

import edgesr
from edgesr.channels.config import SymbolLink
from edgesr.channels.generator import Generator
from edgesr.evaluation.damage import damage_samples, to_tensor
from edgesr.networks.cbjscc.config import CBJSCCConfig
from edgesr.networks.model_file import Model, save_model
from edgesr.networks.widths import build_network
from edgesr.runtime.inference.allocation import allocation_of
from edgesr.runtime.inference.packing import pack, unpack
from edgesr.tasks import codec as codec_task

STAGES = [{"width": 32, "down": [32]}]


def uneven(rows, columns):
    """A grid whose left quarter has a hundred times the power of the rest."""
    grid = np.random.default_rng(0).normal(size=(64, rows, columns)).astype(np.float32)
    grid[:, :, : columns // 4] *= 10
    return grid


@pytest.fixture(scope="module")
def network():
    """Untrained, it is a working DCT codec."""
    torch.manual_seed(0)
    return build_network(CBJSCCConfig(stages=STAGES, ordered=True, adaptive=True)).eval()


def opened(network, path):
    save_model(Model(path.stem, network), path)
    return edgesr.load_codec(path, threads=1)


@pytest.mark.parametrize("kept", [8, 16, 32])
@pytest.mark.parametrize("shape", [(8, 8), (23, 40), (1, 200), (97, 2), (64, 96)])
def test_every_symbol_is_used_and_comes_back_in_its_place(shape, kept):
    grid, allocation = uneven(*shape), allocation_of(64, *shape, kept)
    symbols = allocation.pack(grid)
    heard = allocation.unpack(symbols)
    assert len(symbols) == kept // 2 * grid[0].size and symbols.view(np.float32).all()
    assert np.mean(np.abs(symbols) ** 2) == pytest.approx(1, abs=1e-4)
    np.testing.assert_allclose(
        heard / heard[3].std(), grid * (heard != 0) / grid[3].std(), atol=1e-4
    )
    assert heard[: {8: 4, 16: 5, 32: 12}[kept]].all()


def test_a_mean_that_6400_positions_repeat_is_sent_with_a_tenth_of_its_power():
    grid = np.full((64, 80, 80), 1e-6, np.float32)
    grid[0], grid[4] = 1, 1
    symbols = pack(grid.copy(), 64, adaptive=True)
    np.testing.assert_allclose(unpack(symbols, grid.shape, True) / symbols.real.max(), grid, 1e-4)
    values = np.unique(symbols.real)
    assert values[-2] ** 2 / values[-1] ** 2 == pytest.approx(0.1, rel=0.01)


def test_the_part_with_the_power_gets_the_channels():
    allocation = allocation_of(64, 48, 48, 16)
    channels = np.count_nonzero(allocation.unpack(allocation.pack(uneven(48, 48))), 0)
    assert channels[:, :12].mean() > 35 and channels[:, 12:].mean() < 9


def test_maps_arrive_at_0_db():
    grid, allocation = uneven(135, 240), allocation_of(64, 135, 240, 8)
    symbols = allocation.pack(grid)
    heard = allocation.unpack(damage_samples(symbols, SymbolLink(snr_db=0), 0))
    assert ((heard != 0) == (allocation.unpack(symbols) != 0)).all(0).mean() > 0.97


@pytest.mark.parametrize("noise", [0, 1])
def test_a_lost_map_costs_only_its_own_group_the_higher_levels(noise):
    grid, allocation = uneven(48, 48), allocation_of(64, 48, 48, 16)  # four groups of 64 cells
    symbols = allocation.pack(grid)
    whole = allocation.unpack(symbols)
    symbols[142:284] = noise * np.random.default_rng(0).normal(size=284).view(np.complex128)
    heard = allocation.unpack(symbols)
    assert np.array_equal(heard[:5], whole[:5]) and not heard[heard != whole].any()
    assert np.count_nonzero(heard[5:]) / np.count_nonzero(whole[5:]) == pytest.approx(
        0.75, abs=0.01
    )


@pytest.mark.parametrize("size", [(200, 136), (40, 24)])
@pytest.mark.parametrize("halvings", [0, 1, 2, 3])
@torch.no_grad()
def test_training_hears_what_the_link_delivers(network, photos, tmp_path, size, halvings):
    photo = cv2.resize(cv2.imread(str(photos / "coffee.png")), size)
    symbols, quiet = network.encode(to_tensor(photo)), SymbolLink(snr_db=60)
    heard = codec_task._heard(network, symbols, quiet, Generator(0), [halvings])
    expected = 255 * network.decode(heard).clamp(0, 1)[0].flip(0).permute(1, 2, 0)
    with opened(network, tmp_path / "adaptive.safetensors") as codec:
        sent = codec.encode(photo, codec.ratios[halvings])
        np.testing.assert_allclose(codec.decode(sent, size), expected, atol=2)


def test_it_beats_equal_shares_on_a_picture_with_a_plain_sky(network, photos, tmp_path):
    photo = cv2.imread(str(photos / "coffee.png"))
    photo = np.vstack([np.full((192, *photo.shape[1:]), 120, np.uint8), photo])
    equal = network.adapted(CBJSCCConfig(stages=STAGES, ordered=True))
    scores = []
    for name, each in {"equal": equal, "adaptive": network}.items():
        with opened(each.eval(), tmp_path / f"{name}.safetensors") as codec:
            heard = damage_samples(codec.encode(photo, "1/24"), SymbolLink(snr_db=19), 0)
            scores.append(cv2.PSNR(codec.decode(heard, photo.shape[1::-1]), photo))
    assert scores[1] > scores[0] + 2


@torch.no_grad()
def test_weights_keep_their_meaning_when_the_means_move_first(photos):
    torch.manual_seed(0)
    ordered = build_network(CBJSCCConfig(stages=STAGES, ordered=True)).eval()
    ordered.encoder.corrector.gain.bias.uniform_(-0.5, 0.5)
    adaptive = ordered.adapted(CBJSCCConfig(stages=STAGES, ordered=True, adaptive=True))
    picture = to_tensor(cv2.imread(str(photos / "coffee.png")))
    before, after = (each.encode(picture)[0].std((1, 2)) for each in (ordered, adaptive))
    ratios = after[:7] / before[[0, 1, 5, 2, 3, 4, 6]]
    torch.testing.assert_close(ratios, ratios.mean().expand(7))
    assert (adaptive(picture) - ordered(picture)).abs().mean() < 0.01
