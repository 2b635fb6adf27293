"""Writing a file so that nothing is lost: not to a crash, a full disk, a rerun or a second writer.

Make an `Output`, a `Result` or a `Recording` before the work begins, and write through it after.
"""

import fcntl
import hashlib
import itertools
import logging
import os
import zlib
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Iterator, List, Optional, Tuple

from .errors import EdgesrError
from .stamps import cannot_hold_stamp, is_stamped, stamp

log = logging.getLogger(__name__)


class Output:
    """A file that replaces another only with `force`, such as a model or a report.

    Even then it replaces only what was there when this object was made, or what it wrote itself.
    """

    def __init__(self, path: Path, force: bool = False) -> None:
        self.path, self._force = path, force
        self.whole = True
        """Set this to False within `open` if the work was cut short. A part replaces nothing."""
        with naming(path):
            self._seen = state_of(path)
            if self._seen and not path.is_file():
                raise EdgesrError(f"{path} exists and is not a file. Choose another --out.")
            if self._seen and not force:
                self._check_existing()

    def write(self, content: bytes) -> None:
        with self.open() as scratch:
            scratch.write_bytes(content)

    @contextmanager
    def open(self) -> Iterator[Path]:
        """Yield a path to write to, which takes its place once the block ends without an error."""
        with exclusive(self.path), naming(self.path):
            scratch = hidden_beside(self.path, f"partial{self.path.suffix}")
            try:
                scratch.write_bytes(b"")
                yield scratch
                self._finish(scratch)
                self._place(scratch)
            finally:
                _remove(scratch)

    def check_unchanged(self) -> None:
        if state_of(self.path) not in (None, self._seen):
            raise EdgesrError(f"{taken(self.path)} Choose another --out.")

    def _check_existing(self) -> None:
        raise already_exists(self.path)

    def _finish(self, scratch: Path) -> None:
        _flush(scratch)

    def _place(self, scratch: Path) -> None:
        if not self.whole and state_of(self.path):
            log.warning("Stopped early, so %s is left as it was.", self.path)
        elif state_of(self.path) in (None, self._seen):
            scratch.replace(self.path)
            self._seen = state_of(self.path)
        else:
            self._give_way(scratch)

    def _give_way(self, scratch: Path) -> None:
        aside = _reserve(self.path, "")
        scratch.replace(aside)
        raise EdgesrError(f"{taken(self.path)} This run's output is in {aside}.")


class Result(Output):
    """A file that its job can make again, such as a restored picture or video.

    It also replaces an earlier result with the same `job`, unless that was edited since.
    """

    def __init__(self, path: Path, force: bool = False, job: str = "") -> None:
        self._job, self._unknown = job, False
        super().__init__(path, force)

    def _check_existing(self) -> None:
        if not is_stamped(self.path, self._job):
            self._unknown = cannot_hold_stamp(self.path)  # then only the same bytes may replace it
            if not self._unknown:
                raise self._not_ours()

    def _not_ours(self) -> EdgesrError:
        return EdgesrError(
            f"{self.path} already exists, and is not an unchanged result of this job. "
            "Choose another --out, or pass --force."
        )

    def _finish(self, scratch: Path) -> None:
        if self._unknown and self.whole and sha256_of(scratch) != sha256_of(self.path):
            raise self._not_ours()
        stamp(scratch, self._job)
        _flush(scratch)

    def _give_way(self, scratch: Path) -> None:
        self.check_unchanged()


class Recording(Output):
    """What a live source gave, which cannot be made again, so every byte that was written is kept.

    It grows as NAME.partial.EXT, where a kill leaves it. Write a format that plays unfinished.
    """

    @contextmanager
    def open(self) -> Iterator[Path]:
        with exclusive(self.path), naming(self.path):
            scratch = _reserve(self.path, ".partial")
            try:
                yield scratch
            except BaseException as error:
                if scratch.stat().st_size == 0:
                    raise
                kept = scratch if state_of(self.path) else self.path
                scratch.replace(kept)
                if not isinstance(error, (OSError, EdgesrError)):
                    raise
                cause = _unwritable(self.path, error) if isinstance(error, OSError) else error
                raise EdgesrError(f"{cause} What was recorded so far is in {kept}.") from error
            else:
                if scratch.stat().st_size:
                    _flush(scratch)
                    self._place(scratch)
            finally:
                if scratch.exists() and scratch.stat().st_size == 0:
                    scratch.unlink()

    def _place(self, scratch: Path) -> None:
        self.whole = True  # being stopped is how a recording ends
        super()._place(scratch)


@contextmanager
def exclusive(path: Path, purpose: str = "lock") -> Iterator[None]:
    """Be the only process that writes `path`, or fail at once. Makes the folder around it."""
    lock = hidden_beside(path, purpose)
    with naming(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        stream = lock.open("ab")
    with stream:
        try:
            fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # The last holder may have removed this file between our opening and locking it.
            if not os.path.samestat(os.fstat(stream.fileno()), lock.stat()):
                raise BlockingIOError
        except (BlockingIOError, FileNotFoundError):
            raise EdgesrError(
                f"Another edgesr process is writing {path}. Wait for it, or choose another --out."
            ) from None
        try:
            yield
        finally:
            _remove(lock)


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Report the system's errors by the path that the user gave, not by a scratch file's."""
    try:
        yield
    except OSError as error:
        raise _unwritable(path, error) from error


def _unwritable(path: Path, error: OSError) -> EdgesrError:
    return EdgesrError(
        f"Cannot write {path}: {error.strerror or error}. Change --out, or free some space."
    )


def already_exists(path: Path) -> EdgesrError:
    return EdgesrError(f"{path} already exists. Choose another --out, or pass --force.")


def taken(path: Path) -> str:
    return f"Something else wrote {path} meanwhile, and it is kept."


def hidden_beside(path: Path, ending: str) -> Path:
    """A short name, since that of `path` may be as long as names can be."""
    return path.parent / f".edgesr-{zlib.crc32(os.fsencode(path.name)):08x}.{ending}"


def state_of(path: Path) -> Optional[Tuple[int, int]]:
    """What changes when a file is written. None if there is no file."""
    try:
        status = path.lstat()
    except FileNotFoundError:
        return None
    return status.st_size, status.st_mtime_ns


def _reserve(path: Path, label: str) -> Path:
    """Make an empty file beside `path`, numbered if the name is in use."""
    numbers = itertools.chain([""] if label else [], (f".{n}" for n in itertools.count(2)))
    while True:
        free = path.with_name(f"{path.stem}{label}{next(numbers)}{path.suffix}")
        with suppress(FileExistsError):
            free.touch(exist_ok=False)
            return free


def _flush(path: Path) -> None:
    with path.open("rb") as written:
        os.fsync(written.fileno())


def _remove(path: Path) -> None:
    with suppress(FileNotFoundError):
        path.unlink()


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` once the block ends without an error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = hidden_beside(path, f"{os.getpid()}.partial{path.suffix}")
    try:
        yield scratch
        _flush(scratch)
        scratch.replace(path)
    finally:
        _remove(scratch)


def write_atomically(path: Path, content: bytes) -> None:
    """For edgesr's own files, such as caches and checkpoints, where the last writer may win."""
    with atomic_path(path) as scratch:
        scratch.write_bytes(content)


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
