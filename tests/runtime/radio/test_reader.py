import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgesr.runtime.common.errors import EdgesrError
from edgesr.runtime.radio.header import Header, model_tag
from edgesr.runtime.radio.layout import papr_db, preamble_of
from tests.runtime.radio.air import (
    MODEL_ID,
    disturb,
    gaussian,
    new_reader,
    possible_db,
    random_taps,
    read_all,
    resample,
    snr_of,
    transmit,
)

seeded = settings(derandomize=True, deadline=None, max_examples=25)
seeds = st.integers(0, 2**32 - 1)
sizes = st.tuples(st.integers(1, 200), st.integers(1, 200))


@pytest.fixture(scope="module", params=[1, 2], ids=["v1", "v2"])
def version(request):
    return request.param


@pytest.fixture
def random():
    return np.random.default_rng(0)


def lost_packets(random, count, packet, share):
    lost = random.permutation(count // packet + 1) < share * count / packet
    return np.repeat(lost, packet)[:count]


@seeded
@given(seeds, st.lists(st.tuples(sizes, st.integers(0, 700)), max_size=4), st.integers(50, 9000))
def test_frames_of_any_size_come_back_exactly_however_the_stream_is_cut(version, seed, plan, piece):
    random = np.random.default_rng(seed)
    sent = [transmit(random, size, version=version) for size, _ in plan]
    stream = [np.zeros(0, np.complex64)]
    for (_, pause), (_, samples) in zip(plan, sent, strict=True):
        stream += [np.zeros(pause, np.complex64), samples]
    frames = read_all(np.concatenate(stream), piece)
    assert [frame.header.size for frame in frames] == [size for size, _ in plan]
    for frame, (symbols, _) in zip(frames, sent, strict=True):
        np.testing.assert_allclose(frame.symbols, symbols, atol=1e-3)


@seeded
@given(
    seeds,
    st.floats(0, 500),
    st.floats(-1000, 1000),
    st.floats(-0.05, 0.05),
    st.floats(-80, 80),
    st.sampled_from([(1, 0.0), (2, 0.35), (3, 0.2)]),
)
def test_delay_clock_carrier_gain_and_phase_are_undone(
    version, seed, delay, ppm, carrier, gain_db, pulse
):
    random, (sps, rolloff) = np.random.default_rng(seed), pulse
    symbols, samples = transmit(random, (120, 100), version=version)
    gain = 10 ** (gain_db / 20) * np.exp(2j * np.pi * random.random())
    heard = disturb(random, resample(samples, delay, ppm, sps, rolloff), None, carrier / sps, gain)
    (frame,) = read_all(heard, sps=sps)
    assert snr_of(frame, symbols) > possible_db(27, version)
    assert frame.clock_ppm == pytest.approx(ppm, abs=10)
    assert frame.carrier == pytest.approx(carrier, abs=1e-5)
    assert frame.start == pytest.approx(delay, abs=0.05)


@pytest.mark.parametrize("snr_db", [-5, 7, 19])
def test_noise_costs_little_more_than_the_power_of_the_known_samples(version, random, snr_db):
    symbols, samples = transmit(random, version=version)
    shifted = resample(samples, 333.4, 80)
    frames = [read_all(disturb(random, shifted, snr_db, 0.02, 1j))[0] for _ in range(36)]
    assert (
        np.mean([snr_of(frame, symbols) for frame in frames]) > possible_db(snr_db, version) - 0.45
    )
    assert np.mean([frame.snr_db for frame in frames]) == pytest.approx(snr_db, abs=0.4)


def test_a_long_frame_is_followed_through_a_slow_clock_while_it_arrives(version, random):
    symbols, samples = transmit(random, (640, 400), version=version)
    heard = disturb(random, resample(samples, 5.5, 950), 0, -0.01)
    (frame,) = read_all(heard, piece=4000)
    assert frame.erased == 0
    assert snr_of(frame, symbols) > -0.4


def test_each_frame_of_a_fading_stream_has_its_own_gain(version, random):
    symbols, samples = transmit(random, version=version)
    gains = np.array([1.5, 0.12, -0.13j, 2j, 0.4, -1])  # the second and third are near -11 dB
    heard = disturb(random, np.outer(gains, samples).ravel(), 7, 0.003)
    measured = [snr_of(frame, symbols) for frame in read_all(heard, piece=8192)]
    np.testing.assert_allclose(measured, 7 + 20 * np.log10(np.abs(gains)), atol=1.5)


def test_a_recording_too_faded_for_its_header_is_found_from_its_stated_size(version, random):
    symbols, samples = transmit(random, version=version)
    heard = disturb(random, samples, -13, gain=-1j)
    assert read_all(heard) == []
    assert (
        snr_of(read_all(heard, expected=Header(320, 180, model_tag(MODEL_ID), version))[0], symbols)
        > -15
    )
    assert (
        read_all(
            gaussian(random, len(heard)), expected=Header(320, 180, model_tag(MODEL_ID), version)
        )
        == []
    )


def test_phase_noise_is_tracked(version, random):
    symbols, samples = transmit(random, version=version)
    wander = np.cumsum(random.normal(0, 0.005, len(samples)))
    assert np.ptp(wander) > 0.8
    assert snr_of(read_all(disturb(random, samples * np.exp(1j * wander), 15))[0], symbols) > 14


@pytest.mark.parametrize("filler", [0, np.nan, np.inf, 1e30])
def test_filled_in_packets_are_erased_exactly_even_with_the_first_preamble(version, random, filler):
    symbols, samples = transmit(random, version=version)
    lost = lost_packets(random, len(samples), 184, 0.1)
    lost[:300] = True
    heard = disturb(random, samples, 10, 0.004)
    heard[lost] = filler
    (frame,) = read_all(heard)
    assert frame.erased == pytest.approx(lost.mean(), abs=0.01)
    assert snr_of(frame, symbols) > possible_db(9.5, version, lost=lost.mean())


def test_packets_that_were_never_transmitted_are_erased_despite_the_noise(version, random):
    symbols, samples = transmit(random, version=version)
    lost = lost_packets(random, len(samples), 1024, 0.1)
    (frame,) = read_all(disturb(random, samples * ~lost, 15))
    assert frame.erased == pytest.approx(lost.mean(), abs=0.02)
    assert snr_of(frame, symbols) > possible_db(14, version, lost=lost.mean())


@seeded
@given(seeds, st.sampled_from([184, 500, 1024]), st.booleans())
def test_deleted_packets_become_erasures_and_the_rest_stays_in_place(
    version, seed, packet, at_sender
):
    random = np.random.default_rng(seed)
    symbols, samples = transmit(random, version=version)
    stream = np.tile(samples, 3)
    kept = ~lost_packets(random, len(stream), packet, 0.06)
    kept[:300] = True
    heard = disturb(random, stream[kept] if at_sender else stream, 10, 0.007)
    frames = read_all(heard if at_sender else heard[kept], piece=8192)
    assert len(frames) == 3
    assert np.mean([frame.erased for frame in frames]) < 0.15
    assert min(snr_of(frame, symbols) for frame in frames) > possible_db(8.5, version, lost=0.1)


def test_pilots_that_recur_by_chance_do_not_lose_the_rest_of_the_frame():
    random = np.random.default_rng(1)  # here those beside the gap match a later place too
    samples = disturb(random, transmit(random, model_id="0001")[1], 19)
    (frame,) = read_all(np.delete(samples, np.r_[16384:17408]))
    assert frame.erased < 0.04


@pytest.mark.parametrize("size", [(320, 180), (160, 90)])
def test_the_short_frames_of_the_lowest_ratio_survive_a_radio(random, size):
    symbols, samples = transmit(random, size, halvings=3)
    assert papr_db(samples) <= 6
    taps = random_taps(random, {0: 1, 2: 0.45, 7: 0.25})
    stream = resample(np.convolve(np.tile(samples, 8), taps), 20.3, -400, 2, 0.35)
    heard = disturb(random, stream, 13, 0.01)
    frames = read_all(heard + 0.1j * heard.conj() + 0.1, piece=4096, sps=2)
    assert [frame.header.halvings for frame in frames] == [3] * 8
    # Preambles, pilots and the training word have powers of 4, 2 and 2.
    known_db = 10 * np.log10(1 + (3 * 408 + len(symbols) // 64 + 166) / len(samples))
    measured = np.mean([snr_of(frame, symbols) for frame in frames])
    assert measured > possible_db(13 - known_db, taps=taps) - 0.5


def test_a_change_of_ratio_is_followed_although_its_first_preamble_is_lost(random):
    sent = [transmit(random, halvings=halvings) for halvings in (0, 3, 3, 0, 1, 3)]
    for _, samples in sent[1::2]:
        samples[:400] = 0
    frames = read_all(disturb(random, np.concatenate([x for _, x in sent]), 10, 0.01), piece=2048)
    for frame, (symbols, _) in zip(frames, sent, strict=True):
        assert snr_of(frame, symbols) > 7.5


def test_deletions_and_a_clock_offset_together(version, random):
    symbols, samples = transmit(random, version=version)
    heard = disturb(random, resample(samples, 20.3, 150, 2, 0.35), 15, 0.004)
    (frame,) = read_all(np.delete(heard, np.r_[7001:8000, 30000:30005, 45000:47000]), sps=2)
    assert frame.erased < 0.08
    assert snr_of(frame, symbols) > possible_db(14, version, lost=0.05)


def test_a_receiver_that_joins_late_takes_what_is_worth_decoding(version, random):
    _, samples = transmit(random, version=version)
    stream = disturb(random, np.tile(samples, 2), 5)
    assert [round(frame.erased, 1) for frame in read_all(stream[6000:], 5000)] == [0.2, 0]
    assert [frame.erased for frame in read_all(stream[24000:], 5000)] == [0]


def test_a_frame_is_ready_although_a_filter_holds_back_its_last_samples(version, random):
    symbols, samples = transmit(random, version=version)
    (frame,) = new_reader().feed(samples[:-40])
    np.testing.assert_allclose(frame.symbols, symbols, atol=1e-3)


def test_an_early_pause_loses_nothing(version, random):
    symbols, samples = transmit(random, version=version)
    reader = new_reader()
    assert [*reader.feed(samples[:5000]), *reader.flush()] == []
    (frame,) = [*reader.feed(samples[5000:]), *reader.flush()]
    np.testing.assert_allclose(frame.symbols, symbols, atol=1e-3)


def test_noise_gives_no_frames_and_needs_bounded_memory(random, monkeypatch):
    monkeypatch.setattr("edgesr.runtime.radio.reader._HISTORY", 20_000)
    reader = new_reader()
    tracemalloc.start()
    try:
        assert not any(list(reader.feed(gaussian(random, 10_000))) for _ in range(100))
        assert tracemalloc.get_traced_memory()[1] < 3e6  # the samples come to 8e6
    finally:
        tracemalloc.stop()


@seeded
@given(seeds, st.lists(st.tuples(st.integers(0, 9000), st.integers(0, 9000), st.integers(0, 3))))
def test_any_splicing_gives_finite_frames_of_the_size_sent(version, seed, cuts):
    random = np.random.default_rng(seed)
    _, samples = transmit(random, (120, 100), version=version)
    pieces = [samples[start : start + length] * gain for start, length, gain in cuts[:8]]
    for frame in read_all(np.concatenate([samples[:300], *pieces]), piece=3000):
        assert frame.header.size == (120, 100)
        assert np.isfinite(frame.symbols).all()


def test_a_stranger_is_refused_at_first_and_skipped_once_the_link_works(random):
    ours, other = transmit(random, (64, 64))[1], transmit(random, (64, 64), version=3)[1]
    with pytest.raises(EdgesrError, match=r"version 3.*Upgrade"):
        read_all(other)
    assert len(read_all(np.concatenate([ours, other, ours]))) == 2


def test_a_claimed_size_is_not_allocated():
    def claiming(*size):
        return np.pad(preamble_of(Header(*size, model_tag(MODEL_ID))), 1000)

    tracemalloc.start()
    try:
        with pytest.raises(EdgesrError, match="30000x30000 is past the limit"):
            read_all(claiming(30000, 30000))
        assert read_all(claiming(8000, 8000)) == []
        assert tracemalloc.get_traced_memory()[1] < 5e6
    finally:
        tracemalloc.stop()
