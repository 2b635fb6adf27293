"""Where `receive` gets its frames. The loop's `Frame.data` is a `Reception` here."""

import logging
import threading
import time
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import Any, Deque, Dict, Iterator, List, Optional, Union

from ..common.errors import EdgesrError
from ..inference.ratios import halvings_for
from ..media.buffer import FrameBuffer
from ..media.frames import BadFrame, Frame, Source, numbered
from .header import Header, model_tag
from .reader import FrameReader
from .recording import (
    COPY_AGAIN,
    META,
    Recording,
    base_of,
    find_recordings,
    read_recording,
)
from .tracking import Reception
from .weights import Decoders
from .zeromq import Listener, Rate

log = logging.getLogger(__name__)

MOST_MISSING = 0.1
"""A recording may end this much of a frame early, as it does if its last packets were lost."""
PAUSE_S = 1.0
"""After this long without samples, an unfinished frame is decoded as it is."""
NO_FRAME = "Check that it carries the output of `send`, and that --sps is its samples a symbol."

_FIGURES = ("snr_db", "erased", "carrier", "clock_ppm")
_RECENT = 1000


class SampleSource(Source):
    """Finds one codec's frames in samples, and keeps figures on the channel."""

    def __init__(self, name: str, decoders: Decoders, sps: int) -> None:
        self.name, self._decoders, self._sps = name, decoders, sps
        self._recent: Deque[List[float]] = deque(maxlen=_RECENT)
        self._ratio: Optional[str] = None
        self._stopped = threading.Event()

    def _reader(self, name: str, expected: Optional[Header] = None) -> FrameReader:
        def count_of(header: Header) -> int:
            ratio = self._decoders.ratio_of(header, name)
            return self._decoders.for_header(header, name).count(header.size, ratio)

        return FrameReader(count_of, self._sps, expected, name)

    def _frame(self, reception: Reception, name: str, shot: int = 0) -> Frame:
        self._recent.append([getattr(reception, figure) for figure in _FIGURES])
        self._ratio = str(self._decoders.ratio_of(reception.header, self.name))
        return Frame(reception, name, time.monotonic(), shot=shot)

    def summary(self) -> Dict[str, Any]:
        """Each figure's mean over the latest frames, and the ratio of the last."""
        columns = zip(*list(self._recent))
        means = [round(sum(column) / len(column), 6) + 0.0 for column in columns]
        return dict(zip(_FIGURES, means or [None] * len(_FIGURES)), ratio=self._ratio)

    def stop(self) -> None:
        self._stopped.set()


class RecordingSource(SampleSource):
    """The frames of one recording, or of each recording in a folder."""

    def __init__(self, path: Path, decoders: Decoders, sps: int) -> None:
        super().__init__(str(path), decoders, sps)
        self._folder = path if path.is_dir() else None
        if self._folder:
            self._paths = find_recordings(path)
            if not self._paths:
                raise EdgesrError(f"{path} holds no {META} files. Give the --out of `send`.")
            with suppress(EdgesrError):  # reading says what is wrong, in its turn
                self._look_at(self._paths[0])
            self.count = self.count if len(self._paths) == 1 else len(self._paths)
        else:
            self._paths = [path]
            self._look_at(path)
        self._items = self._everything()

    def _look_at(self, path: Path) -> None:
        recording = read_recording(path)
        self._first_header(recording)
        if recording.contents:
            self.count, self.fps = recording.contents.frames, recording.contents.fps

    def _first_header(self, recording: Recording) -> Optional[Header]:
        """As the metadata tells it. Another model's recording is refused."""
        made = recording.contents
        if made is None:
            return None
        sender = self._decoders.for_id(made.model_id, str(recording.data), made.model).bundle
        halvings = halvings_for(sender, made.ratio, f"The metadata of {recording.data}")
        return Header(*made.size, model_tag(sender.model_id), made.version, halvings)

    def read(self) -> Optional[Frame]:
        item = next(self._items, None)
        if isinstance(item, EdgesrError):
            raise BadFrame(str(item)) if self._folder or self._recent else item
        return item

    def _everything(self) -> Iterator[Union[Frame, EdgesrError]]:
        for shot, path in enumerate(self._paths):
            try:
                recording = read_recording(path)
                for number, reception in enumerate(self._receptions(recording), 1):
                    yield self._frame(reception, self._name_of(path, recording, number), shot)
            except EdgesrError as error:
                yield error
            except OSError as error:
                yield EdgesrError(f"Cannot read {path}: {error.strerror}. Check the path.")

    def _receptions(self, recording: Recording) -> Iterator[Reception]:
        reader = self._reader(str(recording.data), self._first_header(recording))
        for chunk in recording.chunks():
            if self._stopped.is_set():
                return
            yield from reader.feed(chunk)
        whole = reader.frames
        for reception in reader.flush():
            if reader.missing <= MOST_MISSING:
                whole += 1
                yield reception
        made = recording.contents
        frames, samples = (made.frames or 0, made.samples or 0) if made else (0, 0)
        is_cut = reader.missing > MOST_MISSING
        if whole < frames:
            is_cut = is_cut or recording.samples < samples * self._sps * (1 - MOST_MISSING)
            is_cut = is_cut or (whole > 0 and recording.samples < samples)
        if is_cut and whole < max(frames, 1):
            raise EdgesrError(f"{recording.data} is cut short in frame {whole + 1}. {COPY_AGAIN}")
        if not whole:
            cause = "Its signal is too weak, or too much is lost. " if made else ""
            raise EdgesrError(f"No frame was found in {recording.data}. {cause}{NO_FRAME}")
        if whole < frames:
            lost = frames - whole
            log.warning("%s: the channel lost %d of %d frames.", recording.data, lost, frames)

    def _name_of(self, path: Path, recording: Recording, number: int) -> str:
        """A picture's name follows its recording's, so that a renamed copy stays apart."""
        base = base_of(path)
        base = base.relative_to(self._folder) if self._folder else Path(base.name)
        sent = recording.contents and recording.contents.name
        if sent and number == 1:
            return base.as_posix() + ("" if base.name == sent else Path(sent).suffix)
        return (base / numbered(number)).as_posix() if self._folder else numbered(number)


class StreamSource(SampleSource):
    """A live stream. It holds the sender back to keep every frame, or else keeps the newest."""

    live = True

    def __init__(
        self,
        listener: Listener,
        decoders: Decoders,
        sps: int,
        keep_all: bool,
        timeout_s: Optional[float],
    ) -> None:
        super().__init__(listener.name, decoders, sps)
        self._listener, self._timeout_s = listener, timeout_s
        self.buffer = FrameBuffer(keep_all)
        self._rate = Rate()
        self._thread = threading.Thread(target=self._listen, daemon=True)
        self._thread.start()

    def read(self) -> Optional[Frame]:
        frame = self.buffer.get()
        if frame:
            self._rate.tick()
        return frame

    def stop(self) -> None:
        super().stop()
        self.buffer.close()

    def summary(self) -> Dict[str, Any]:
        return {**super().summary(), **self._rate.summary()}

    def close(self) -> None:
        self.stop()
        self._thread.join()
        self._listener.close()

    def _listen(self) -> None:
        try:
            for number, reception in enumerate(self._receptions(), 1):
                self.buffer.put(self._frame(reception, numbered(number)))
        except Exception as error:
            self.buffer.close(error)
        self.buffer.close()

    def _receptions(self) -> Iterator[Reception]:
        reader, flushed = self._reader(self.name), True
        last_samples = last_frame = time.monotonic()
        while not self._stopped.is_set():
            samples, now = self._listener.receive(), time.monotonic()
            expired = self._timeout_s is not None and now - last_frame > self._timeout_s
            before = reader.frames
            if samples is not None:
                yield from reader.feed(samples)
                last_samples, flushed = time.monotonic(), False
            if not flushed and (expired or (samples is None and now - last_samples > PAUSE_S)):
                flushed = True
                yield from reader.flush()
            if reader.frames > before:
                last_frame = time.monotonic()
            elif expired and reader.frames:
                return
            elif expired:
                raise EdgesrError(
                    f"No frame came from {self.name} in {self._timeout_s:g} s. {NO_FRAME}"
                )
