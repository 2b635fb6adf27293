import random
import socket
import struct

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgesr.runtime.common.errors import EdgesrError
from edgesr.runtime.media.datagrams import LATE_S, SILENT_S, Assembler, split_frame
from edgesr.runtime.media.frames import Frame, Source
from tests.runtime.support import DEADLINE_S, ROOT, free_port, noise, open_sink, open_source

quick = settings(max_examples=100, deadline=None, derandomize=True, database=None)
SMALL = noise(40, 24)  # 15 blocks in 3 datagrams


def lost_blocks(received, sent):
    """Which 8x8 blocks are zero. All the others must be exact."""
    lost = ~received[::8, ::8].any(axis=2)
    mask = lost.repeat(8, 0).repeat(8, 1)[: sent.shape[0], : sent.shape[1], None]
    assert np.array_equal(received, sent * ~mask)
    return lost


def feed(link, datagrams, now=0.0):
    for datagram in datagrams:
        link.add(datagram, now)
    return link.due(now)


@quick
@given(st.integers(1, 90), st.integers(1, 90), st.integers(0, 2**32 - 1), st.randoms())
def test_any_frame_survives_reordering_and_repeats(width, height, number, rng):
    sent = noise(width, height)
    datagrams = split_frame(sent, 7, number) * 2
    rng.shuffle(datagrams)
    (received,) = feed(Assembler(), datagrams)
    assert np.array_equal(received, sent) and max(map(len, datagrams)) <= 1363


@quick
@given(st.integers(0, 18), st.integers(0, 255), st.integers(0, 1400))
def test_a_damaged_datagram_does_not_block_the_link(place, value, length):
    damaged = bytearray(split_frame(SMALL, 7, 5)[0])
    damaged[place] = value
    link = Assembler()
    feed(link, [bytes(damaged[:length]), bytes(damaged)])
    link.due(1)
    assert np.array_equal(feed(link, split_frame(SMALL, 7, 30), 2)[-1], SMALL)


def test_a_burst_of_loss_is_scattered_and_moves():
    sent, masks = noise(320, 180), []
    for number in range(16):
        link, datagrams = Assembler(), split_frame(sent, 7, number)
        feed(link, datagrams[:50] + datagrams[70:])
        lost = lost_blocks(link.due(1)[0], sent)
        assert lost.sum() == 20 * 7 and link.lost == 20
        # What the network would take for true black: whole lines, or 40x40 pixels.
        assert not lost.all(axis=0).any() and not lost.all(axis=1).any()
        assert not np.lib.stride_tricks.sliding_window_view(lost, (3, 3)).all(axis=(2, 3)).any()
        masks.append(lost)
    assert not np.all(masks, axis=0).any()


def test_stragglers_count_until_the_deadline_and_never_after():
    link = Assembler()
    first, second, fourth = (split_frame(SMALL, 7, number) for number in (0, 1, 3))
    assert feed(link, [*first[:2], second[0]]) == []
    assert np.array_equal(feed(link, first[2:], LATE_S / 2)[0], SMALL)
    assert feed(link, second[2:], LATE_S) == []
    assert lost_blocks(link.due(3 * LATE_S)[0], SMALL).sum() == 7
    assert feed(link, second[1:2], 3 * LATE_S) == []
    assert len(feed(link, fourth, 3 * LATE_S)) == 1
    assert (link.lost, link.ignored, link.missed_frames) == (1, 1, 1)


def test_a_restarted_sender_takes_over_but_a_second_one_does_not():
    link = Assembler()
    assert len(feed(link, split_frame(SMALL, 7, 900))) == 1
    assert feed(link, split_frame(SMALL, 8, 0), SILENT_S / 2) == []
    assert len(feed(link, split_frame(SMALL, 8, 1), 2 * SILENT_S)) == 1


def test_claims_past_the_limits_allocate_nothing():
    link = Assembler()
    link.add(struct.pack(">4sBIIHHH", b"ESPL", 1, 7, 0, 65535, 65535, 0) + bytes(1344), 0)
    link.add(struct.pack(">4sBIIHHH", b"ESPL", 2, 7, 0, 8, 8, 0) + bytes(192), 0)
    assert not link.waiting and (link.ignored, link.newer_version) == (2, 2)
    for number in range(50):
        feed(link, split_frame(SMALL, 7, number)[:1])
    assert link.lost == 2 * 46
    with pytest.raises(EdgesrError, match="--size"):
        split_frame(np.zeros((1088, 1920, 3), np.uint8), 7, 0)


def test_a_stored_version_1_datagram_still_reads():
    stored = (ROOT / "tests/data/picture-link-v1.bin").read_bytes()
    expected = (np.arange(10 * 20 * 3) % 251).astype(np.uint8).reshape(10, 20, 3)
    assert np.array_equal(feed(Assembler(), [stored])[0], expected)
    assert split_frame(expected, 0x01020304, 21) == [stored]


def test_loopback_through_a_lossy_reordering_relay(monkeypatch):
    monkeypatch.setattr("edgesr.runtime.media.datagrams.LATE_S", 0.25)  # the relay may be held up
    port, rng = free_port(socket.SOCK_DGRAM), random.Random(0)
    with socket.socket(type=socket.SOCK_DGRAM) as relay:
        relay.bind(("127.0.0.1", 0))
        relay.settimeout(DEADLINE_S)
        sink = open_sink(f"udp://127.0.0.1:{relay.getsockname()[1]}", Source())
        with open_source(f"udp://localhost:{port}", live_size=(32, 18)) as source, sink:
            for seed in range(3):
                sent = noise(112, 64, seed)  # 112 blocks in 16 datagrams
                sink.write(Frame(sent, "", 0))
                for datagram in rng.sample([relay.recv(2000) for _ in range(16)], 16 - seed):
                    relay.sendto(datagram, ("127.0.0.1", port))
                assert lost_blocks(source.read().data, sent).sum() == 7 * seed
            assert source.counters()["datagrams_lost"] == 3
            with pytest.raises(EdgesrError, match="Cannot listen"):
                open_source(f"udp://127.0.0.1:{port}")


@pytest.mark.parametrize("spec", ["udp://127.0.0.1", "udp://:5600", "udp://127.0.0.1:99999"])
def test_bad_addresses_show_the_form(spec):
    with pytest.raises(EdgesrError, match="udp://HOST:PORT"):
        open_source(spec)
