import json
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from edgesr.runtime.common.errors import EdgesrError
from edgesr.runtime.inference.codec import Codec
from edgesr.runtime.radio.receiving import RecordingSource
from edgesr.runtime.radio.recording import Contents, describe, read_recording, write_recording
from edgesr.runtime.radio.weights import Decoders
from tests.runtime.radio.blind import blind_codec

CONTENTS = Contents("some-codec", "0123456789abcdef", (3, 2), 1, 5, 12.5, "a b.png")
SAMPLES = np.array([1, 2j, -3, 0.5, 1 - 1j], np.complex64)
STORED = Path(__file__).parents[2] / "data" / "recording-v1.sigmf-meta"


@pytest.fixture
def meta(tmp_path):
    write_recording(tmp_path / "take.1", SAMPLES, describe(CONTENTS))
    return tmp_path / "take.1.sigmf-meta"


def edit(meta, **fields):
    document = describe(CONTENTS)
    document["global"].update({key.replace("_", ":", 1): v for key, v in fields.items()})
    meta.write_text(json.dumps(document))


def test_the_sigmf_package_validates_and_reads_it(meta):
    sigmf = pytest.importorskip("sigmf")
    assert "sha512" not in meta.read_text()
    theirs = sigmf.sigmffile.fromfile(str(meta))
    theirs.validate()
    np.testing.assert_array_equal(theirs.read_samples(), SAMPLES)


@pytest.mark.parametrize("suffix", ["", ".sigmf", ".sigmf-meta", ".sigmf-data"])
def test_it_opens_by_any_of_its_names(meta, suffix):
    recording = read_recording(meta.with_name(f"take.1{suffix}"))
    assert (recording.contents, recording.samples) == (CONTENTS, 5)
    np.testing.assert_array_equal(np.concatenate(list(recording.chunks(2))), SAMPLES)


def test_another_programs_checksum_is_not_carried_over(meta):
    edit(meta, core_sha512="0" * 128)
    write_recording(meta, SAMPLES * 2, read_recording(meta).metadata)
    assert "sha512" not in meta.read_text()
    np.testing.assert_array_equal(read_recording(meta).read(), SAMPLES * 2)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"edgesr_version": 2, "edgesr_width": None}, "version 2.*Upgrade"),
        ({"edgesr_width": 30000, "edgesr_height": 30000}, "past the limit"),
        ({"edgesr_width": -1}, "edgesr:width"),
        ({"edgesr_name": "run.sh"}, "edgesr:name"),
        ({"core_datatype": "ci16_le"}, "cf32_le"),
        ({"core_description": "x" * 5_000_000}, "past the limit"),
    ],
)
def test_bad_metadata_is_named(meta, fields, message):
    edit(meta, **fields)
    with pytest.raises(EdgesrError, match=rf"take\.1\.sigmf-meta.*{message}"):
        read_recording(meta)


def test_cut_and_missing_files_are_named(meta):
    data = meta.with_suffix(".sigmf-data")
    for content in b"", bytes(12):
        data.write_bytes(content)
        with pytest.raises(EdgesrError, match="sigmf-data is cut short"):
            read_recording(meta)
    data.unlink()
    with pytest.raises(EdgesrError, match="sigmf-data does not exist"):
        read_recording(meta)
    meta.write_text(meta.read_text()[:100])
    with pytest.raises(EdgesrError, match="sigmf-meta is cut short"):
        read_recording(meta)


scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8)
keys = st.sampled_from([key.replace(":", "_") for key in describe(CONTENTS)["global"]])


@settings(derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.dictionaries(keys, scalars | st.lists(scalars, max_size=2), max_size=2))
def test_any_metadata_is_read_or_refused(meta, fields):
    edit(meta, **fields)
    with suppress(EdgesrError):
        contents = read_recording(meta).contents
        assert min(*contents.size, contents.frames) >= 1


def test_the_stored_version_1_recording_still_decodes(tmp_path):
    expected = (np.arange(8 * 12 * 3).reshape(8, 12, 3) * 7 % 256).astype(np.uint8)
    with Codec(blind_codec(tmp_path, model_id="0123456789abcdef"), threads=1) as codec:
        frame = RecordingSource(STORED, Decoders(codec), 1).read()
        np.testing.assert_array_equal(codec.decode(frame.data.symbols, frame.data.size), expected)
    assert frame.name == "recording-v1.png"
