import json
import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

from edgesr.runtime.backends import open_backend
from edgesr.runtime.common.errors import EdgesrError
from edgesr.runtime.inference.codec import Codec
from edgesr.runtime.inference.foreign import read_bundle
from tests.runtime.bundles import edit_manifest, flat, noise_picture, tiny_casr, tiny_codec


def test_the_stored_version_1_bundle_runs():
    bundle = read_bundle(Path(__file__).parents[2] / "data" / "bundle-v1")
    assert (bundle.family, bundle.size, bundle.scale, bundle.params) == ("casr", (4, 3), 2, 36)
    picture = noise_picture((4, 3))
    np.testing.assert_array_equal(
        open_backend(bundle, backend="cpu").infer(picture)[::2, ::2], picture
    )


def test_the_stored_version_2_bundle_runs_in_int8_with_its_state(gpu, tmp_path):
    stored = Path(__file__).parents[2] / "data" / "bundle-v2"
    bundle = read_bundle(shutil.copytree(stored, tmp_path / "bundle"))
    assert list(bundle.graph("model").files) == ["FP32", "FP16", "INT8", "INT8-CPU"]
    gpu("10.3.0").capability = 8, 7
    for kind in ("cpu", "tensorrt"):
        with open_backend(bundle, backend=kind) as backend:
            state = {}
            levels = [backend.infer(flat(40, (4, 3)), state=state)[0, 0, 0] for _ in range(3)]
            assert backend.precision == "INT8" and levels == [40, 80, 120]


def test_the_stored_version_3_bundle_spends_its_symbols_on_the_detail():
    picture = flat(128, (36, 36))
    picture[12:24, :12] = noise_picture((12, 12))
    with Codec(read_bundle(Path(__file__).parents[2] / "data" / "bundle-v3"), "cpu") as codec:
        # Its channels are pixels, and equal shares would send two thirds: a correlation of 0.82.
        decoded = codec.decode(codec.encode(picture, codec.ratios[1]), (36, 36))
    assert np.corrcoef(decoded.ravel(), picture.ravel())[0, 1] > 0.99


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"version": 99}, "Upgrade edgesr"),
        ({"format": "other"}, "format"),
        ({"family": "other"}, "family"),
        ({"size": [30000, 30000]}, "past the limit"),
        ({"size": [6, 8]}, "does not fit"),
        ({"scale": 1000}, "scale"),
        ({"graphs": {}}, "lacks 'model'"),
    ],
)
def test_a_bad_manifest_is_named(tmp_path, fields, message):
    tiny_casr(tmp_path, (8, 6))
    edit_manifest(tmp_path, lambda manifest: manifest.update(fields))
    with pytest.raises(EdgesrError, match=f"manifest.json.*{message}"):
        read_bundle(tmp_path)


def test_a_codec_is_ordered_only_if_it_says_so_and_an_eighth_of_it_is_whole_symbols(tmp_path):
    assert not tiny_codec(tmp_path).ordered
    edit_manifest(tmp_path, lambda manifest: manifest.update(ordered=True))
    with pytest.raises(EdgesrError, match="no multiple of 16"):
        read_bundle(tmp_path)


def test_files_must_be_present_and_inside_the_bundle(tmp_path):
    tiny_casr(tmp_path / "other")
    folder = tiny_casr(tmp_path / "bundle").folder
    (folder / "model.onnx").unlink()
    with pytest.raises(EdgesrError, match=r"model\.onnx is missing"):
        read_bundle(folder)
    edit_manifest(folder, lambda m: m["graphs"]["model"].update(onnx="../other/model.onnx"))
    with pytest.raises(EdgesrError, match="a file in the bundle"):
        read_bundle(folder)


def test_other_paths_say_what_is_wanted(tmp_path):
    with pytest.raises(EdgesrError, match="does not exist"):
        read_bundle(tmp_path / "nothing")
    with pytest.raises(EdgesrError, match="not a bundle"):
        read_bundle(tmp_path)
    for content in (b"", b'{"format": "edg', b"\xff\xfe\x00", b"[]"):
        (tmp_path / "manifest.json").write_bytes(content)
        with pytest.raises(EdgesrError, match="damaged"):
            read_bundle(tmp_path)


def test_any_wrong_value_gives_a_message_or_a_bundle_that_runs(tmp_path):
    def places(fields):
        for key, value in fields.items():
            yield fields, key
            yield from places(value) if isinstance(value, dict) else ()

    tiny_codec(tmp_path, (4, 4))
    manifest = json.loads((tmp_path / "manifest.json").read_text())
    ran = 0
    for fields, key in list(places(manifest)):
        right = fields[key]
        for fields[key] in (None, -1, 1.5, "", "x", [], [1.0, 3.0, 4.0, 4.0], {}):
            (tmp_path / "manifest.json").write_text(json.dumps(manifest))
            with suppress(EdgesrError):
                encoder = open_backend(read_bundle(tmp_path), "encoder", "cpu", 1)
                ran += encoder.infer(noise_picture((4, 4))).shape == (1, 12, 2, 2)
        fields[key] = right
    assert 0 < ran < 100
