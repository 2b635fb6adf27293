"""Turning an --out argument into a place for frames."""

import os
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Callable, Optional

import cv2

from ..common.errors import EdgesrError
from ..common.files import Output, Result, refuse_inputs
from ..common.folders import FrameFolder, claim_results
from ..common.sizes import fitted, size_of
from .capture import require_gstreamer, silence_opencv
from .coding import CONTAINERS
from .frames import DEFAULT_FPS, BadFrame, Frame, Pacer, Sink, SinkClosed, Source
from .locations import Kind, Location
from .picture_link import LinkSink
from .pictures import encode_picture, is_picture
from .sources import SLIDESHOW_FPS, PictureSource
from .video_sinks import OneSize, PipeSink, RtspSink, VideoSink

KINDS = (
    f"a folder, a picture, a video ({', '.join(CONTAINERS)}), - for a pipe, window, "
    "a udp:// or rtsp:// address, or gst:PIPELINE"
)


def _encoded(frame: Frame, path: Path) -> bytes:
    pixels = frame.data if frame.result is None else frame.result
    try:
        return encode_picture(pixels, str(path), frame.picture.profile if frame.picture else None)
    except EdgesrError as error:
        raise BadFrame(str(error)) from error


class PictureSink(Sink):
    """One file a frame, through the output that `place` gives for the frame's name."""

    def __init__(self, place: Callable[[str], Output], claim: Optional[ExitStack] = None) -> None:
        self._place, self._claim = place, claim or ExitStack()

    def write(self, frame: Frame) -> None:
        output = self._place(frame.name)
        output.write(_encoded(frame, output.path))

    def close(self) -> None:
        self._claim.close()


class FolderSink(Sink):
    """Frames whose names are not known beforehand."""

    def __init__(self, folder: Path, source: Source, force: bool) -> None:
        if source.live:  # refuse now, and not once the first frame has come
            for earlier in sorted(folder.glob("[0-9]" * 6 + ".png"))[:1]:
                Output(earlier, force)
        job = os.path.realpath(source.name) if os.path.exists(source.name) else source.name
        self._path, self._folder = folder, FrameFolder(folder, force, job, source.live)

    def write(self, frame: Frame) -> None:
        name = Path(frame.name)
        if name.is_absolute() or ".." in name.parts:  # it may have come over a link
            raise BadFrame(
                f"The name {frame.name!r} leads out of {self._path}. Rename it at the sender."
            )
        self._folder.write(frame.name, _encoded(frame, self._path / name))

    def __exit__(self, *error: Any) -> None:
        self._folder.whole = self.whole
        self._folder.__exit__(*error)


class PipelineSink(Sink):
    """Pushes BGR frames into a GStreamer pipeline."""

    def __init__(self, where: Location, source: Source) -> None:
        require_gstreamer()
        self._name, self._source, self._one_size = where.name, source, OneSize(where.name)
        self._writer: Optional[cv2.VideoWriter] = None
        self._pipeline = where.text
        if not self._pipeline.startswith("appsrc"):
            self._pipeline = f"appsrc ! videoconvert ! {self._pipeline}"

    def write(self, frame: Frame) -> None:
        pixels, fps = self._one_size(frame.data), self._source.fps or DEFAULT_FPS
        if self._writer is None:
            silence_opencv()
            size = size_of(pixels)
            self._writer = cv2.VideoWriter(self._pipeline, cv2.CAP_GSTREAMER, 0, fps, size)
        if not self._writer.isOpened():
            raise EdgesrError(
                f"--out: cannot start {self._name}. Try it with gst-launch-1.0 after videotestsrc."
            )
        self._writer.write(pixels)

    def close(self) -> None:
        if self._writer is not None:
            self._writer.release()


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


def open_sink(
    where: Location, source: Source, force: bool = False, bitrate: Optional[int] = None
) -> Sink:
    """Open a place for the frames of `source`. Use the result in a `with` statement."""
    if where.kind is Kind.UDP:
        return LinkSink(where, source, bitrate)
    if where.kind is Kind.PIPE:
        return PipeSink(source, bitrate)
    if where.kind is Kind.URL and where.text.startswith(("rtsp://", "rtsps://")):
        return RtspSink(where, source, bitrate)
    is_path = where.kind is Kind.PATH and bool(where.text)
    if is_path and where.path.suffix.lower() in CONTAINERS and not where.is_folder:
        if os.path.isfile(source.name):
            refuse_inputs([Path(source.name)], [where.path])
        return VideoSink(where.path, source, force, bitrate)
    if bitrate:
        raise EdgesrError(f"--bitrate is for video, which {where.name} is not. Leave it out.")
    if where.kind is Kind.WINDOW:
        return WindowSink(source)
    if where.kind is Kind.PIPELINE:
        return PipelineSink(where, source)
    if not is_path:
        raise EdgesrError(f"--out: cannot write to {where.name}. Give {KINDS}.")
    return _open_pictures(where.path, where.is_folder, source, force)


def _open_pictures(path: Path, is_folder: bool, source: Source, force: bool) -> Sink:
    if is_folder:
        path.mkdir(parents=True, exist_ok=True)
    if isinstance(source, PictureSource):
        paths, claim = source.pair_with(path), ExitStack()
        results = claim.enter_context(claim_results(paths.values(), force))
        return PictureSink(lambda name: results[paths[name]], claim)
    if is_folder or not (path.suffix or path.exists()):
        return FolderSink(path, source, force)
    if is_picture(path) and source.count == 1:
        output = (Output if source.live else Result)(path, force)
        return PictureSink(lambda name: output)
    if is_picture(path):
        raise EdgesrError(f"--out: {path} holds one picture only. Give a video or a folder.")
    raise EdgesrError(f"--out: cannot write to {path}. Give {KINDS}.")
