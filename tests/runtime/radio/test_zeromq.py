import threading

import numpy as np
import pytest
import zmq

from edgesr.runtime.common.errors import EdgesrError
from edgesr.runtime.inference.codec import Codec
from edgesr.runtime.radio.receiving import StreamSource
from edgesr.runtime.radio.weights import Decoders
from edgesr.runtime.radio.zeromq import Listener, Transmitter
from tests.runtime.radio.air import MODEL_ID, count_of, transmit
from tests.runtime.radio.blind import blind_codec
from tests.runtime.support import DEADLINE_S, free_port, wait_until


@pytest.fixture
def address():
    return f"tcp://127.0.0.1:{free_port()}"


@pytest.fixture
def peer(address):
    """A plain PUSH socket, as GNU Radio's sink is."""
    with zmq.Context() as context, context.socket(zmq.PUSH) as socket:
        socket.linger, socket.sndtimeo = 0, DEADLINE_S * 1000
        socket.bind(address)
        yield socket


@pytest.fixture
def codec(tmp_path):
    codec = Codec(blind_codec(tmp_path, model_id=MODEL_ID))
    codec.count = lambda size, ratio: count_of(size)
    return Decoders(codec)


def test_a_plain_subscriber_that_comes_late_gets_every_sample_and_nothing_else(address):
    samples = np.arange(300_000).astype(np.complex64)
    transmitter = Transmitter(address, False, threading.Event())
    thread = threading.Thread(target=lambda: (transmitter.send(samples), transmitter.close()))
    thread.start()
    with zmq.Context() as context, context.socket(zmq.SUB) as socket:
        socket.rcvtimeo, socket.rcvhwm = DEADLINE_S * 1000, 1
        socket.subscribe(b"")
        socket.connect(address)
        content = b""
        while len(content) < samples.nbytes:
            content += socket.recv()
    thread.join()
    assert content == samples.tobytes()


def test_a_taken_port_and_a_bad_address_are_named(address, peer):
    with pytest.raises(EdgesrError, match=f"Cannot use {address}.*free port"):
        Transmitter(address, False, threading.Event())
    with pytest.raises(EdgesrError, match=r"Cannot use tcp://127\.0\.0\.1:"):
        Listener("tcp://127.0.0.1", False)


def test_tagged_messages_get_the_fix(address, peer, codec):
    with StreamSource(Listener(address, True), codec, 1, True, DEADLINE_S) as source:
        peer.send(bytes(19 + 80))
        with pytest.raises(EdgesrError, match="Pass Tags"):
            source.read()


def test_a_frame_that_lost_samples_is_decoded_when_the_stream_pauses(address, peer, codec):
    _, samples = transmit(np.random.default_rng(0))
    with StreamSource(Listener(address, True), codec, 1, True, DEADLINE_S) as source:
        peer.send(np.delete(samples, np.r_[10000:13000]))
        assert source.read().data.erased == pytest.approx(0.1, abs=0.01)


def test_a_viewer_that_falls_behind_gets_the_newest_frame(address, peer, codec):
    with StreamSource(Listener(address, True), codec, 1, False, DEADLINE_S) as source:
        for width in 10, 20, 30:
            peer.send(transmit(np.random.default_rng(0), (width, 50))[1])
        wait_until(lambda: source.dropped == 2, "two dropped frames")
        assert source.read().data.header.size == (30, 50)
