"""Writing a recording: its samples and, unless it is a bare file, its metadata."""

import json
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Callable, Iterator, List, Optional

import numpy as np

from ..common.errors import EdgesrError
from ..common.files import Output
from .datatypes import BARE_SUFFIXES, FLOAT, Datatype, bare_datatype
from .metadata import Metadata, describe, for_new_samples
from .recording import META, pair_of


def files_of(path: Path) -> List[Path]:
    """The files that writing a recording to `path` makes, that of the samples last."""
    return [path] if bare_datatype(path) else list(pair_of(path))


def choose_datatype(path: Path, name: Optional[str]) -> Datatype:
    """The type that was asked for, if any. Only its name tells what a bare file holds."""
    implied = bare_datatype(path)
    datatype = Datatype(name or implied or FLOAT, "--datatype")
    if implied not in (None, datatype.name):
        endings = [suffix for suffix, holds in BARE_SUFFIXES.items() if holds == name][:1]
        raise EdgesrError(
            f"--datatype {name}: a file that ends in {path.suffix} is read as {implied}. "
            f"End --out in {' or '.join([*endings, META])}."
        )
    return datatype


class RecordingWriter:
    """`claim` gives the Output for each file, which decides what it may replace."""

    def __init__(
        self, path: Path, claim: Callable[[Path], Output], datatype: Optional[str] = None
    ) -> None:
        self._datatype = choose_datatype(path, datatype)
        self._outputs = [claim(file) for file in files_of(path)]
        self._scratches: List[Path] = []

    def write(self, samples: np.ndarray, peak: float, metadata: Optional[Metadata]) -> None:
        """A whole recording at once. `peak` becomes the full scale of an integer type."""
        with self.open():
            self.append(samples, peak)
            self.note(metadata)

    @contextmanager
    def open(self) -> Iterator[None]:
        """Both files are complete before either takes its place."""
        try:
            with ExitStack() as stack:
                self._scratches = [stack.enter_context(each.open()) for each in self._outputs]
                yield
        except EdgesrError as error:  # each file of a live recording would say where it is kept
            raise error.__cause__ if isinstance(error.__cause__, EdgesrError) else error from None

    def append(self, samples: np.ndarray, peak: float) -> None:
        """All of these samples or none, so that a full disk leaves whole frames."""
        with self._scratches[-1].open("ab", buffering=0) as stream:
            length, left = stream.tell(), memoryview(self._datatype.encode(samples, peak))
            try:
                while left:
                    left = left[stream.write(left) :]
            except OSError:
                stream.truncate(length)
                raise

    def note(self, metadata: Optional[Metadata]) -> None:
        document = for_new_samples(metadata or describe(None), self._datatype.name)
        for scratch in self._scratches[:-1]:
            scratch.write_text(json.dumps(document, indent=2) + "\n")

    def mark_unfinished(self) -> None:
        for output in self._outputs:
            output.whole = False
