"""Putting the runtime into a bundle: edgesr.pyz, and the files that set a Jetson up."""

import zipfile
from collections.abc import Iterator
from pathlib import Path

from edgesr.runtime.common.errors import EdgesrError
from edgesr.runtime.common.files import atomic_path, write_atomically
from edgesr.runtime.launch import FALLBACK, FIRST

PACKAGE = Path(__file__).resolve().parents[1]
ARCHIVE = "edgesr.pyz"
ENTRY_POINT = """\
import os

from edgesr.runtime.launch import main

main(os.path.dirname(os.path.abspath(__file__)))
"""
FALLBACKS = {
    # Backports, which must not hide the standard library or what newer packages need.
    "dataclasses",
    "importlib_metadata",
    "importlib_resources",
    "typing_extensions",
    "zipp",
    # setup.sh installs a newer server, with its security fixes, where Python allows.
    "waitress",
}


def deploy_folder() -> Path:
    """deploy/ of a checkout, or the copy of it that a wheel carries."""
    packaged = PACKAGE / "export" / "deploy"
    return packaged if packaged.is_dir() else PACKAGE.parent / "deploy"


def add_runtime(folder: Path) -> None:
    """Write edgesr.pyz, setup.sh, its requirements and the systemd unit into `folder`."""
    deploy = deploy_folder()
    wheels = sorted((deploy / "wheels").glob("*.whl"))
    if not wheels:
        raise EdgesrError(
            f"{deploy / 'wheels'} lacks the packages that {ARCHIVE} carries. "
            "Run `python deploy/fetch.py wheels` in the checkout, or install edgesr again."
        )
    with atomic_path(folder / ARCHIVE) as scratch:
        scratch.write_bytes(b"#!/usr/bin/env python3\n")
        with zipfile.ZipFile(scratch, "a") as archive:
            for name, content in _members(wheels):
                # A bare ZipInfo has a fixed date, so the same code gives the same archive.
                archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
        scratch.chmod(0o755)
    for path in [deploy / "setup.sh", deploy / "edgesr.service", *deploy.glob("jetpack*.txt")]:
        write_atomically(folder / path.name, path.read_bytes())
    (folder / "setup.sh").chmod(0o755)


def _members(wheels: list[Path]) -> Iterator[tuple[str, bytes]]:
    yield "__main__.py", ENTRY_POINT.encode()
    yield "edgesr/__init__.py", b""
    for path in sorted((PACKAGE / "runtime").rglob("[!.]*")):
        if path.is_file() and "__pycache__" not in path.parts:
            yield path.relative_to(PACKAGE.parent).as_posix(), path.read_bytes()
    for path in wheels:
        place = FALLBACK if path.name.split("-")[0].lower() in FALLBACKS else FIRST
        with zipfile.ZipFile(path) as wheel:
            # Licences come along. MarkupSafe's compiled speed-up does not: a zip cannot load it.
            for name in wheel.namelist():
                if not name.endswith(("/", ".so")):
                    yield f"{place}/{name}", wheel.read(name)
