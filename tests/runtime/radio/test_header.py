import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from edgesr.runtime.common.limits import MAX_SIDE
from edgesr.runtime.radio.header import SYMBOLS, Header, decode_header, encode_header
from tests.runtime.radio.air import gaussian

sides = st.integers(1, MAX_SIDE)
headers = st.builds(
    Header, sides, sides, st.integers(0, 0xFFFF), st.integers(1, 4), st.integers(0, 3)
)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(headers, st.sets(st.integers(0, 2 * SYMBOLS - 1), max_size=9))
def test_any_nine_wrong_bits_are_corrected(header, wrong):
    symbols = encode_header(header)
    symbols.view(np.float32)[list(wrong)] *= -1
    assert decode_header(symbols[None]) == header


def test_the_best_of_several_candidates_is_decoded():
    header, random = Header(320, 180, 0xBEEF), np.random.default_rng(0)
    rows = gaussian(random, 3 * SYMBOLS).reshape(3, -1)
    rows[1] = encode_header(header) + 0.5 * rows[1]
    assert decode_header(rows) == header


def test_noise_is_no_header():
    random = np.random.default_rng(0)
    assert not any(decode_header(gaussian(random, SYMBOLS)[None]) for _ in range(50))
