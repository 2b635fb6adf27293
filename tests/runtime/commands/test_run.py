import json
import os
import resource
import signal
import socket
import subprocess
from contextlib import ExitStack

import cv2
import numpy as np
import pytest
from PIL import Image, ImageCms

from edgesr.export import zipapp
from edgesr.runtime.inference.foreign import read_bundle
from edgesr.runtime.media.datagrams import split_frame
from edgesr.runtime.media.pictures import read_picture, write_picture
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


@pytest.mark.parametrize("name", ["old.mp4", "old.avi", "old.mkv"])
def test_a_full_disk_is_reported_and_leaves_the_old_video(tmp_path, model, name):
    clip = write_video(tmp_path / "in.avi", 100)
    (tmp_path / name).write_text("old")

    def fill_disk():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))

    options = {"env": {**support.ENVIRONMENT, "PYTHONDONTWRITEBYTECODE": "1"}}
    result = edgesr("run", model, clip, "--out", tmp_path / name, preexec_fn=fill_disk, **options)
    assert result.returncode == 1 and "Free some disk space" in result.stderr
    assert (tmp_path / name).read_text() == "old" and not list(tmp_path.glob(".*"))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_a_playable_recording_that_is_not_overwritten(tmp_path, model, number):
    port, out = free_port(socket.SOCK_DGRAM), tmp_path / "link.mp4"
    arguments = ("run", model, f"udp://127.0.0.1:{port}", "--out", out)
    numbers = iter(range(10**6))
    with (
        background(command_line(*arguments), tmp_path / "log") as process,
        socket.socket(type=socket.SOCK_DGRAM) as sender,
    ):

        def send_until_recording():
            for datagram in split_frame(noise(64, 36), 1, next(numbers)):
                sender.sendto(datagram, ("127.0.0.1", port))
            return list(tmp_path.glob(".link*"))

        wait_until(send_until_recording, "the recording to start")
        process.send_signal(number)
        process.send_signal(number)
        assert process.wait(support.DEADLINE_S) == 0
    frames, _ = read_video(out)
    assert (
        len(frames) >= 12 and f"Frames restored: {len(frames)} " in (tmp_path / "log").read_text()
    )
    assert "--force" in edgesr(*arguments).stderr


def test_an_interrupted_file_says_so_in_its_status(tmp_path, model):
    clip, out = write_video(tmp_path / "in.avi", 3000, (128, 72)), tmp_path / "out.mp4"
    with background(command_line("run", model, clip, "--out", out), tmp_path / "log") as process:
        wait_until(lambda: list(tmp_path.glob(".out*")), "the first frame")
        process.send_signal(signal.SIGINT)
        assert process.wait(support.DEADLINE_S) == 130
    assert 0 < len(read_video(out)[0]) < 3000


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
