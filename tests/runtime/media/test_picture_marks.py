import io

import numpy as np

from edgesr.runtime.media.picture_marks import MAGIC, read_mark
from edgesr.runtime.media.pictures import read_picture
from tests.runtime.support import ROOT

STORED = ROOT / "tests/data/marked-v1.png"


def test_a_mark_of_version_1_is_read():
    expected = np.zeros((16, 20))
    expected[8:, 8:16] = 1
    assert np.array_equal(read_picture(STORED).lost, expected)


def test_a_damaged_mark_is_no_mark():
    content, bgr = STORED.read_bytes(), read_picture(STORED).bgr
    for place in range(content.index(b"edLS") + 4, content.index(MAGIC) + len(MAGIC)):
        damaged = bytearray(content)
        damaged[place] ^= 0xFF
        lost = read_mark(io.BytesIO(damaged), bgr)
        assert lost is None or np.array_equal(lost, read_picture(STORED).lost)
