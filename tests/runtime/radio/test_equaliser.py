"""Version 2 frames through what a real radio does, against what theory allows."""

import numpy as np
import pytest

from tests.runtime.radio.air import (
    disturb,
    gaussian,
    possible_db,
    random_taps,
    read_all,
    resample,
    snr_of,
    transmit,
)

MILD = {0: 1, 2: 0.45, 7: 0.25}
CHANNELS = {
    "mild": MILD,
    "late": {0: 1, 16: 0.7},
    "early": {0: 0.7, 16: 1},
    "equal": {0: 1, 1: 1},
    "dense": dict.fromkeys(range(17), 1),
}


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.mark.parametrize("snr_db", [3, 19])
@pytest.mark.parametrize("paths", CHANNELS)
def test_echoes_that_change_with_each_frame_cost_no_more_than_if_known(random, paths, snr_db):
    symbols, samples = transmit(random)
    channels = [random_taps(random, CHANNELS[paths]) for _ in range(4)]
    stream = np.zeros(4 * len(samples) + 16, complex)
    for start, taps in zip(range(0, len(stream), len(samples)), channels, strict=False):
        stream[start : start + len(samples) + len(taps) - 1] += np.convolve(samples, taps)
    frames = read_all(disturb(random, stream, snr_db, -0.045, 3j), piece=8192)
    for frame, taps in zip(frames, channels, strict=True):
        assert snr_of(frame, symbols) > possible_db(snr_db, taps=taps) - 0.6
        assert frame.snr_db == pytest.approx(snr_db, abs=1)


@pytest.mark.parametrize(("sps", "ppm"), [(2, -900), (4, 150)])
def test_echoes_between_the_symbols_with_a_clock_offset(random, sps, ppm):
    symbols, samples = transmit(random)
    paths = {20.3: 1, 20.9: 0.6j, 25.5: -0.5, 35.8: 0.3}
    waves = [gain * resample(samples, delay, ppm, sps, 0.35) for delay, gain in paths.items()]
    heard = sum(np.pad(wave, (0, len(waves[-1]) - len(wave))) for wave in waves)
    (frame,) = read_all(disturb(random, heard / heard.std(), 20, 0.02 / sps), sps=sps)
    assert frame.clock_ppm == pytest.approx(ppm, abs=5)
    assert snr_of(frame, symbols) > 13.7  # a linear equaliser that is told the channel gives that


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("carrier", [0, 0.01])
def test_the_receivers_dc_offset_and_imbalance_are_taken_out(random, version, carrier):
    symbols, samples = transmit(random, version=version)
    heard = disturb(random, np.pad(samples, 900), 20, carrier)
    # 2 dB and 10 degrees apart, and a DC offset of four times the signal's power.
    heard = 1.26 * heard.real + 1j * (heard * np.exp(0.175j)).imag + (1.2 - 1.6j)
    (frame,) = read_all(heard)
    assert snr_of(frame, symbols) > possible_db(20, version) - 0.5


def test_the_senders_dc_offset_and_imbalance_are_taken_out_behind_echoes(random):
    symbols, samples = transmit(random)
    taps = random_taps(random, MILD)
    heard = np.convolve(samples + 0.07j * samples.conj() + 0.1, taps)
    (frame,) = read_all(disturb(random, heard, 20, 0.01))
    assert snr_of(frame, symbols) > possible_db(20, taps=taps) - 1.3  # left in, they cost 3


@pytest.mark.parametrize("snr_db", [7, 19])
def test_lost_packets_cost_less_than_a_linear_receiver_must_pay(random, snr_db):
    symbols, samples = transmit(random)
    heard = disturb(random, samples, snr_db)
    heard[np.arange(len(heard)) % 10_000 > 9000] = 0
    (frame,) = read_all(heard)
    assert snr_of(frame, symbols) > possible_db(snr_db, lost=0.1)


def test_echoes_with_deletions_and_phase_noise(random):
    symbols, samples = transmit(random)
    taps = random_taps(random, CHANNELS["dense"])
    heard = np.convolve(samples, taps)
    heard *= np.exp(1j * np.cumsum(random.normal(0, 0.003, len(heard))))
    (frame,) = read_all(np.delete(disturb(random, heard, 13, 0.01), np.r_[7000:8000, 20000:20500]))
    assert frame.erased < 0.07
    assert snr_of(frame, symbols) > possible_db(13, taps=taps, lost=0.05) - 0.5


def test_echoes_are_measured_from_the_pilots_where_the_preambles_are_lost(random):
    symbols, samples = transmit(random)
    taps = random_taps(random, MILD)
    heard = disturb(random, np.convolve(np.tile(samples, 2), taps), 13)
    heard[len(samples) :][:400] = heard[-300:] = 0
    assert snr_of(read_all(heard)[1], symbols) > possible_db(13, taps=taps) - 1.5


def test_clicks_are_erased_and_not_spread(random):
    symbols, samples = transmit(random)
    heard = disturb(random, samples, 15)
    heard[1000:30000:1300] += 100 * gaussian(random, 23)
    assert snr_of(read_all(heard)[0], symbols) > 14


@pytest.mark.parametrize("cycles", [0, 0.1, 1 / 67])
def test_a_tone_is_no_frame(random, cycles):
    assert read_all(disturb(random, np.ones(20_000), 20, cycles)) == []
