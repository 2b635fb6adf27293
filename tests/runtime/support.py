"""What the tests of sources, sinks and the server share."""

import functools
import json
import os
import shutil
import socket
import struct
import subprocess
import sys
import threading
import time
import zlib
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
import pytest

from edgesr.runtime.media import sinks, sources
from edgesr.runtime.media.frames import Sink
from edgesr.runtime.media.locations import parse_sink, parse_source

ROOT = Path(__file__).resolve().parents[2]
DEADLINE_S = 60
ENVIRONMENT = {**os.environ, "PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1"}
SYSTEM_PYTHON = "/usr/bin/python3"
needs_ffmpeg = pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs ffmpeg")


def noise(width, height, seed=0, channels=3, dtype=np.uint8):
    """Never zero, so that zeros stand for loss."""
    top = np.iinfo(dtype).max
    return np.random.default_rng(seed).integers(1, top, (height, width, channels), dtype, True)


def enlarged(pixels, scale=2):
    """What tiny_casr makes of `pixels`."""
    return pixels.repeat(scale, 0).repeat(scale, 1)


def decoded(content):
    return cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED)


def png_claiming(width, height):
    """A few bytes whose header claims that size."""

    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = chunk(b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT" + zlib.compress(b"\0")) + chunk(b"IEND")


def wait_until(condition, what):
    deadline = time.monotonic() + DEADLINE_S
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.02)
    return result


def free_port(kind=socket.SOCK_STREAM):
    with socket.socket(type=kind) as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def write_video(path, frames=12, size=(48, 32), fps=12.5):
    """Frame n is flat, at grey level 20 + 10 * (n % 20)."""
    codec = "MJPG" if path.suffix == ".avi" else "mp4v"
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*codec), fps, size, False)
    for n in range(frames):
        writer.write(np.full((size[1], size[0]), 20 + 10 * (n % 20), np.uint8))
    writer.release()
    return path


def read_video(path):
    """Its frames and its rate."""
    capture = cv2.VideoCapture(str(path))
    frames = []
    while (result := capture.read())[0]:
        frames.append(result[1])
    return frames, capture.get(cv2.CAP_PROP_FPS)


def ffmpeg(*arguments):
    subprocess.run(["ffmpeg", "-v", "error", *map(str, arguments)], check=True)


def probe(path):
    """What ffprobe says of a file: its length, and its streams by type."""
    command = ["ffprobe", "-v", "error", "-show_format", "-show_streams", "-of", "json", path]
    found = json.loads(subprocess.check_output(command))
    streams = {stream["codec_type"]: stream for stream in found["streams"]}
    return {"seconds": float(found["format"].get("duration", "nan")), **streams}


def frame_times(path):
    command = ["ffprobe", "-v", "error", "-select_streams", "v", "-show_entries", "packet=pts_time"]
    lines = subprocess.check_output([*command, "-of", "default=nw=1:nk=1", path])
    return sorted(map(float, lines.split()))


def first_frame(path):
    """BGR as ffmpeg shows it, by the file's tags."""
    options = ["-frames:v", "1", "-sws_flags", "accurate_rnd+full_chroma_int", "-pix_fmt", "bgr24"]
    command = ["ffmpeg", "-v", "error", "-i", path, *options, "-c:v", "bmp", "-f", "image2", "-"]
    return decoded(subprocess.check_output(command))


@contextmanager
def udp_recorder():
    """Yields a port on loopback, and the list of the datagrams that have come to it."""
    datagrams, done = [], threading.Event()

    def listen():
        while True:
            try:
                datagrams.append(listener.recv(2**16))
            except TimeoutError:
                if done.is_set():
                    return

    with socket.socket(type=socket.SOCK_DGRAM) as listener:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**22)
        listener.bind(("127.0.0.1", 0))
        listener.settimeout(0.02)
        thread = threading.Thread(target=listen)
        thread.start()
        try:
            yield listener.getsockname()[1], datagrams
        finally:
            done.set()
            thread.join()


class Collect(Sink):
    def __init__(self):
        self.frames = []

    def write(self, frame):
        self.frames.append(frame)


def command_line(*arguments):
    return [sys.executable, "-m", "edgesr.runtime", *map(str, arguments), "--threads", "1"]


def edgesr(*arguments, **options):
    """Run a device command to its end."""
    options = {"env": ENVIRONMENT, "timeout": DEADLINE_S, **options}
    result = subprocess.run(command_line(*arguments), capture_output=True, text=True, **options)
    assert "Traceback" not in result.stderr, result.stderr
    return result


@contextmanager
def background(arguments, log, **options):
    """A process whose output goes to the file `log`, and which ends with the block."""
    with log.open("w") as stream:
        options = {"env": ENVIRONMENT, "stdout": stream, "stderr": stream, **options}
        process = subprocess.Popen(arguments, **options)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


@functools.cache
def _system_runs(code):
    return os.path.exists(SYSTEM_PYTHON) and not subprocess.call(
        [SYSTEM_PYTHON, "-c", code], stderr=subprocess.DEVNULL
    )


def require_system(code, packages):
    """Skip unless the system's Python, which has GStreamer as JetPack's does, can run `code`."""
    if not _system_runs(code):
        pytest.skip(f"needs {packages}")


def require_gstreamer():
    """Skip unless the system's Python can take JetPack 4's route: GStreamer, and no PyAV."""
    require_system(
        "import cv2, PIL, tqdm, gi; gi.require_version('Gst', '1.0');"
        "from gi.repository import Gst; Gst.init(None);"
        "assert all(map(Gst.ElementFactory.find, ['avdec_h264', 'x264enc', 'rtspclientsink']))",
        "python3-opencv, python3-gi and gstreamer1.0-libav, -rtsp, -plugins-bad and -plugins-ugly",
    )


@pytest.fixture(params=["pyav", "gstreamer"], scope="module")
def python(request):
    """A Python for each of the two video libraries."""
    if request.param == "pyav":
        return sys.executable
    require_gstreamer()
    return SYSTEM_PYTHON


def copying(python, *jobs):
    """A command that copies each (source, --out) pair through the loop, with no model."""
    return [python, Path(__file__).with_name("copy_frames.py"), json.dumps(jobs, default=str)]


def copy(python, *jobs, **options):
    """Each job's report, or its error."""
    options = {"env": ENVIRONMENT, "timeout": DEADLINE_S, **options}
    lines = subprocess.check_output(copying(python, *jobs), **options).splitlines()
    return [json.loads(line) for line in lines]


PASSWORD = "s3cret-word"


@contextmanager
def rtsp_camera(folder, port):
    """Yields the address of a real RTSP server, password included."""
    require_system(
        "import gi; gi.require_version('GstRtspServer', '1.0')",
        "python3-gi, gir1.2-gst-rtsp-server-1.0 and gstreamer1.0-plugins-good",
    )
    script, log = Path(__file__).with_name("rtsp_server.py"), folder / "rtsp.log"
    with background([SYSTEM_PYTHON, script, str(port), PASSWORD], log):
        wait_until(lambda: "ready" in log.read_text(), "the RTSP server")
        yield f"rtsp://admin:{PASSWORD}@127.0.0.1:{port}/camera"


def open_source(text, *options, **named):
    return sources.open_source(parse_source(text), *options, **named)


def open_sink(text, source, *options, **named):
    return sinks.open_sink(parse_sink(text), source, *options, **named)
