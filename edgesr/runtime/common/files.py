"""Writing files so that a crash or a full disk never damages what was there."""

import hashlib
import os
from contextlib import contextmanager
from pathlib import Path
from typing import Iterator, List, Tuple

from .errors import EdgesrError


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` once the block ends without an error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.stem}.{os.getpid()}.partial{path.suffix}")
    try:
        yield scratch
        with scratch.open("rb") as written:
            os.fsync(written.fileno())
        scratch.replace(path)
    finally:
        if scratch.exists():
            scratch.unlink()


def write_atomically(path: Path, content: bytes) -> None:
    with atomic_path(path) as scratch:
        scratch.write_bytes(content)


def refuse_overwrite(path: Path, force: bool) -> None:
    if path.exists() and not force:
        raise EdgesrError(f"{path} already exists. Choose another --out, or pass --force.")


def sha256_of(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as stream:
        for chunk in iter(lambda: stream.read(2**20), b""):
            digest.update(chunk)
    return digest.hexdigest()


def refuse_inputs(inputs: List[Path], outputs: List[Path]) -> None:
    """Refuse outputs that are inputs under any name, through links too."""
    identities = {_identity(path) for path in inputs if path.exists()}
    for path in outputs:
        if path.exists() and _identity(path) in identities:
            raise EdgesrError(f"{path} is an input and would be overwritten. Choose another --out.")


def _identity(path: Path) -> Tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino
