"""Turning an --out argument into a place for frames."""

import os
import sys
from pathlib import Path
from typing import Callable

import cv2

from ..common.errors import EdgesrError
from ..common.files import refuse_inputs, refuse_overwrite
from ..common.sizes import Size, fitted, size_of
from .capture import require_gstreamer
from .frames import BadFrame, Frame, Pacer, Sink, SinkClosed, Source
from .locations import Kind, Location
from .picture_link import LinkSink
from .pictures import is_picture, write_picture
from .sources import SLIDESHOW_FPS, PictureSource
from .video import CODECS, VideoSink, WriterSink

KINDS = f"a folder, a picture, a video ({', '.join(CODECS)}), window, or gst:PIPELINE"


class PictureSink(Sink):
    """One file a frame, at the path that `place` gives for the frame's name."""

    def __init__(self, place: Callable[[str], Path]) -> None:
        self._place = place

    def write(self, frame: Frame) -> None:
        path, pixels = self._place(frame.name), frame.data if frame.result is None else frame.result
        try:
            write_picture(path, pixels, frame.picture.profile if frame.picture else None)
        except EdgesrError as error:
            raise BadFrame(str(error)) from error
        except OSError as error:
            raise EdgesrError(f"Cannot write {path}: {error.strerror}. Change --out.") from error


def inside(folder: Path) -> Callable[[str], Path]:
    """Places names in `folder`. A name may have come over a link, so it must not lead out."""

    def place(name: str) -> Path:
        if Path(name).is_absolute() or ".." in Path(name).parts:
            raise BadFrame(f"The name {name!r} leads out of {folder}. Rename it at the sender.")
        return folder / name

    return place


class PipelineSink(WriterSink):
    """Pushes BGR frames into a GStreamer pipeline."""

    def __init__(self, where: Location, source: Source) -> None:
        super().__init__(where.name, source)
        require_gstreamer()
        self._pipeline = where.text
        if not self._pipeline.startswith("appsrc"):
            self._pipeline = f"appsrc ! videoconvert ! {self._pipeline}"

    def open_writer(self, fps: float, size: Size) -> cv2.VideoWriter:
        writer = cv2.VideoWriter(self._pipeline, cv2.CAP_GSTREAMER, 0, fps, size)
        if not writer.isOpened():
            raise EdgesrError(
                f"--out: cannot start {self._name}. Try it with gst-launch-1.0 after videotestsrc."
            )
        return writer


class WindowSink(Sink):
    """Shows frames, a file's at its own rate. Q, Escape or closing the window ends the loop."""

    TITLE = "edgesr"

    def __init__(self, source: Source) -> None:
        # Qt aborts the whole process when it finds no display.
        screen = os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
        if sys.platform == "linux" and not screen:
            raise EdgesrError("--out window: there is no display. Set DISPLAY, or use `serve`.")
        try:
            cv2.namedWindow(self.TITLE, cv2.WINDOW_NORMAL)
        except cv2.error as error:
            raise EdgesrError(
                "--out window: this OpenCV cannot open windows. Use `serve`, or install "
                "opencv-python in place of opencv-python-headless."
            ) from error
        self.lingers = source.fps is None and not source.live
        self._pacer = Pacer(source.fps or SLIDESHOW_FPS)
        self._source = source
        self._shown = False

    def write(self, frame: Frame) -> None:
        if not self._shown:
            cv2.resizeWindow(self.TITLE, *fitted(size_of(frame.data), (1920, 1080)))
            self._shown = True
        if not self._source.live:
            self._pacer.wait()
        cv2.imshow(self.TITLE, frame.data)
        self.idle()

    def idle(self) -> None:
        key = cv2.waitKey(1) & 0xFF
        if key in b"qQ\x1b" or cv2.getWindowProperty(self.TITLE, cv2.WND_PROP_AUTOSIZE) < 0:
            raise SinkClosed

    def close(self) -> None:
        cv2.destroyAllWindows()


def open_sink(where: Location, source: Source) -> Sink:
    """Open a place for the frames of `source`. The result is a context manager."""
    if where.kind is Kind.WINDOW:
        return WindowSink(source)
    if where.kind is Kind.UDP:
        return LinkSink(where, source)
    if where.kind is Kind.PIPELINE:
        return PipelineSink(where, source)
    if where.kind is not Kind.PATH or not where.text:
        raise EdgesrError(f"--out: cannot write to {where.name}. Give {KINDS}.")
    path, is_folder = where.path, where.is_folder
    if path.suffix.lower() in CODECS and not is_folder:
        if os.path.isfile(source.name):
            refuse_inputs([Path(source.name)], [path])
        return VideoSink(path, source)
    if is_folder:
        path.mkdir(parents=True, exist_ok=True)
    if isinstance(source, PictureSource):
        return PictureSink(source.pair_with(path).__getitem__)
    if is_folder or not (path.suffix or path.exists()):
        return PictureSink(inside(path))
    if is_picture(path) and source.count == 1:
        return PictureSink(lambda name: path)
    if is_picture(path):
        raise EdgesrError(f"--out: {path} holds one picture only. Give a video or a folder.")
    raise EdgesrError(f"--out: cannot write to {path}. Give {KINDS}.")


def keep_recording(where: Location, force: bool) -> None:
    """A file can be restored again, but what a camera saw cannot."""
    if where.is_folder:
        for earlier in where.path.glob("[0-9]" * 6 + ".png"):
            refuse_overwrite(earlier, force)
    elif where.kind is Kind.PATH and os.path.isfile(where.text):
        refuse_overwrite(where.path, force)
