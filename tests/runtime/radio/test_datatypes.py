import json

import numpy as np
import pytest

from edgesr.runtime.common.files import Output
from edgesr.runtime.radio.datatypes import Datatype
from edgesr.runtime.radio.recording import read_recording
from edgesr.runtime.radio.spreading import PEAK
from edgesr.runtime.radio.writing import RecordingWriter
from tests.runtime.radio.air import read_all, snr_of, transmit


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("ci16_le", b"\xff\x7f\x01\x80"),
        ("ci16_be", b"\x7f\xff\x80\x01"),
        ("ci8", b"\x7f\x81"),
        ("cu8", b"\xff\x00"),
        ("cf64_le", np.complex128(1 - 1j).tobytes()),
    ],
)
def test_full_scale_is_one(name, content):
    datatype = Datatype(name, "")
    assert datatype.decode(content).tolist() == [1 - 1j]
    assert datatype.encode(np.array([1 - 1j]), 1) == content


@pytest.mark.parametrize(("name", "bits"), [("ci16_le", 16), ("ci8", 8), ("cu8", 8)])
def test_the_sigmf_package_reads_integers_that_fill_their_range_unclipped(tmp_path, name, bits):
    sigmf = pytest.importorskip("sigmf")
    _, samples = transmit(np.random.default_rng(0))
    RecordingWriter(tmp_path / "air", Output, name).write(samples, PEAK, None)
    theirs = sigmf.sigmffile.fromfile(str(tmp_path / "air.sigmf-meta"))
    theirs.validate()
    parts = samples.view(np.float32) / PEAK
    assert 0.95 < np.abs(parts).max() < 1
    np.testing.assert_allclose(theirs.read_samples().view(np.float32), parts, atol=4 * 2.0**-bits)


def test_a_weak_capture_that_often_rounds_to_zero_loses_only_its_gap(tmp_path):
    symbols, samples = transmit(np.random.default_rng(0))
    samples[5000:5600] = 0
    np.rint(samples.view(np.float32) * 1.5).astype(np.int8).tofile(tmp_path / "weak.dat")
    fields = {"core:datatype": "ci8", "core:dataset": "weak.dat"}
    (tmp_path / "weak.sigmf-meta").write_text(json.dumps({"global": fields}))
    (frame,) = read_all(read_recording(tmp_path / "weak").read())
    assert frame.erased == pytest.approx(0.02, abs=0.002)
    assert snr_of(frame, symbols) > 10  # rounding alone allows 11.3
