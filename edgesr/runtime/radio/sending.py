"""Where `send` puts its frames. The loop's `Frame.data` is an `Encoded` here."""

import logging
import math
import os
import threading
from collections import Counter
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePosixPath
from typing import Any, Callable, Dict, Iterator, List, NamedTuple, Optional

import numpy as np

from ..bundle import Bundle
from ..common.errors import EdgesrError
from ..common.files import Recording, Result, refuse_inputs
from ..common.folders import claim_results
from ..common.sizes import Size, size_of
from ..inference.codec import Codec
from ..inference.ratios import ratios_of
from ..media.frames import Frame, Pacer, Sink, SinkClosed, Source
from ..media.locations import Kind, Location
from ..media.pictures import find_pictures, is_picture
from ..media.sources import PictureSource
from ..media.video import VIDEO_SUFFIXES
from .datatypes import FLOAT, bare_datatype
from .header import Header, model_tag
from .layout import layout_of, papr_db
from .metadata import Contents, Metadata, describe
from .recording import META, SIGMF_SUFFIXES
from .spreading import PEAK
from .writing import RecordingWriter, files_of
from .zeromq import Rate, Transmitter

log = logging.getLogger(__name__)

KINDS = f"a recording (NAME{META} or NAME.cf32), a folder, or tcp://HOST:PORT"


class Encoded(NamedTuple):
    symbols: np.ndarray
    size: Size
    halvings: int = 0


def encoding(codec: Codec, halvings: int) -> Callable[[Frame], Frame]:
    """The loop's work."""

    def work(frame: Frame) -> Frame:
        if frame.picture and frame.picture.alpha is not None:
            log.warning("%s is sent without its alpha: the codec carries colour only.", frame.name)
        symbols = codec.encode(frame.data, codec.ratios[halvings])
        return frame._replace(data=Encoded(symbols, size_of(frame.data), halvings))

    return work


class SampleSink(Sink):
    """Frames each picture's symbols, and keeps count of what went out."""

    def __init__(self, bundle: Bundle) -> None:
        self._bundle = bundle
        self._frames = self._symbols = self._samples = 0
        self._papr_db = -math.inf

    def write(self, frame: Frame) -> None:
        symbols, size, halvings = frame.data
        header = Header(size[0], size[1], model_tag(self._bundle.model_id), halvings=halvings)
        samples = layout_of(header, len(symbols)).build(symbols)
        self._put(samples, frame)
        self._frames += 1
        self._symbols += len(symbols)
        self._samples += len(samples)
        self._papr_db = max(self._papr_db, papr_db(samples))

    def _put(self, samples: np.ndarray, frame: Frame) -> None:
        raise NotImplementedError

    def _metadata(
        self, first: Frame, frames: Optional[int], samples: Optional[int], fps: Optional[float]
    ) -> Metadata:
        name = PurePosixPath(first.name).name if first.picture and frames == 1 else None
        model = self._bundle.name, self._bundle.model_id
        ratio = str(ratios_of(self._bundle)[first.data.halvings])
        return describe(Contents(*model, first.data.size, frames, samples, fps, name, ratio=ratio))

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

    def __init__(
        self, bundle: Bundle, folder: Path, names: List[str], datatype: Optional[str], force: bool
    ) -> None:
        super().__init__(bundle)
        # a.png becomes a.sigmf-meta, unless there is an a.jpg too.
        uses = Counter(claim.lower() for name in names for claim in (name, _stem(name)))
        paths = {
            name: folder / f"{_stem(name) if uses[_stem(name).lower()] <= 1 else name}{META}"
            for name in names
        }
        files = [file for path in paths.values() for file in files_of(path)]
        with ExitStack() as stack:
            claim = stack.enter_context(claim_results(files, force)).__getitem__
            self._writers = {name: RecordingWriter(paths[name], claim, datatype) for name in names}
            self._claimed = stack.pop_all()

    def _put(self, samples: np.ndarray, frame: Frame) -> None:
        self._writers[frame.name].write(samples, PEAK, self._metadata(frame, 1, len(samples), None))

    def close(self) -> None:
        self._claimed.close()


class RecordingSink(SampleSink):
    """Every frame in one recording. Use it in a `with` statement, which tells it of an error."""

    def __init__(
        self, bundle: Bundle, writer: RecordingWriter, fps: Optional[float], stop: threading.Event
    ) -> None:
        super().__init__(bundle)
        self._writer, self._fps, self._stop = writer, fps, stop
        self._first: Optional[Frame] = None
        self._open = ExitStack()

    def _put(self, samples: np.ndarray, frame: Frame) -> None:
        if self._first is None:
            self._first = frame
            self._open.enter_context(self._writing(frame))
        self._writer.append(samples, PEAK)

    @contextmanager
    def _writing(self, first: Frame) -> Iterator[None]:
        with self._writer.open():
            # Without the counts for now, so that what a kill leaves of a live recording opens.
            self._writer.note(self._metadata(first, None, None, self._fps))
            yield
            self._writer.note(self._metadata(first, self._frames, self._samples, self._fps))
            if self._stop.is_set():
                self._writer.mark_unfinished()

    def __exit__(self, *error: Any) -> None:
        self._open.__exit__(*error)


def _stem(name: str) -> str:
    return str(PurePosixPath(name).with_suffix(""))


def open_sample_sink(
    where: Location,
    source: Source,
    bundle: Bundle,
    stop: threading.Event,
    fps: Optional[float] = None,
    push: bool = False,
    force: bool = False,
    datatype: Optional[str] = None,
) -> SampleSink:
    """Open a place for samples. `fps` paces a stream, and is noted in a recording."""
    if where.kind is Kind.ZEROMQ:
        if datatype not in (None, FLOAT):
            raise EdgesrError(f"--datatype {datatype}: a stream is {FLOAT}. Give a file as --out.")
        return StreamSink(bundle, Transmitter(where.text, push, stop), fps)
    path, origin, is_folder = where.path, Path(source.name), where.is_folder
    is_medium = is_picture(path) or path.suffix.lower() in VIDEO_SUFFIXES
    if where.kind is not Kind.PATH or not where.text or (is_medium and not is_folder):
        raise EdgesrError(
            f"--out: {bundle.name} sends I/Q samples, which {where.name} cannot take. Give {KINDS}."
        )
    is_named = not is_folder and (bare_datatype(path) or path.suffix.lower() in SIGMF_SUFFIXES)
    if isinstance(source, PictureSource) and origin.is_dir() and not is_named:
        names = [picture.relative_to(origin).as_posix() for picture in find_pictures(origin)]
        return FolderSink(bundle, path, names, datatype, force)
    if is_folder:
        path /= f"{origin.stem if os.path.isfile(source.name) else 'live'}{META}"
    if os.path.isfile(source.name):
        refuse_inputs([origin], files_of(path))
    kind = Recording if source.live else Result  # what a camera saw cannot be sent again
    writer = RecordingWriter(path, lambda file: kind(file, force), datatype)
    return RecordingSink(bundle, writer, fps or source.fps, stop)
