"""What survives from a video to its copy, through each library, as ffmpeg and Chromium see it."""

import base64
import json
import shutil
import subprocess
from contextlib import contextmanager

import numpy as np
import pytest

from tests.runtime import support
from tests.runtime.support import (
    background,
    copy,
    copying,
    ffmpeg,
    first_frame,
    frame_times,
    free_port,
    probe,
    wait_until,
)

python, pytestmark = support.python, support.needs_ffmpeg
MEDIAMTX = shutil.which("mediamtx") or shutil.which(support.ROOT / ".cache/mediamtx/bin/mediamtx")

H264 = "-c:v libx264 -pix_fmt yuv420p"
SLOWING = r"testsrc2=s=64x48:r=30:d=3,select=lt(n\,30)+not(mod(n\,6))"
SOUND = "testsrc2=s=64x48:r=10:d=2[out0];sine=440:d=2[out1]"
GREEN = "color=0x28B43C:s={}:r=10:d=0.3,format=rgb24,scale=out_color_matrix={},format=yuv420p"
INPUTS = {
    "vfr.mkv": (SLOWING, f"{H264} -fps_mode vfr"),
    "vfr.mp4": (SLOWING, f"{H264} -fps_mode vfr"),
    "raw30.h264": ("testsrc2=s=64x48:r=30:d=1", H264),
    "709.mp4": (GREEN.format("64x36", "bt709"), f"{H264} -colorspace bt709"),
    "601-hd.mp4": (GREEN.format("1280x720", "bt601"), f"{H264} -colorspace smpte170m"),
    "wide.mp4": ("testsrc2=s=90x72:d=0.2,setsar=64/45:max=100", H264),
    "aac.mp4": (SOUND, f"{H264} -c:a aac"),
    "pcm.avi": (SOUND, f"{H264} -c:a pcm_s16le"),
    "ac3.mkv": (SOUND, f"{H264} -c:a ac3"),
}
OTHER_CONTAINERS = [f"aac.mp4.{suffix}" for suffix in ("mkv", "mov", "ts", "avi", "webm")]


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    arguments = [part for graph, _ in INPUTS.values() for part in ("-f", "lavfi", "-i", graph)]
    for index, (name, (_, options)) in enumerate(INPUTS.items()):
        arguments += ["-map", index, *options.split(), folder / name]
    ffmpeg(*arguments)
    turn = ("-metadata:s:v", "rotate=90")
    ffmpeg("-i", folder / "wide.mp4", "-c", "copy", *turn, folder / "turned.mp4")
    return folder


@pytest.fixture(scope="module")
def out(python, inputs, tmp_path_factory):
    """A folder with NAME.mp4 for each input NAME."""
    folder = tmp_path_factory.mktemp("out")
    names = [f"{name}.mp4" for name in (*INPUTS, "turned.mp4")] + OTHER_CONTAINERS
    jobs = [(inputs / name.rpartition(".")[0], folder / name) for name in names]
    reports = copy(python, *jobs, (inputs / "aac.mp4", folder / "part.mp4", {"frames": 5}))
    assert [report.get("failed") for report in reports] == [0] * (len(jobs) + 1), reports
    return folder


@pytest.mark.parametrize("name", ["vfr.mkv", "vfr.mp4"])
def test_a_variable_rate_keeps_each_frames_time(out, name):
    expected = [n / 30 for n in range(90) if n < 30 or n % 6 == 0]
    assert frame_times(out / f"{name}.mp4") == pytest.approx(expected, abs=0.002)
    assert probe(out / f"{name}.mp4")["seconds"] == pytest.approx(2.833, abs=0.01)


@pytest.mark.parametrize("name, fps, count", [("raw30.h264", 30, 30), ("pcm.avi", 10, 20)])
def test_formats_without_times_keep_their_rate(out, name, fps, count):
    assert frame_times(out / f"{name}.mp4") == pytest.approx(np.arange(count) / fps, abs=0.002)


@pytest.mark.parametrize("name", ["709.mp4", "601-hd.mp4"])
def test_colours_survive_and_are_tagged(out, name):
    video = probe(out / f"{name}.mp4")["video"]
    assert video["color_space"] == video["color_transfer"] == "bt709"
    assert video["color_primaries"] in ("bt709", "smpte170m" if "601" in name else "")
    assert first_frame(out / f"{name}.mp4")[9, 9].tolist() == pytest.approx([60, 180, 40], abs=3)


def test_pixel_shape_and_rotation_survive(inputs, out):
    assert probe(out / "wide.mp4.mp4")["video"]["display_aspect_ratio"] == "16:9"
    assert probe(out / "turned.mp4.mp4")["video"]["display_aspect_ratio"] == "9:16"
    ours, theirs = first_frame(out / "turned.mp4.mp4"), first_frame(inputs / "turned.mp4")
    assert np.abs(ours.astype(int) - theirs).mean() < 12


@pytest.mark.parametrize("name", ["aac.mp4.mp4", "pcm.avi.mp4", "ac3.mkv.mp4", *OTHER_CONTAINERS])
def test_sound_survives(out, name):
    command = ["ffmpeg", "-v", "error", "-i", out / name, "-ac", "1", "-ar", "8000", "-f", "s16le"]
    samples = np.frombuffer(subprocess.check_output([*command, "-"]), np.int16)
    assert len(samples) / 8000 == pytest.approx(2, abs=0.08)
    assert np.abs(np.fft.rfft(samples[4000:12000])).argmax() == 440


def test_sound_ends_where_the_frames_were_stopped(out):
    assert probe(out / "part.mp4")["seconds"] == pytest.approx(0.5, abs=0.1)


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_chromium_plays_files_and_live_recordings(python, out, tmp_path):
    from playwright.sync_api import sync_playwright

    live = tmp_path / "live.mp4"
    with _mjpeg_camera(out / "aac.mp4.mp4", tmp_path) as address:
        wait_until(lambda: "frames" in copy(python, (address, live, {"frames": 3}))[0], "a camera")
    play = """async (content) => {
        const video = document.createElement("video");
        const bytes = Uint8Array.from(atob(content), (c) => c.charCodeAt(0));
        Object.assign(video, {muted: true, playbackRate: 16});
        video.src = URL.createObjectURL(new Blob([bytes]));
        await video.play();
        await new Promise((done) => video.requestVideoFrameCallback(done));
        return video.videoWidth;
    }"""
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        for path in [*(out / f"aac.mp4.{suffix}" for suffix in ("mp4", "mov", "mkv")), live]:
            assert probe(path)["video"]["codec_name"] == "h264"
            assert page.evaluate(play, base64.b64encode(path.read_bytes()).decode()) == 64


@contextmanager
def _mjpeg_camera(clip, folder):
    address = f"http://127.0.0.1:{free_port()}/cam"
    command = ["ffmpeg", "-re", "-stream_loop", "-1", "-i", clip, "-f", "mpjpeg", "-listen", "1"]
    with background([*command, address], folder / "camera.log", stdin=subprocess.DEVNULL):
        yield address


def test_a_reader_that_leaves_the_pipe_ends_the_run_quietly(python, tmp_path):
    command = copying(python, (support.write_video(tmp_path / "a.avi", 3000), "-"))
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=support.ENVIRONMENT, **pipes) as process:
        assert process.stdout.read(2 * 188)[::188] == b"GG"
        process.stdout.close()
        assert json.loads(process.stderr.read())["frames"] < 3000


def test_a_jetson_encodes_with_its_hardware(inputs, tmp_path):
    support.require_gstreamer()
    copy(support.SYSTEM_PYTHON, (inputs / "aac.mp4", tmp_path / "a.mp4", {"jetson": True}))
    assert b"x264" not in (tmp_path / "a.mp4").read_bytes()
    assert len(frame_times(tmp_path / "a.mp4")) == 20 and "audio" in probe(tmp_path / "a.mp4")


@pytest.mark.skipif(not MEDIAMTX, reason="needs mediamtx")
def test_rtsp_is_published_to_a_real_server(python, tmp_path):
    port, log, clip = free_port(), tmp_path / "server.log", tmp_path / "in.mp4"
    ffmpeg("-f", "lavfi", "-i", SOUND.replace("d=2", "d=60"), *H264.split(), clip)
    address = f"rtsp://me:{support.PASSWORD}@127.0.0.1:{port}/restored"
    (error,) = copy(python, (clip, address))
    assert f"Cannot publish to rtsp://127.0.0.1:{port}" in error["error"]
    assert support.PASSWORD not in error["error"]
    rights = [{"action": "publish"}, {"action": "read"}]
    settings = {
        **dict.fromkeys(["rtmp", "hls", "webrtc", "srt", *_other_listeners()], False),
        "rtspAddress": f"127.0.0.1:{port}",
        "rtspTransports": ["tcp"],
        "authInternalUsers": [{"user": "me", "pass": support.PASSWORD, "permissions": rights}],
        "paths": {"all_others": {}},
    }
    (tmp_path / "server.yml").write_text(json.dumps(settings))
    with background([MEDIAMTX, "server.yml"], log, cwd=tmp_path):
        wait_until(lambda: f":{port}" in log.read_text(), "mediamtx")
        with background(copying(python, (clip, address)), tmp_path / "log"):
            wait_until(lambda: "is publishing" in log.read_text(), "the stream")
            ffmpeg("-rtsp_transport", "tcp", "-i", address, "-t", 0.5, tmp_path / "seen.mkv")
    seen = probe(tmp_path / "seen.mkv")
    assert seen["video"]["width"] == 64 and "audio" in seen


def _other_listeners():
    """Newer releases of mediamtx start this one too, and older ones refuse its name."""
    with open(MEDIAMTX, "rb") as program:
        return ["moq"] if b'json:"moq"' in program.read() else []
