import json

import numpy as np
import pytest

from edgesr.evaluation.degrade_recordings import degrade_recordings
from edgesr.runtime.common.errors import EdgesrError
from edgesr.runtime.radio.recording import read_recording

PARTS = np.random.default_rng(0).integers(0, 256, 40_000).astype(np.uint8)
SAMPLES = (PARTS / 127.5 - 1).view(complex)


@pytest.fixture
def capture(tmp_path):
    (tmp_path / "capture.cu8").write_bytes(b"head" + PARTS.tobytes())
    fields = {"core:datatype": "cu8", "core:dataset": "capture.cu8", "core:sample_rate": 1e6}
    captures = [{"core:sample_start": 0, "core:header_bytes": 4}]
    (tmp_path / "sdr.sigmf-meta").write_text(json.dumps({"global": fields, "captures": captures}))
    return tmp_path / "sdr.sigmf-meta"


@pytest.mark.parametrize("name", ["noisy.sigmf-meta", "noisy.ci8"])
def test_an_integer_capture_gets_its_noise_without_clipping(capture, name):
    degrade_recordings(capture, capture.with_name(name), 3)
    noisy = read_recording(capture.with_name(name))
    heard = noisy.read() / (np.vdot(SAMPLES, noisy.read()) / np.vdot(SAMPLES, SAMPLES))
    assert 10 * np.log10(SAMPLES.var() / (heard - SAMPLES).var()) == pytest.approx(3, abs=0.15)
    assert noisy.metadata is None or noisy.metadata["global"]["core:sample_rate"] == 1e6


def test_the_dataset_of_the_input_is_never_replaced(capture):
    with pytest.raises(EdgesrError, match="is an input"):
        degrade_recordings(capture, capture.with_name("capture.cu8"), 3, force=True)
