import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgesr.runtime.common.errors import EdgesrError
from edgesr.runtime.common.limits import parse_size


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.integers(1, 7680), st.integers(1, 4320))
def test_any_real_size_is_read_width_first(width, height):
    assert parse_size(f"{width}x{height}") == parse_size(f" {width}X{height}") == (width, height)


@pytest.mark.parametrize(
    "text", ["", "320", "320x", "0x5", "-1x5", "1.5x2", "1x2x3", "9000x9000", "40000x1"]
)
def test_anything_else_names_the_option(text):
    with pytest.raises(EdgesrError, match=r"^--size"):
        parse_size(text)
