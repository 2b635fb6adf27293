import json
import os
import resource
import signal
import socket
import subprocess
from contextlib import ExitStack, contextmanager

import cv2
import numpy as np
import pytest
from PIL import Image, ImageCms

from edgesr.export import zipapp
from edgesr.runtime.inference.foreign import read_bundle
from edgesr.runtime.media.frames import Frame, Source
from edgesr.runtime.media.pictures import read_picture, write_picture
from edgesr.runtime.media.video import read_frames
from tests.runtime import support
from tests.runtime.bundles import node, save_onnx, tiny_casr
from tests.runtime.support import (
    PASSWORD,
    background,
    command_line,
    decoded,
    edgesr,
    enlarged,
    free_port,
    noise,
    read_video,
    wait_until,
    write_video,
)

PYTHON_36 = support.ROOT / ".cache/python36/bin/python"
GI_36 = support.ROOT / ".cache/gi36/lib/python3.6/site-packages"


@pytest.fixture
def model(tmp_path):
    return tiny_casr(tmp_path / "model", (64, 36)).folder


def test_a_folder_of_real_files_keeps_names_and_carries_on_past_bad_ones(tmp_path, model):
    good = {
        "a.png": noise(70, 41),
        "a.bmp": noise(5, 90),
        "深い/one pixel.PNG": noise(1, 1),
        os.fsdecode(b"caf\xe9.png"): noise(3, 3),
        "grey.png": noise(9, 7)[..., 0],
        "deep.tif": noise(9, 7, dtype=np.uint16),
        "alpha.png": np.dstack([noise(9, 7), np.full((7, 9), 77, np.uint8)]),
    }
    for name, pixels in good.items():
        write_picture(tmp_path / "in" / name, pixels)
    Image.new("CMYK", (8, 6), (255, 0, 0, 0)).save(tmp_path / "in/cyan.jpg")
    (tmp_path / "in/Thumbs.db").write_text("stray")
    (tmp_path / "in/b-cut.png").write_bytes((tmp_path / "in/a.png").read_bytes()[:900])
    (tmp_path / "in/b-huge.png").write_bytes(support.png_claiming(30000, 30000))

    result = edgesr("run", model, tmp_path / "in", "--out", tmp_path / "out", "--json")
    report = json.loads(result.stdout)
    assert result.returncode == 1 and (report["frames"], report["failed"]) == (8, 2)
    assert "b-cut.png is cut short" in result.stderr and "b-huge.png is too large" in result.stderr
    assert report["backend"] in result.stderr
    for name, pixels in good.items():
        assert np.array_equal(decoded((tmp_path / "out" / name).read_bytes()), enlarged(pixels))
    assert cv2.imread(str(tmp_path / "out/cyan.jpg"))[0, 0].tolist() == pytest.approx(
        [255, 255, 0], abs=3
    )
    assert len([path for path in (tmp_path / "out").rglob("*") if path.is_file()]) == 8


def test_size_scales_a_picture_down_in_shape(tmp_path, model):
    write_picture(tmp_path / "a.png", noise(80, 40))
    edgesr("run", model, tmp_path / "a.png", "--out", tmp_path / "b.jpg", "--size", "20x20")
    assert Image.open(tmp_path / "b.jpg").size == (40, 20)


def test_a_video_keeps_its_size_frames_and_rate(tmp_path, model):
    clip = write_video(tmp_path / "in.mp4", size=(48, 80))
    assert edgesr("run", model, clip, "--out", tmp_path / "new/out.mp4").returncode == 0
    frames, fps = read_video(tmp_path / "new/out.mp4")
    assert [frame.shape for frame in frames] == [(160, 96, 3)] * 12 and fps == 12.5


def test_a_non_finite_frame_is_reported_and_not_written(tmp_path):
    shape, nodes = [1, 3, 8, 8], [node("Div", ["x", "x"], "y")]  # NaN for black alone
    model = read_bundle(save_onnx(tmp_path / "m.onnx", nodes, ("x", shape), ("y", shape)))
    write_picture(tmp_path / "in/black.png", np.zeros((8, 8, 3), np.uint8))
    write_picture(tmp_path / "in/fine.png", noise(8, 8))
    result = edgesr("run", model.graphs["model"].onnx, tmp_path / "in", "--out", tmp_path / "out")
    assert result.returncode == 1 and "black.png" in result.stderr and "NaN" in result.stderr
    assert os.listdir(tmp_path / "out") == ["fine.png"]


@pytest.mark.parametrize(
    "source, out, message",
    [
        ("missing.png", "b.png", "missing.png does not exist"),
        ("empty.png", "b.png", "empty.png is cut short"),
        ("cut.mp4", "b.mp4", "cut.mp4 is cut short"),
        ("a.mp4", "./a.mp4", "would be overwritten"),
        ("a.mp4", "b.png", "one picture only"),
        ("a.mp4", "b.xyz", "cannot write to b.xyz"),
    ],
)
def test_bad_input_gets_one_message_and_changes_nothing(tmp_path, model, source, out, message):
    clip = write_video(tmp_path / "a.mp4").read_bytes()
    (tmp_path / "empty.png").touch()
    (tmp_path / "cut.mp4").write_bytes(clip[:30])
    result = edgesr("run", model, source, "--out", out, cwd=tmp_path)
    assert result.returncode == 1 and result.stderr.count(message) == 1
    assert all(line.startswith(("Running", "Error")) for line in result.stderr.splitlines())
    assert sorted(os.listdir(tmp_path)) == ["a.mp4", "cut.mp4", "empty.png", "model"]
    assert (tmp_path / "a.mp4").read_bytes() == clip


def full_disk(size):
    """Options for a command that can write no file past that size."""

    def limit():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))

    return {"preexec_fn": limit, "env": {**support.ENVIRONMENT, "PYTHONDONTWRITEBYTECODE": "1"}}


@pytest.mark.parametrize("name", ["old.mp4", "old.avi", "old.mkv"])
def test_a_full_disk_is_reported_and_leaves_the_old_video(tmp_path, model, name):
    clip = write_video(tmp_path / "in.avi", 100)
    (tmp_path / name).write_text("old")
    result = edgesr("run", model, clip, "--out", tmp_path / name, "--force", **full_disk(2000))
    assert result.returncode == 1 and f"{name}: File too large" in result.stderr
    assert (tmp_path / name).read_text() == "old" and not list(tmp_path.glob(".*"))


@contextmanager
def recording(tmp_path, model, out, **options):
    """Yields `run` once it has recorded some of a link, and a function that sends a frame."""
    address = f"udp://127.0.0.1:{free_port(socket.SOCK_DGRAM)}"
    arguments = command_line("run", model, address, "--out", out)
    with (
        background(arguments, tmp_path / "log", **options) as process,
        support.open_sink(address, Source()) as sink,
    ):

        def send():
            sink.write(Frame(noise(64, 36), "", 0))

        growing = out.with_suffix(f".partial{out.suffix}")
        wait_until(lambda: send() or (growing.exists() and growing.stat().st_size > 9000), "frames")
        yield process, send


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_a_playable_recording_that_is_not_overwritten(tmp_path, model, number):
    out = tmp_path / "link.mp4"
    with recording(tmp_path, model, out) as (process, _):
        process.send_signal(number)
        process.send_signal(number)
        assert process.wait(support.DEADLINE_S) == 0
    frames, log = read_video(out)[0], (tmp_path / "log").read_text()
    assert frames and f"Frames restored: {len(frames)} " in log and "Packets lost: 0 of" in log
    assert "--force" in edgesr(*process.args[3:-2]).stderr


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_a_recording_plays_after_a_kill(tmp_path, model, suffix):
    with recording(tmp_path, model, tmp_path / f"a{suffix}"):
        pass
    assert read_video(tmp_path / f"a.partial{suffix}")[0]
    assert next(read_frames(tmp_path / f"a.partial{suffix}")).shape == (72, 128, 3)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_a_full_disk_keeps_what_was_recorded(tmp_path, model, name):
    with recording(tmp_path, model, tmp_path / name, **full_disk(40_000)) as (process, send):
        wait_until(lambda: send() or process.poll() is not None, "the disk to fill")
    assert process.returncode == 1 and f"is in {tmp_path / name}" in (tmp_path / "log").read_text()
    assert (tmp_path / name).stat().st_size == 40_000 and read_video(tmp_path / name)[0]


def test_a_name_taken_during_a_recording_loses_neither_file(tmp_path, model):
    with recording(tmp_path, model, tmp_path / "late.mkv") as (process, _):
        (tmp_path / "late.mkv").write_text("mine")
        process.terminate()
        assert process.wait(support.DEADLINE_S) == 1
    assert (tmp_path / "late.mkv").read_text() == "mine" and read_video(tmp_path / "late.2.mkv")[0]
    assert "late.2.mkv" in (tmp_path / "log").read_text()


def test_an_interrupted_file_says_so_and_replaces_no_result(tmp_path, model):
    clip, out = write_video(tmp_path / "in.avi", 3000, (128, 72)), tmp_path / "out.mp4"

    def interrupted():
        with background(command_line("run", model, clip, "--out", out), tmp_path / "log") as run:
            wait_until(lambda: list(tmp_path.glob(".*.mp4")), "the first frame")
            run.send_signal(signal.SIGINT)
            assert run.wait(support.DEADLINE_S) == 130
        return len(read_video(out)[0])

    assert 0 < interrupted() < 3000
    assert edgesr("run", model, clip, "--out", out, "--frames", 300).returncode == 0
    assert interrupted() == 300


@pytest.mark.parametrize(
    "source, out, mine",
    [("p", "p/sub", "p/sub/a.png"), ("p/a.png", "b.png", "b.png"), ("a.mp4", "b.mkv", "b.mkv")],
)
def test_a_users_file_is_replaced_only_by_force(tmp_path, model, source, out, mine):
    write_video(tmp_path / "a.mp4")
    write_picture(tmp_path / "p/a.png", noise(8, 8))
    (tmp_path / "p/sub").mkdir()
    (tmp_path / mine).write_bytes(content := cv2.imencode(".png", noise(4, 4))[1].tobytes())
    result = edgesr("run", model, source, "--out", out, cwd=tmp_path)
    assert result.returncode == 1 and mine in result.stderr
    assert (tmp_path / mine).read_bytes() == content
    for force in (["--force"], []):  # and the same job may run again
        assert edgesr("run", model, source, "--out", out, *force, cwd=tmp_path).returncode == 0


def test_frames_of_two_videos_never_mix(tmp_path, model):
    long, short = write_video(tmp_path / "a.mp4", 10), write_video(tmp_path / "b.mp4", 4)
    for clip, force, status, count in [
        (long, [], 0, 10),
        (short, [], 1, 10),
        (short, ["--force"], 0, 4),
    ]:
        assert edgesr("run", model, clip, "--out", tmp_path / "out", *force).returncode == status
        assert len(os.listdir(tmp_path / "out")) == count


@support.needs_ffmpeg
def test_a_pipe_gets_the_video_and_nothing_else(tmp_path, model):
    both = "testsrc2=s=64x36:r=10:d=2[out0];sine=440:d=2[out1]"
    support.ffmpeg("-f", "lavfi", "-i", both, tmp_path / "in.mp4")
    command = command_line("run", model, "in.mp4", "--out", "-", "--out-size", "160x90", "--json")
    done = subprocess.run(command, cwd=tmp_path, env=support.ENVIRONMENT, capture_output=True)
    assert done.returncode == 0 and b'"frames": 20' in done.stderr and len(done.stdout) % 188 == 0
    assert sorted(os.listdir(tmp_path)) == ["in.mp4", "model"]
    (tmp_path / "out.ts").write_bytes(done.stdout)
    assert [frame.shape for frame in read_video(tmp_path / "out.ts")[0]] == [(90, 160, 3)] * 20
    assert support.probe(tmp_path / "out.ts")["audio"]["codec_name"] == "aac"


@pytest.mark.parametrize(
    "options, message",
    [
        (["--bitrate", "300"], "like 300k"),
        (["--bitrate", "fast"], "like 300k"),
        (["--bitrate", "1M"], "--bitrate is for video"),
        (["--out-size", "1080p"], "--out-size: '1080p' is not a size"),
        (["--hardware-decode"], "is for udp://"),
    ],
)
def test_bad_options_are_named(tmp_path, model, options, message):
    write_picture(tmp_path / "a.png", noise(8, 8))
    result = edgesr("run", model, "a.png", "--out", "b.png", *options, cwd=tmp_path)
    assert result.returncode == 1 and message in result.stderr


def test_rtsp_carries_on_after_its_server_restarts(tmp_path, model):
    port, out, log = free_port(), tmp_path / "out", tmp_path / "log"

    def written():
        return sorted(out.glob("[0-9]*.png"))

    with ExitStack() as stack:
        with support.rtsp_camera(tmp_path, port) as address:
            refused = edgesr("run", model, address.replace(PASSWORD, "wrong-word"), "--out", out)
            arguments = command_line("run", model, address, "--out", out, "--json")
            process = stack.enter_context(background(arguments, log))
            wait_until(written, "a frame")
        wait_until(lambda: "Reconnecting" in log.read_text(), "the loss to be noticed")
        before = len(written())
        with support.rtsp_camera(tmp_path, port):
            wait_until(lambda: len(written()) > before + 3, "frames after the restart")
            process.terminate()
            assert process.wait(support.DEADLINE_S) == 0
    text, last = log.read_text(), cv2.imread(str(written()[-1]))
    assert '"reconnects": 1' in text and "from 640x360 to 64x36" in text and "tiles" not in text
    assert last.shape == (72, 128, 3) and last[36, 64].tolist() == pytest.approx(
        (0, 0, 255), abs=30
    )
    assert refused.returncode == 1 and f"Cannot open rtsp://127.0.0.1:{port}" in refused.stderr
    assert PASSWORD not in text and "wrong-word" not in refused.stderr


@pytest.mark.skipif(not PYTHON_36.exists(), reason="run `deploy/fetch.py python36`")
def test_the_nanos_python_and_pillow_write_the_same_files(tmp_path, model):
    zipapp.add_runtime(model)
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    for name in ("a.png", "a.tif", "a.webp", "é.gif"):
        write_picture(tmp_path / "in" / name, noise(20, 10, channels=4), profile)
    write_picture(tmp_path / "in/deep.png", noise(70, 9, dtype=np.uint16))
    exif = Image.Exif()
    exif[274] = 6
    for name in ("turned.png", "turned.tif"):
        Image.fromarray(noise(20, 10)).save(tmp_path / "in" / name, exif=exif)
    arguments = ["run", model, tmp_path / "in", "--out"]
    edgesr(*arguments, tmp_path / "here")
    nano = [PYTHON_36, model / "edgesr.pyz", *arguments, tmp_path / "nano", "--threads", "1"]
    subprocess.run(nano, env={}, check=True, timeout=support.DEADLINE_S)
    for name in os.listdir(tmp_path / "in"):
        here, there = (read_picture(tmp_path / folder / name) for folder in ("here", "nano"))
        assert (here.bgr.shape, here.profile) == (there.bgr.shape, there.profile)
        assert name.endswith(".gif") or np.array_equal(here.bgr, there.bgr), name


@pytest.mark.skipif(not GI_36.exists(), reason="needs PyGObject for Python 3.6 in .cache/gi36")
def test_the_nanos_python_sends_receives_and_records_through_gstreamer(tmp_path, model):
    support.require_gstreamer()
    zipapp.add_runtime(model)
    nano, environment = [PYTHON_36, model / "edgesr.pyz"], {"PYTHONPATH": str(GI_36)}
    address, log = f"udp://127.0.0.1:{free_port(socket.SOCK_DGRAM)}", tmp_path / "log"
    run = [*nano, "run", model, address, "--out", tmp_path / "a.mp4", "--frames", "5"]
    send = [
        *nano,
        "send",
        model,
        write_video(tmp_path / "in.avi", 500, (128, 72)),
        "--out",
        address,
    ]
    with (
        background([*run, "--threads", "1"], log, env=environment) as receiver,
        background(send, tmp_path / "sender", env=environment),
    ):
        assert receiver.wait(support.DEADLINE_S) == 0, log.read_text()
    assert [frame.shape for frame in read_video(tmp_path / "a.mp4")[0]] == [(72, 128, 3)] * 5
    assert "Receiving h264" in log.read_text() and "Scaling" not in log.read_text()


def test_only_a_command_and_model_that_take_lost_give_the_hint(tmp_path, model):
    pixels = noise(64, 48)
    pixels[16:24, 24:32] = 0
    write_picture(tmp_path / "a.png", pixels)
    without_mask = edgesr("run", model, tmp_path / "a.png", "--out", tmp_path / "b.png")
    address = f"udp://127.0.0.1:{free_port(socket.SOCK_DGRAM)}"
    sender = edgesr("send", model, tmp_path / "a.png", "--out", address)
    assert without_mask.returncode == sender.returncode == 0
    assert "--lost" not in without_mask.stderr + sender.stderr
