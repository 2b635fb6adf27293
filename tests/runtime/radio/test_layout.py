import numpy as np
import pytest

from edgesr.runtime.radio.header import Header
from edgesr.runtime.radio.layout import CYCLE, TRAINING, Layout, papr_db
from tests.runtime.radio.air import read_all, transmit


@pytest.mark.parametrize("count", [320 * 180 // 2, 40 * 23 * 32, 768 * 512 // 2])
def test_framing_adds_at_most_five_percent_and_keeps_the_power_at_one(count):
    frame = Layout(Header(320, 180, 1), count).build(np.ones(count, np.complex64))
    assert count < len(frame) <= 1.05 * count
    assert np.mean(np.abs(frame) ** 2) == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize("size", [(1, 1), (64, 64), (320, 180), (1920, 1080)])
def test_peaks_are_at_most_six_db_over_the_mean(size):
    assert papr_db(transmit(np.random.default_rng(0), size)[1]) <= 6


def test_the_training_word_is_flat_in_time_and_frequency_and_looks_balanced():
    cycle = TRAINING[:CYCLE].astype(complex)
    np.testing.assert_allclose(np.abs([cycle, np.fft.fft(cycle, norm="ortho")]) ** 2, 2, rtol=1e-5)
    assert abs(np.mean(cycle**2)) < 0.1


def test_constant_symbols_go_out_with_a_flat_spectrum():
    frame = Layout(Header(320, 180, 1), 28800).build(np.ones(28800, np.complex64))
    spectrum = np.abs(np.fft.fft(frame)) ** 2
    assert spectrum.max() < 20 * spectrum.mean()


def test_in_version_1_a_lost_burst_falls_evenly_on_every_channel_and_part_of_the_picture():
    _, samples = transmit(np.random.default_rng(0), version=1)
    samples[9000:12000] = 0
    lost = (read_all(samples)[0].symbols == 0).reshape(32, 23, 40)
    for axes in (1, 2), (0, 2), (0, 1):
        assert np.abs(lost.mean(axes) - 0.1).max() < 0.04
    assert lost.mean(0).max() < 0.4


def test_papr_of_a_known_signal():
    assert papr_db(np.array([3j, 1, -1, 1], np.complex64)) == pytest.approx(10 * np.log10(3))
