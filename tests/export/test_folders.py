import pytest

from edgesr.export.folders import staged_bundle
from edgesr.runtime.common.errors import EdgesrError


def put(folder, text):
    folder.mkdir(exist_ok=True)
    (folder / "manifest.json").write_text(text)


@pytest.mark.parametrize("force", [False, True])
def test_a_bundle_that_arrives_meanwhile_is_kept(tmp_path, force):
    out = tmp_path / "b"
    with pytest.raises(EdgesrError, match="meanwhile"), staged_bundle(out, force) as folder:
        put(folder, "ours")
        put(out, "theirs")
    assert (out / "manifest.json").read_text() == "theirs" and list(tmp_path.iterdir()) == [out]


def test_of_two_exports_the_first_wins_whole(tmp_path):
    out = tmp_path / "b"
    with staged_bundle(out, True) as folder:
        put(folder, "first")
        with pytest.raises(EdgesrError, match="Another edgesr"), staged_bundle(out, True) as other:
            put(other, "second")
    assert (out / "manifest.json").read_text() == "first" and list(tmp_path.iterdir()) == [out]
