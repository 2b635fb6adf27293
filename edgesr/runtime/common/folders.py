"""Writing many files as one output, so that those of two runs never mix."""

import logging
import re
import shutil
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Dict, Iterable, Iterator, List

from .errors import EdgesrError
from .files import Output, Result, exclusive, hidden_beside, naming

log = logging.getLogger(__name__)

_NUMBERED = re.compile(r"[0-9]{6,}\.png")


@contextmanager
def claim_results(paths: Iterable[Path], force: bool = False) -> Iterator[Dict[Path, Result]]:
    """A `Result` for each of a job's files, all checked before any is written."""
    paths = list(paths)
    # Jobs with other files may share the folder, so the first file stands for this one.
    with exclusive(paths[0], "job"):
        yield {path: Result(path, force) for path in paths}


class FrameFolder:
    """Takes frames whose names are not known beforehand. Use it in a `with` statement.

    Numbered frames (000001.png) form a set, which replaces an earlier set whole or not at all.
    Without `force`, that set must come from the same `job`, such as the source's full path.
    What is `live` replaces nothing without `force`, and no later job replaces it.
    """

    def __init__(self, folder: Path, force: bool, job: str, live: bool = False) -> None:
        self.whole = True
        """Set this to False if the work was cut short."""
        self._folder, self._force, self._job, self._live = folder, force, job, live
        self._places: Dict[Path, Path] = {}  # where each folder's numbered frames go for now
        self._written: Dict[Path, Output] = {}
        self._stack = ExitStack()

    def __enter__(self) -> "FrameFolder":
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        self.whole = self.whole and kind is None
        self._stack.close()

    def write(self, name: str, content: bytes) -> None:
        """`name` is a path within the folder."""
        path = self._folder / name
        if not _NUMBERED.fullmatch(path.name):
            if path not in self._written:
                self._written[path] = self._output(path, "")
            self._written[path].write(content)
            return
        if path.parent not in self._places:
            self._places[path.parent] = self._stack.enter_context(self._set_in(path.parent))
        path = self._places[path.parent] / path.name
        (Output(path) if self._live else Result(path, job=self._job)).write(content)

    def _output(self, path: Path, job: str) -> Output:
        return Output(path, self._force) if self._live else Result(path, self._force, job)

    @contextmanager
    def _set_in(self, folder: Path) -> Iterator[Path]:
        staged = hidden_beside(folder / "frames", "partial")
        with exclusive(folder / "frames", "set"):
            shutil.rmtree(str(staged), ignore_errors=True)  # left by a kill
            earlier = [self._output(path, self._job) for path in _numbered_in(folder)]
            if self._live or not earlier:
                _remove_all(earlier)
                yield folder
                return
            try:
                yield staged
                if self.whole:
                    _swap(folder, earlier, staged)
                else:
                    log.warning("Stopped early, so the frames in %s are as they were.", folder)
            finally:
                shutil.rmtree(str(staged), ignore_errors=True)


def _numbered_in(folder: Path) -> List[Path]:
    return sorted(path for path in folder.iterdir() if _NUMBERED.fullmatch(path.name))


def _remove_all(outputs: List[Output]) -> None:
    for output in outputs:
        output.check_unchanged()
    for output in outputs:
        with naming(output.path):
            output.path.unlink()


def _swap(folder: Path, earlier: List[Output], staged: Path) -> None:
    present = set(_numbered_in(folder))
    if present - {output.path for output in earlier}:
        raise EdgesrError(f"Something else put frames in {folder} meanwhile. Choose another --out.")
    _remove_all([output for output in earlier if output.path in present])
    for path in _numbered_in(staged):
        path.rename(folder / path.name)
