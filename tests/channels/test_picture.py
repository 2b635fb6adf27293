import math

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import ndimage, stats

from edgesr.channels.config import PRESETS, PictureLink
from edgesr.channels.generator import Generator
from edgesr.channels.picture import DCDM, fade
from edgesr.channels.reduce import reduce_bicubic

DELAY = np.abs(np.arange(5) - 2)
PROFILE = np.exp(-DELAY[:, None] - DELAY) / np.exp(-DELAY[:, None] - DELAY).sum()


def draw(count, side=8, level=0.5, **link):
    return DCDM(PictureLink(**link)).draw(torch.full((count, 3, side, side), level), Generator(1))


def test_fading_is_a_circular_convolution():
    picture, taps = torch.rand(1, 3, 9, 14), torch.randn(1, 1, 5, 5)
    expected = ndimage.convolve(picture.numpy(), taps.numpy(), mode="wrap")
    np.testing.assert_allclose(fade(picture, taps), expected, atol=1e-5)


@pytest.mark.parametrize("k_db", [-math.inf, 10])
def test_taps_have_the_mean_and_variance_of_theory(k_db):
    taps, k = draw(20_000, k_db=k_db).taps[:, 0].numpy(), 10 ** (k_db / 10)
    direct = math.sqrt(k / (k + 1))
    np.testing.assert_allclose(taps.sum((1, 2)), 1, atol=1e-5)
    np.testing.assert_allclose(
        taps.mean(0), direct * (PROFILE.max() == PROFILE) + (1 - direct) * PROFILE, atol=0.01
    )
    np.testing.assert_allclose(taps.var(0), PROFILE * (1 - PROFILE) / (k + 1), rtol=0.05)


def test_without_a_direct_path_magnitudes_are_rayleigh():
    response = np.fft.fft2(draw(3000, k_db=-math.inf).taps[:, 0].numpy(), (8, 8))[:, 2, 4]
    magnitudes = np.abs(response) / np.sqrt(np.mean(np.abs(response) ** 2) / 2)
    assert stats.kstest(magnitudes, "rayleigh").statistic < 0.05


@pytest.mark.parametrize("level", [0.3, 0.6])
def test_noise_is_gaussian_at_the_snr(level):
    clean = torch.full((1, 3, 200, 200), level)
    noise = (DCDM(PictureLink(snr_db=20))(clean, Generator(0)) - clean).flatten().numpy()
    assert 10 * np.log10(level**2 / noise.var()) == pytest.approx(20, abs=0.05)
    assert abs(stats.kurtosis(noise)) < 0.05


@pytest.mark.parametrize("block", [8, 16])
def test_whole_blocks_are_lost_at_the_rate(block):
    kept = draw(200, side=100, loss=0.1, blocks=[block]).kept[:, 0].numpy()
    corners = kept[:, ::block, ::block]
    assert np.array_equal(kept, corners.repeat(block, 1).repeat(block, 2)[:, :100, :100])
    assert stats.binomtest(int((corners == 0).sum()), corners.size, 0.1).pvalue > 0.001


def test_the_clean_preset_changes_no_8_bit_value():
    picture = torch.randint(256, (2, 3, 9, 7)) / 255
    assert torch.equal(DCDM(PRESETS["clean"])(picture, Generator(0)), picture)


def test_a_channel_trained_to_do_no_harm_learns_but_does_not_collapse():
    torch.manual_seed(0)
    channel = DCDM(PictureLink(k_db=10, snr_db=15, loss=0.1, learnable=True))
    pictures = 0.3 + 0.4 * torch.rand(16, 3, 32, 32)
    optimizer = torch.optim.Adam(channel.parameters(), 0.3)
    for step in range(60):
        optimizer.zero_grad()
        (channel(pictures, Generator(step)) - pictures).square().mean().backward()
        optimizer.step()
    for parameter in (channel.tap_power, channel.tap_phase, channel.noise_out, channel.loss_drift):
        assert parameter.abs().max() > 0.3
    with torch.no_grad():
        damage = channel.draw(torch.full((2000, 3, 32, 32), 0.5), Generator(0))
    assert 0.07 < 1 - damage.kept.mean() < 0.095
    assert 15.5 < 10 * torch.log10(0.25 / damage.noise.var()) < 16.1
    scattered = (damage.taps - torch.tensor(PROFILE.max() == PROFILE).float()).square().sum((2, 3))
    assert scattered.mean() > 0.4 / (10 + 1)  # of the power that K = 10 scatters


@pytest.mark.parametrize("scale", [2, 3, 4])
def test_reduction_matches_pillow_inside_the_border(scale):
    picture = torch.rand(1, 1, 48, 60)
    expected = Image.fromarray(picture[0, 0].numpy()).resize(
        (60 // scale, 48 // scale), Image.BICUBIC
    )
    low_res = reduce_bicubic(picture, scale)[0, 0]
    np.testing.assert_allclose(low_res[2:-2, 2:-2], np.asarray(expected)[2:-2, 2:-2], atol=1e-5)
