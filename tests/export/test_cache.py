import errno
import os
import shutil

import pytest

from edgesr.export import cache
from edgesr.runtime.inference.restorer import Restorer
from tests.runtime.bundles import tiny_casr
from tests.runtime.support import noise


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "edgesr"


def exports(key):
    """Whether a new process would have to export it."""
    cache._copies.clear()
    calls = []
    cache.cached(key, lambda folder: calls.append(tiny_casr(folder)))
    return bool(calls)


def test_deleting_the_cache_mid_run_does_no_harm(root):
    assert exports("a")

    def write(folder):
        shutil.rmtree(root)
        tiny_casr(folder)

    bundle = cache.cached("b", write)
    shutil.rmtree(root)
    with Restorer(bundle, "cpu", 1) as restorer:
        assert restorer.restore(noise(8, 8)).shape == (16, 16, 3)


@pytest.mark.parametrize("name", ["manifest.json", "model.onnx"])
def test_a_partly_deleted_entry_is_made_again(root, name):
    assert exports("a")
    next(root.glob(f"*/{name}")).unlink()
    assert exports("a") and not exports("a")


def test_the_least_recently_used_goes_first(root, monkeypatch):
    assert exports("a") and exports("b")
    monkeypatch.setattr(cache, "MAX_BYTES", sum(p.stat().st_size for p in root.glob("*/*")))
    for entry in root.iterdir():
        os.utime(entry, (1, 1))
    assert not exports("a") and exports("c")
    assert len(list(root.iterdir())) == 2 and not exports("a") and exports("b")


def test_an_engine_built_in_a_copy_is_kept(root):
    copy = cache.cached("a", tiny_casr).folder
    (copy / "model.engine").write_text("built")
    cache._keep_engines(copy, next(root.iterdir()))
    cache._copies.clear()
    assert (cache.cached("a", tiny_casr).folder / "model.engine").read_text() == "built"


def test_without_room_for_a_copy_the_cache_itself_is_used(root, monkeypatch):
    assert exports("a")

    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(shutil, "copytree", full)
    assert not exports("a")
