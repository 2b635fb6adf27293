import threading

import numpy as np
import pytest

from edgesr.runtime.common.errors import EdgesrError
from edgesr.runtime.media.frames import Frame, Source
from edgesr.runtime.media.locations import parse_sink
from edgesr.runtime.radio.recording import read_recording
from edgesr.runtime.radio.sending import Encoded, open_sample_sink
from tests.runtime.radio.air import count_of, gaussian
from tests.runtime.radio.blind import blind_codec

SIZE = 64, 48


@pytest.fixture
def send(tmp_path):
    bundle, source = blind_codec(tmp_path / "model"), Source()
    source.name = "clip"
    symbols = gaussian(np.random.default_rng(0), count_of(SIZE))

    def send(out, frames=1, stopped=False, **options):
        stop = threading.Event()
        with open_sample_sink(parse_sink(str(out)), source, bundle, stop, **options) as sink:
            for _ in range(frames):
                sink.write(Frame(Encoded(symbols, SIZE), "frame.png", 0.0))
            if stopped:
                stop.set()

    return send


def test_a_stopped_rerun_keeps_the_whole_recording(send, tmp_path):
    air = tmp_path / "air.sigmf-meta"
    send(air, 2, stopped=True)
    assert read_recording(air).contents.frames == 2
    send(air, 5)
    send(air, 1, stopped=True)
    kept = read_recording(air)
    assert (kept.contents.frames, kept.contents.samples) == (5, kept.samples)


@pytest.mark.parametrize(
    ("name", "datatype", "size"),
    [("a.sigmf-meta", "ci16_le", 4), ("a.ci8", None, 2), ("a.cu8", "cu8", 2)],
)
def test_integers_come_back_as_the_floats_at_half_scale(send, tmp_path, name, datatype, size):
    send(tmp_path / name, datatype=datatype)
    send(tmp_path / "floats.cf32")
    integers, floats = (read_recording(tmp_path / each) for each in (name, "floats.cf32"))
    assert integers.data.stat().st_size == size * floats.samples
    np.testing.assert_allclose(2 * integers.read(), floats.read(), atol=0.012)


@pytest.mark.parametrize(
    ("out", "datatype", "message"),
    [
        ("a.cf32", "ci8", r"End --out in \.ci8"),
        ("a.sigmf-meta", "int8", "Expected cf32_le"),
        ("ipc://air", "ci8", "a stream is cf32_le"),
    ],
)
def test_a_type_that_could_not_be_read_back_is_refused(
    send, tmp_path, monkeypatch, out, datatype, message
):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(EdgesrError, match=message):
        send(out, datatype=datatype)
