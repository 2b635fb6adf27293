"""The cache of exported bundles."""

import hashlib
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

from edgesr.runtime.bundle import Bundle
from edgesr.runtime.inference.foreign import read_bundle

PACKAGE = Path(__file__).parent.parent


def cached(key: str, write: Callable[[Path], None]) -> Bundle:
    """The bundle stored under `key`. If there is none, `write` fills an empty folder with it."""
    digest = hashlib.sha256(os.fsencode(key))
    for part in ("networks", "tasks", "export", "runtime/bundle"):
        for source in sorted((PACKAGE / part).rglob("*.py")):
            digest.update(source.read_bytes())  # another edgesr may export another graph
    root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "edgesr"
    folder = root / digest.hexdigest()[:24]
    if not folder.exists():
        root.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=root) as scratch:
            staged = Path(scratch) / "bundle"
            staged.mkdir()
            write(staged)
            try:
                staged.rename(folder)
            except OSError:
                if not folder.exists():  # else another process was quicker
                    raise
    return read_bundle(folder)
