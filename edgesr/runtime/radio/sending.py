"""Where `send` puts its frames. The loop's `Frame.data` is an `Encoded` here."""

import logging
import math
import os
import threading
from collections import Counter
from contextlib import ExitStack
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO, Callable, Dict, List, NamedTuple, Optional

import numpy as np

from ..bundle import Bundle
from ..common.errors import EdgesrError
from ..common.files import refuse_inputs, refuse_overwrite
from ..common.sizes import Size, size_of
from ..inference.codec import Codec
from ..media.frames import Frame, Pacer, Sink, SinkClosed, Source
from ..media.locations import Kind, Location
from ..media.pictures import find_pictures, is_picture
from ..media.sources import PictureSource
from ..media.video import VIDEO_SUFFIXES
from .header import Header, model_tag
from .layout import layout_of, papr_db
from .recording import (
    META,
    SIGMF_SUFFIXES,
    Contents,
    describe,
    is_bare,
    pair_of,
    write_metadata,
    write_recording,
    writing_samples,
)
from .zeromq import Rate, Transmitter

log = logging.getLogger(__name__)

KINDS = f"a recording (NAME{META} or NAME.cf32), a folder, or tcp://HOST:PORT"


class Encoded(NamedTuple):
    symbols: np.ndarray
    size: Size


def encoding(codec: Codec) -> Callable[[Frame], Frame]:
    """The loop's work."""

    def work(frame: Frame) -> Frame:
        if frame.picture and frame.picture.alpha is not None:
            log.warning("%s is sent without its alpha: the codec carries colour only.", frame.name)
        return frame._replace(data=Encoded(codec.encode(frame.data), size_of(frame.data)))

    return work


class SampleSink(Sink):
    """Frames each picture's symbols, and keeps count of what went out."""

    def __init__(self, bundle: Bundle) -> None:
        self._bundle = bundle
        self._frames = self._symbols = self._samples = 0
        self._papr_db = -math.inf

    def write(self, frame: Frame) -> None:
        symbols, size = frame.data
        header = Header(size[0], size[1], model_tag(self._bundle.model_id))
        samples = layout_of(header, len(symbols)).build(symbols)
        self._put(samples, frame)
        self._frames += 1
        self._symbols += len(symbols)
        self._samples += len(samples)
        self._papr_db = max(self._papr_db, papr_db(samples))

    def _put(self, samples: np.ndarray, frame: Frame) -> None:
        raise NotImplementedError

    def _contents(self, frame: Frame, frames: int, samples: int) -> Contents:
        name = PurePosixPath(frame.name).name if frame.picture and frames == 1 else None
        bundle = self._bundle
        return Contents(bundle.name, bundle.model_id, frame.data.size, frames, samples, name=name)

    def summary(self) -> Dict[str, Any]:
        """`overhead` is framing's share of the samples; `papr_db` is that of the worst frame."""
        return {
            "symbols": self._symbols,
            "samples": self._samples,
            "overhead": round(1 - self._symbols / self._samples, 5) if self._frames else None,
            "papr_db": round(self._papr_db, 2) if self._frames else None,
        }


class StreamSink(SampleSink):
    def __init__(self, bundle: Bundle, transmitter: Transmitter, fps: Optional[float]) -> None:
        super().__init__(bundle)
        self._transmitter, self._pacer = transmitter, Pacer(fps) if fps else None
        self._rate = Rate()

    def _put(self, samples: np.ndarray, frame: Frame) -> None:
        if self._pacer:
            self._pacer.wait()
        if not self._transmitter.send(samples):
            raise SinkClosed
        self._rate.tick()

    def summary(self) -> Dict[str, Any]:
        return {**super().summary(), **self._rate.summary()}

    def close(self) -> None:
        self._transmitter.close()


class FolderSink(SampleSink):
    """One recording a picture."""

    def __init__(self, bundle: Bundle, folder: Path, names: List[str]) -> None:
        super().__init__(bundle)
        self._folder = folder
        self._claims = Counter(claim.lower() for name in names for claim in (name, _stem(name)))

    def _put(self, samples: np.ndarray, frame: Frame) -> None:
        # a.png becomes a.sigmf-meta, unless there is an a.jpg too.
        stem = _stem(frame.name)
        path = self._folder / f"{stem if self._claims[stem.lower()] <= 1 else frame.name}{META}"
        try:
            write_recording(path, samples, describe(self._contents(frame, 1, len(samples))))
        except OSError as error:
            raise _unwritable(path, error) from error


class RecordingSink(SampleSink):
    """Every frame in one recording, which appears when the sink is closed."""

    def __init__(self, bundle: Bundle, path: Path, fps: Optional[float]) -> None:
        super().__init__(bundle)
        self._path, self._fps, self._commit = path, fps, ExitStack()
        self._stream: Optional[BinaryIO] = None
        self._first: Optional[Frame] = None

    def _put(self, samples: np.ndarray, frame: Frame) -> None:
        try:
            with self._commit:  # an error discards the partial file
                self._stream = self._stream or self._commit.enter_context(
                    writing_samples(self._path)
                )
                self._stream.write(samples.data)
                kept = self._commit.pop_all()
        except OSError as error:
            self._first = None
            raise _unwritable(self._path, error) from error
        self._commit, self._first = kept, self._first or frame

    def close(self) -> None:
        self._commit.close()
        if self._first:
            contents = self._contents(self._first, self._frames, self._samples)
            write_metadata(self._path, describe(contents._replace(fps=self._fps)))


def _stem(name: str) -> str:
    return str(PurePosixPath(name).with_suffix(""))


def _unwritable(path: Path, error: OSError) -> EdgesrError:
    return EdgesrError(f"Cannot write {path}: {error.strerror}. Change --out, or free some space.")


def open_sample_sink(
    where: Location,
    source: Source,
    bundle: Bundle,
    stop: threading.Event,
    fps: Optional[float] = None,
    push: bool = False,
    force: bool = False,
) -> SampleSink:
    """Open a place for samples. `fps` paces a stream, and is noted in a recording."""
    if where.kind is Kind.ZEROMQ:
        return StreamSink(bundle, Transmitter(where.text, push, stop), fps)
    path, origin, is_folder = where.path, Path(source.name), where.is_folder
    is_medium = is_picture(path) or path.suffix.lower() in VIDEO_SUFFIXES
    if where.kind is not Kind.PATH or not where.text or (is_medium and not is_folder):
        raise EdgesrError(
            f"--out: {bundle.name} sends I/Q samples, which {where.name} cannot take. Give {KINDS}."
        )
    is_named = not is_folder and (is_bare(path) or path.suffix.lower() in SIGMF_SUFFIXES)
    if isinstance(source, PictureSource) and origin.is_dir() and not is_named:
        names = [picture.relative_to(origin).as_posix() for picture in find_pictures(origin)]
        return FolderSink(bundle, path, names)
    if is_folder:
        path /= f"{origin.stem if os.path.isfile(source.name) else 'live'}{META}"
    files = [path] if is_bare(path) else list(pair_of(path))
    if os.path.isfile(source.name):
        refuse_inputs([origin], files)
    for file in files if source.live else ():  # what a camera saw cannot be sent again
        refuse_overwrite(file, force)
    return RecordingSink(bundle, path, fps or source.fps)
