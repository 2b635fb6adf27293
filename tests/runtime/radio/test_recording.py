import json
import tarfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from edgesr.runtime.common.errors import EdgesrError
from edgesr.runtime.common.files import Output
from edgesr.runtime.inference.codec import Codec
from edgesr.runtime.radio.metadata import Contents, describe
from edgesr.runtime.radio.receiving import RecordingSource
from edgesr.runtime.radio.recording import find_recordings, read_recording
from edgesr.runtime.radio.weights import Decoders
from edgesr.runtime.radio.writing import RecordingWriter
from tests.runtime.radio.blind import blind_codec

CONTENTS = Contents("some-codec", "0123456789abcdef", (3, 2), 1, 5, 12.5, "a b.png")
SAMPLES = np.array([1, 2j, -3, 0.5, 1 - 1j], np.complex64)
STORED = Path(__file__).parents[2] / "data"


def write_recording(path, samples, metadata):
    RecordingWriter(path, lambda file: Output(file, force=True)).write(samples, 3, metadata)


@pytest.fixture
def meta(tmp_path):
    write_recording(tmp_path / "take.1", SAMPLES, describe(CONTENTS))
    return tmp_path / "take.1.sigmf-meta"


def edit(meta, **fields):
    document = json.loads(meta.read_text())
    document["global"] = {**describe(CONTENTS)["global"], "core:datatype": "cf32_le"}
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
        ({"edgesr_version": 3, "edgesr_width": None}, "version 3.*Upgrade"),
        ({"edgesr_width": 30000, "edgesr_height": 30000}, "past the limit"),
        ({"edgesr_width": -1}, "edgesr:width"),
        ({"edgesr_name": "run.sh"}, "edgesr:name"),
        ({"core_datatype": "ri16_le"}, "not a type of complex samples"),
        ({"core_num_channels": 2}, "several channels"),
        ({"core_dataset": "../other.dat"}, "core:dataset"),
        ({"core_trailing_bytes": -1}, "core:trailing_bytes"),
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
names = [*describe(CONTENTS)["global"], "core:datatype", "core:dataset", "core:trailing_bytes"]
keys = st.sampled_from([name.replace(":", "_") for name in names])


@settings(derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.dictionaries(keys, scalars | st.lists(scalars, max_size=2), max_size=2))
def test_any_metadata_is_read_or_refused(meta, fields):
    edit(meta, **fields)
    with suppress(EdgesrError):
        contents = read_recording(meta).contents
        assert min(*contents.size, contents.frames) >= 1


@pytest.mark.parametrize("version", [1, 2])
def test_the_stored_recording_of_each_version_still_decodes(tmp_path, version):
    expected = (np.arange(8 * 12 * 3).reshape(8, 12, 3) * 7 % 256).astype(np.uint8)
    with Codec(blind_codec(tmp_path, model_id="0123456789abcdef"), threads=1) as codec:
        stored = STORED / f"recording-v{version}.sigmf-meta"
        frame = RecordingSource(stored, Decoders(codec), 1).read()
        header, symbols = frame.data.header, frame.data.symbols
        np.testing.assert_array_equal(codec.decode(symbols, header.size), expected)
    assert (frame.name, header.version) == (f"recording-v{version}.png", version)


def test_a_dataset_is_read_from_between_its_headers_and_trailing_bytes(meta):
    raw = SAMPLES.tobytes()
    meta.with_name("capture.dat").write_bytes(b"H" * 44 + raw[:16] + b"hhh" + raw[16:] + b"end")
    meta.with_suffix(".sigmf-data").unlink()
    edit(meta, core_dataset="capture.dat", core_trailing_bytes=3)
    captures = [
        {"core:sample_start": n, "core:header_bytes": size} for n, size in [(0, 44), (2, 3)]
    ]
    meta.write_text(json.dumps({**json.loads(meta.read_text()), "captures": captures}))
    recording = read_recording(meta)
    np.testing.assert_array_equal(recording.read(), SAMPLES)
    write_recording(meta.with_name("copy"), SAMPLES, recording.metadata)
    np.testing.assert_array_equal(read_recording(meta.with_name("copy")).read(), SAMPLES)


def test_an_archive_of_the_sigmf_package_is_read_in_place(meta, tmp_path):
    sigmf = pytest.importorskip("sigmf")
    (tmp_path / "packed").mkdir()
    sigmf.sigmffile.fromfile(str(meta)).archive(str(tmp_path / "packed" / "take.sigmf"))
    (archive,) = find_recordings(tmp_path / "packed")
    assert read_recording(archive).contents == CONTENTS
    np.testing.assert_array_equal(read_recording(archive).read(), SAMPLES)


@pytest.mark.parametrize(
    ("mode", "names", "kept", "message"),
    [
        ("w", "ab", None, "2 recordings"),
        ("w:gz", "a", None, "compressed"),
        ("w", "a", 3000, "cut short"),
    ],
)
def test_an_archive_that_cannot_be_read_says_why(meta, tmp_path, mode, names, kept, message):
    write_recording(meta, np.tile(SAMPLES, 1000), describe(CONTENTS))
    archive = tmp_path / "packed.sigmf"
    with tarfile.open(archive, mode, format=tarfile.GNU_FORMAT) as tar:
        for name in names:
            for suffix in ".sigmf-meta", ".sigmf-data":
                tar.add(meta.with_suffix(suffix), f"{name}/{name}{suffix}")
    archive.write_bytes(archive.read_bytes()[:kept])
    with pytest.raises(EdgesrError, match=message):
        read_recording(archive)
