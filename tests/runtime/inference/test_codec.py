import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgesr.runtime.common.errors import EdgesrError
from edgesr.runtime.inference import codec as module
from edgesr.runtime.inference.codec import Codec
from tests.runtime.bundles import tiny_casr
from tests.runtime.radio.blind import LEVEL, blind_codec, psnr
from tests.runtime.support import noise


@pytest.fixture(scope="module")
def codecs(tmp_path_factory):
    sizes = [None, (64, 48), (37, 21)]
    opened = [Codec(blind_codec(tmp_path_factory.mktemp("codec"), n), threads=1) for n in sizes]
    yield opened
    for codec in opened:
        codec.close()


def uneven(width, height):
    """Contrast grows to the right and down, so that each tile has another power."""
    ramp = np.outer(np.linspace(0.2, 1, height), np.linspace(0.2, 1, width))[..., None]
    return np.rint(128 + (noise(width, height) - 128.0) * ramp).astype(np.uint8)


def test_symbols_pair_channels_as_i_and_q_at_unit_power(codecs):
    bgr = noise(2, 2)
    real = np.r_[bgr[..., ::-1].transpose(2, 0, 1).ravel() / 255 - 0.5, [LEVEL] * 4]
    expected = real[0::2] + 1j * real[1::2]
    expected /= np.sqrt(np.mean(np.abs(expected) ** 2))
    np.testing.assert_allclose(codecs[0].encode(bgr), expected, atol=1e-5)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.integers(1, 150), st.integers(1, 150), st.integers(0, 2), st.integers(0, 2))
def test_any_sender_and_receiver_agree_at_any_size(codecs, width, height, sender, receiver):
    bgr = uneven(width, height)
    symbols = codecs[sender].encode(bgr)
    assert symbols.dtype == np.complex64
    assert len(symbols) == 8 * ((width + 1) // 2) * ((height + 1) // 2)
    assert np.mean(np.abs(symbols) ** 2) == pytest.approx(1, abs=1e-3)
    assert psnr(codecs[receiver].decode(symbols, (width, height)), bgr) > 55


def test_tiles_give_the_symbols_of_the_whole_picture(codecs, monkeypatch):
    bgr = uneven(300, 200)
    whole = codecs[0].encode(bgr)
    monkeypatch.setattr(module, "WHOLE_CELLS", 1000)
    for codec in codecs:
        np.testing.assert_allclose(codec.encode(bgr), whole, atol=1e-3)


def test_wrong_input_is_named(codecs, tmp_path):
    with pytest.raises(EdgesrError, match="picture model"):
        Codec(tiny_casr(tmp_path))
    with pytest.raises(EdgesrError, match="uint8"):
        codecs[0].encode(np.zeros((4, 4, 3), np.float32))
    with pytest.raises(EdgesrError, match="needs 32 symbols for 4x4"):
        codecs[0].decode(np.zeros(31, np.complex64), (4, 4))
    with pytest.raises(EdgesrError, match="smaller --size"):
        codecs[0].encode(np.broadcast_to(np.uint8(0), (6000, 6000, 3)))
