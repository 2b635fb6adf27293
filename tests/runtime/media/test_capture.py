import os
import shutil
import subprocess
from unittest.mock import Mock

import cv2
import pytest

from edgesr.runtime.common.errors import EdgesrError
from edgesr.runtime.media import sources
from edgesr.runtime.media.frames import Source
from edgesr.runtime.media.locations import parse_source
from tests.runtime import support
from tests.runtime.support import (
    SYSTEM_PYTHON,
    background,
    open_sink,
    open_source,
    read_video,
    wait_until,
    write_video,
)

COPY = """
import sys
from edgesr.runtime.media.locations import parse_sink, parse_source
from edgesr.runtime.media.sinks import open_sink
from edgesr.runtime.media.sources import open_source
from edgesr.runtime.streaming.loop import run_loop

origin, destination = parse_source(sys.argv[1]), parse_sink(sys.argv[2])
with open_source(origin) as source, open_sink(destination, source) as sink:
    tally = run_loop(source, lambda frame: frame, sink, limit=int(sys.argv[3]))
print(source.live, tally.frames)
"""


def system_copy(source, sink, limit=1000):
    """The loop on the system's OpenCV, which has GStreamer and windows."""
    support.require_system(
        "import cv2, PIL, tqdm; assert cv2.videoio_registry.hasBackend(cv2.CAP_GSTREAMER)",
        "python3-opencv, python3-pil, python3-tqdm and gstreamer1.0-plugins-good",
    )
    return [SYSTEM_PYTHON, "-c", COPY, str(source), str(sink), str(limit)]


def output_of(arguments):
    options = {"env": support.ENVIRONMENT, "timeout": support.DEADLINE_S, "text": True}
    return subprocess.check_output(arguments, **options).strip()


@pytest.mark.parametrize(
    "spec",
    [
        "rtsp://admin:secret@127.0.0.1:554/main",
        "rtsp://admin:se@cret/secret#@127.0.0.1/main",
        "rtsp://127.0.0.1/user=admin&password=secret",
        "http://127.0.0.1/video?pwd=my@secret",
        "rtsp://admin:secret",
        "gst:rtspsrc user-pw=secret ! decodebin",
        "rtspsrc location=rtsp://admin:secret@127.0.0.1 ! decodebin",
    ],
)
def test_public_names_hold_no_secret(spec):
    assert "secret" not in parse_source(spec).name


def test_public_names_keep_the_host():
    assert parse_source("rtsp://a:b@127.0.0.1:554/main").name == "rtsp://127.0.0.1:554"


@pytest.mark.parametrize("spec", ["rtsp:/admin:secret@127.0.0.1/a", "admin:secret@127.0.0.1/a"])
def test_a_mistyped_address_is_not_echoed(spec):
    with pytest.raises(EdgesrError) as error:
        open_source(spec)
    assert "secret" not in str(error.value)


def test_an_opencv_without_gstreamer_is_diagnosed(monkeypatch):
    monkeypatch.setattr(cv2, "getBuildInformation", lambda: "GStreamer:   NO")
    for attempt in (
        lambda: open_source("csi://0"),
        lambda: open_source("videotestsrc ! appsink"),
        lambda: open_sink("gst:fakesink", Source()),
    ):
        with pytest.raises(EdgesrError, match=r"need GStreamer.*Uninstall pip's opencv"):
            attempt()


@pytest.fixture
def cameras(monkeypatch):
    """What would be opened, as (target, OpenCV backend)."""
    monkeypatch.setattr(cv2, "getBuildInformation", lambda: "GStreamer:   YES (1.14.5)")
    monkeypatch.setattr(sources, "CameraSource", lambda name, target, api, *_: (target, api))
    return open_source


def test_a_csi_camera_scales_in_hardware_and_keeps_only_the_newest_frame(cameras):
    pipeline, api = cameras("csi://1", live_size=(320, 240))
    assert api == cv2.CAP_GSTREAMER and pipeline.startswith("nvarguscamerasrc sensor-id=1 !")
    assert "nvvidconv ! video/x-raw,format=BGRx,width=320,height=180 ! videoconvert" in pipeline
    assert pipeline.endswith("appsink drop=true max-buffers=1")
    assert cameras("a ! appsink name=x")[0] == "a ! appsink drop=true max-buffers=1 name=x"
    with pytest.raises(EdgesrError, match="not a kind of source"):
        cameras("csi://0;filesink")


@pytest.mark.parametrize("spec", ["2", "usb://2", "/dev/video2", "v4l2:///dev/video2"])
def test_usb_cameras_go_by_number(cameras, spec):
    assert cameras(spec) == (2, cv2.CAP_V4L2)


@pytest.mark.parametrize(
    "box, mode", [((320, 180), [640, 360]), ((640, 360), [1280, 720]), ((1920, 1080), [1920, 1080])]
)
def test_a_usb_camera_is_asked_for_a_size(monkeypatch, box, mode):
    asked = {}
    camera = Mock(set=asked.__setitem__, get=lambda key: 30, read=lambda: (False, None))
    monkeypatch.setattr(cv2, "VideoCapture", lambda target, api: camera)
    open_source("0", box).close()
    assert [asked[cv2.CAP_PROP_FRAME_WIDTH], asked[cv2.CAP_PROP_FRAME_HEIGHT]] == mode


@pytest.mark.skipif(os.path.exists("/dev/video97"), reason="that camera exists")
def test_a_missing_camera_gets_one_message(capfd):
    with pytest.raises(EdgesrError, match=r"Cannot open camera 97.*plugged in"):
        open_source("/dev/video97")
    assert capfd.readouterr().err == ""


def test_a_pipeline_with_an_end_loses_no_frame_into_another(tmp_path):
    source = "gst:videotestsrc pattern=blue num-buffers=9 ! video/x-raw,width=64,height=48"
    sink = f"gst:jpegenc ! avimux ! filesink location={tmp_path}/a.avi"
    assert output_of(system_copy(source, sink)) == "False 9"
    frames, _ = read_video(tmp_path / "a.avi")
    assert len(frames) == 9 and frames[0][0, 0].tolist() == pytest.approx((255, 0, 0), abs=30)


def test_a_live_pipeline_is_fitted(tmp_path):
    support.require_gstreamer()
    source = "videotestsrc is-live=true ! video/x-raw,width=640,height=480"
    assert output_of(system_copy(source, tmp_path / "a.mp4", limit=3)) == "True 3"
    assert [frame.shape for frame in read_video(tmp_path / "a.mp4")[0]] == [(180, 240, 3)] * 3


def test_a_window_needs_a_display(monkeypatch):
    monkeypatch.setattr("sys.platform", "linux")
    monkeypatch.delenv("DISPLAY", raising=False)
    monkeypatch.delenv("WAYLAND_DISPLAY", raising=False)
    with pytest.raises(EdgesrError, match="no display"):
        open_sink("window", Source())


@pytest.mark.skipif(not all(map(shutil.which, ["Xvfb", "xdotool"])), reason="needs xvfb, xdotool")
def test_a_window_shows_frames_until_q(tmp_path):
    support.require_gstreamer()
    arguments = system_copy(write_video(tmp_path / "a.avi", 2000), "window", 2000)
    number, log = tmp_path / "display", tmp_path / "log"
    screen = ["Xvfb", "-displayfd", "1", "-screen", "0", "320x240x24", "-nolisten", "tcp"]
    with background(screen, number, stderr=subprocess.DEVNULL) as xvfb:
        display = wait_until(lambda: number.read_text().strip(), "Xvfb")
        environment = {**support.ENVIRONMENT, "DISPLAY": f":{display}"}
        press = ["xdotool", "search", "--onlyvisible", "--name", "^edgesr$"]
        press += ["windowfocus", "key", "--window", "0", "q"]

        def quit_window():
            subprocess.run(press, env=environment, capture_output=True)
            return viewer.poll() is not None

        with background(arguments, log, env=environment, stderr=subprocess.DEVNULL) as viewer:
            wait_until(quit_window, "the window to close")
        xvfb.terminate()  # lets it remove its lock file
        xvfb.wait()
    assert viewer.returncode == os.EX_OK and int(log.read_text().split()[1]) < 2000
