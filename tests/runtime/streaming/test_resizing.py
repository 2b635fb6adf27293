from fractions import Fraction

import numpy as np
import pytest

from edgesr.runtime.media.colours import Tags
from edgesr.runtime.media.frames import Frame
from edgesr.runtime.streaming.resizing import resizing


@pytest.mark.parametrize(
    "size, pixel_shape, out, lit",
    [
        ((128, 72), 1, (192, 108), (192, 108)),
        ((854, 480), 1, (192, 108), (192, 108)),
        ((64, 48), 1, (192, 108), (144, 108)),
        ((90, 72), Fraction(64, 45), (192, 108), (192, 108)),
        ((128, 72), 1, (33, 99), (33, 19)),
    ],
)
def test_the_size_is_exact_and_the_shape_is_kept(size, pixel_shape, out, lit):
    white = np.full((size[1], size[0], 4), 255, np.uint8)
    frame = Frame(white[..., :3], "", 0, result=white * np.uint16(257), tags=Tags(pixel_shape))
    frame = resizing(lambda frame: frame, out)(frame)
    assert frame.data.shape == (out[1], out[0], 3) and frame.tags.pixel_shape == 1
    assert (frame.data.any((0, 2)).sum(), frame.data.any((1, 2)).sum()) == lit
    assert np.array_equal(frame.result[..., 3] == 65535, frame.data[..., 0] == 255)
