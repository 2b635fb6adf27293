"""Version 1 recordings of the shipped codec. tests/test_shipped_models.py has the e616 one."""

import numpy as np

from edgesr.export.locate import locate
from edgesr.runtime.inference.codec import Codec
from edgesr.runtime.media.pictures import read_bgr
from edgesr.runtime.streaming.receive import receive
from tests.runtime.support import ROOT


def test_a_version_1_recording_of_the_weights_041d_decodes(tmp_path):
    stored = ROOT / "tests" / "data" / "cbjscc-nano-041d.sigmf-meta"
    receive(locate, "cbjscc-nano", str(stored), str(tmp_path / "out.png"))
    y, x = np.mgrid[:32, :48]
    with Codec(locate("cbjscc-nano")) as codec:
        sent = codec.encode(np.dstack([x * 5, y * 7, (x + y) * 3]).astype(np.uint8))
        unframed = codec.decode(sent, (48, 32))
    np.testing.assert_allclose(read_bgr(tmp_path / "out.png"), unframed, atol=2)
