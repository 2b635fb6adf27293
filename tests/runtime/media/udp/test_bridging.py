import random
from fractions import Fraction

import cv2
import numpy as np
import pytest

from edgesr.runtime.media.coding import Coded, Encoding
from edgesr.runtime.media.colours import BT601, Tags
from edgesr.runtime.media.libav import Decoder, Encoder
from edgesr.runtime.media.udp.bridging import Bridge
from tests.runtime.support import noise

SCENE = cv2.resize(noise(60, 16), (480, 128), interpolation=cv2.INTER_CUBIC)


def coded_pan(step):
    encoder = Encoder(Encoding((160, 128), 25, Tags(Fraction(1), BT601), 300_000))
    frames = (np.ascontiguousarray(SCENE[:, step * n :][:, :160]) for n in range(20))
    return [coded for n, frame in enumerate(frames) for coded in encoder.encode(frame, n / 25)]


def last_frame(stream, bridge):
    decoder = Decoder("h264")
    for coded in stream:
        for stand_in in bridge.before(coded) if bridge else ():
            decoder.decode(stand_in)
        frames = decoder.decode(coded)
    return frames[0].pixels


@pytest.mark.parametrize("lost", [[11], [14], [13, 14, 15]])
def test_a_pan_stays_in_step_after_frames_are_lost(lost):
    stream = coded_pan(2)
    whole, rest = last_frame(stream, None), [c for n, c in enumerate(stream) if n not in lost]
    plain, bridged = (cv2.PSNR(last_frame(rest, b), whole) for b in (None, Bridge()))
    assert bridged > plain + 5


def test_nothing_stands_in_without_a_short_gap():
    stream = coded_pan(2)
    for lost in ([], [8, 9], [10], [12, 13, 14, 15]):
        bridge = Bridge()
        assert not any(bridge.before(c) for n, c in enumerate(stream) if n not in lost)


def test_damaged_headers_raise_nothing():
    rng, bridge, (keyframe, *_) = random.Random(0), Bridge(), coded_pan(0)
    for _ in range(2000):
        unit = bytes([rng.choice([0x41, 0x65, 0x67])]) + rng.randbytes(rng.randrange(12))
        bridge.before(keyframe)
        assert len(bridge.before(Coded(b"\0\0\1" + unit, 0))) <= 3
