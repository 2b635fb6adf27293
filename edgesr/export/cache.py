"""The cache of exported bundles.

A process runs its own copy of each, so the cache may be deleted or trimmed at any moment.
"""

import atexit
import hashlib
import os
import shutil
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from edgesr.runtime.bundle import MANIFEST, Bundle
from edgesr.runtime.common.errors import EdgesrError
from edgesr.runtime.common.files import write_atomically
from edgesr.runtime.inference.foreign import read_bundle

PACKAGE = Path(__file__).parent.parent
MAX_BYTES = 2 * 10**9
"""Past this, the bundles that were used longest ago are deleted."""

_copies: dict[Path, Path] = {}
_lock = threading.RLock()


def cached(key: str, write: Callable[[Path], None]) -> Bundle:
    """The bundle stored under `key`. If there is none, `write` fills an empty folder with it."""
    digest = hashlib.sha256(os.fsencode(key))
    for part in ("networks/**/*", "tasks/*", "export/*", "runtime/bundle/*", "folding"):
        for source in sorted(PACKAGE.glob(f"{part}.py")):
            digest.update(source.read_bytes())  # another edgesr may export another graph
    root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "edgesr"
    entry = root / digest.hexdigest()[:24]
    with _lock:
        if entry not in _copies or not (_copies[entry] / MANIFEST).exists():
            _copies[entry] = _own_copy(entry, write)
        return read_bundle(_copies[entry])


def _own_copy(entry: Path, write: Callable[[Path], None]) -> Path:
    copy = Path(tempfile.mkdtemp(prefix="edgesr-"))
    atexit.register(shutil.rmtree, copy, ignore_errors=True)
    try:
        shutil.copytree(entry, copy, dirs_exist_ok=True)
        read_bundle(copy)
    except (OSError, EdgesrError):  # not there, partly deleted, or no room for a copy
        shutil.rmtree(copy)
        copy.mkdir(0o700)
        with suppress(OSError, EdgesrError):
            return read_bundle(entry).folder
        write(copy)
        _store(copy, entry)
    with suppress(OSError):
        os.utime(entry)
    atexit.register(_keep_engines, copy, entry)
    return copy


def _store(copy: Path, entry: Path) -> None:
    """A cache that cannot take it, or in which another process was quicker, costs only time."""
    with suppress(OSError):
        entry.parent.mkdir(parents=True, exist_ok=True)
        shutil.rmtree(entry, ignore_errors=True)
        with tempfile.TemporaryDirectory(dir=entry.parent) as scratch:
            shutil.copytree(copy, Path(scratch, "bundle")).rename(entry)
        os.utime(entry)
        _trim(entry)


def _keep_engines(copy: Path, entry: Path) -> None:
    """Store what was built in the copy."""
    with suppress(OSError):
        for path in sorted(copy.iterdir()) if entry.exists() else ():
            stored = entry / path.name
            if not stored.exists() or stored.stat().st_mtime_ns < path.stat().st_mtime_ns:
                write_atomically(stored, path.read_bytes())
                _trim(entry)


def _trim(newest: Path) -> None:
    total = 0
    for entry in sorted(newest.parent.iterdir(), key=os.path.getmtime, reverse=True):
        total += sum(path.stat().st_size for path in entry.rglob("*"))
        if total > MAX_BYTES and entry != newest:
            shutil.rmtree(entry, ignore_errors=True)
