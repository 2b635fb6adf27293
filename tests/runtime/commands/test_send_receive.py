import json
import resource
import signal
import subprocess

import cv2
import numpy as np
import pytest

from edgesr.runtime.media.pictures import read_bgr, write_picture
from tests.runtime.bundles import tiny_casr
from tests.runtime.radio.air import disturb
from tests.runtime.radio.blind import blind_codec, psnr
from tests.runtime.support import (
    DEADLINE_S,
    PASSWORD,
    ROOT,
    SYSTEM_PYTHON,
    background,
    command_line,
    edgesr,
    enlarged,
    free_port,
    noise,
    read_video,
    require_system,
    rtsp_camera,
    wait_until,
    write_video,
)

PICTURE = noise(90, 50)


@pytest.fixture
def model(tmp_path):
    return blind_codec(tmp_path / "model", (64, 48), name="first").folder


@pytest.fixture
def picture(tmp_path):
    write_picture(tmp_path / "picture.png", PICTURE)
    return tmp_path / "picture.png"


def succeeds(*arguments):
    result = edgesr(*arguments, "--json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def fails(*arguments, **options):
    result = edgesr(*arguments, **options)
    assert result.returncode == 1, result.stderr
    return result.stderr


def address():
    return f"tcp://127.0.0.1:{free_port()}"


def test_a_folder_comes_back_under_its_names_and_bad_files_do_not_stop_it(tmp_path, model):
    names = ["a.png", "a.BMP", "a.png.tif", "sub dir/写真.v2.png", "dot.png", "cut.png"]
    sizes = [(70, 41), (41, 70), (8, 8), (64, 48), (1, 1), (40, 40)]
    pictures = {name: noise(*size) for name, size in zip(names, sizes, strict=True)}
    for name, pixels in pictures.items():
        write_picture(tmp_path / "in" / name, pixels)
    (tmp_path / "in" / "bad.png").write_bytes(b"not a picture")
    air, out = tmp_path / "air", tmp_path / "out"
    assert "bad.png" in fails("send", model, tmp_path / "in", "--out", air)
    assert len(list(air.rglob("*.sigmf-meta"))) == len(names)
    (air / "cut.sigmf-data").write_bytes((air / "cut.sigmf-data").read_bytes()[:20000])
    del pictures["cut.png"]
    assert "cut.sigmf-data is cut short" in fails("receive", model, air, "--out", out)
    assert {p.relative_to(out).as_posix() for p in out.rglob("*.*")} == set(pictures)
    for name, pixels in pictures.items():
        np.testing.assert_array_equal(read_bgr(out / name), pixels)


def test_altered_bare_samples_decode_and_both_reports_match_the_samples(tmp_path, model, picture):
    bare, out = tmp_path / "air.cf32", tmp_path / "out.png"
    sent = succeeds("send", model, picture, "--out", bare)
    samples = np.fromfile(bare, np.complex64)
    power = np.abs(samples) ** 2
    assert (sent["samples"], sent["symbols"]) == (len(samples), 2 * 90 * 50)
    assert sent["papr_db"] == pytest.approx(10 * np.log10(power.max() / power.mean()), abs=0.01)
    disturb(np.random.default_rng(0), np.pad(samples, 777), 30, -0.02, 0.03j).tofile(bare)
    upscaler = tiny_casr(tmp_path / "casr").folder
    got = succeeds("receive", model, bare, "--out", out, "--upscale", upscaler)
    assert got["snr_db"] == pytest.approx(30, abs=1)
    assert got["carrier"] == pytest.approx(-0.02, abs=1e-5)
    assert psnr(read_bgr(out), enlarged(PICTURE)) > 35.5  # noise and peak limit allow 36


def test_a_video_keeps_its_frames_and_rate_and_a_cut_one_keeps_its_start(tmp_path, model):
    video, air = write_video(tmp_path / "in.avi", 6, (96, 64)), tmp_path / "air.sigmf-meta"
    succeeds("send", model, video, "--out", air, "--size", "48x48")
    succeeds("receive", model, air, "--out", tmp_path / "out.avi")
    frames, fps = read_video(tmp_path / "out.avi")
    assert (fps, frames[0].shape) == (12.5, (32, 48, 3))
    np.testing.assert_allclose([f.mean() for f in frames], range(20, 80, 10), atol=3)
    data = air.with_suffix(".sigmf-data")
    np.fromfile(data, np.complex64).reshape(6, -1)[:4].tofile(data)
    assert "cut short in frame 5" in fails("receive", model, air, "--out", tmp_path / "frames")
    assert len(list((tmp_path / "frames").iterdir())) == 4


def test_another_models_recording_is_refused_by_name(tmp_path, model, picture):
    other = blind_codec(tmp_path / "other", name="second", model_id="f00d" * 4).folder
    succeeds("send", model, picture, "--out", tmp_path / "air")
    arguments = "receive", other, tmp_path / "air.sigmf-data", "--out", tmp_path / "out.png"
    message = fails(*arguments)
    assert "'first'" in message and "'second'" in message
    (tmp_path / "air.sigmf-meta").unlink()
    assert "another model" in fails(*arguments)
    assert not (tmp_path / "out.png").exists()


def test_a_full_disk_leaves_the_earlier_recording_whole(tmp_path, model, picture):
    air = tmp_path / "air" / "take.sigmf-meta"
    succeeds("send", model, picture, "--out", air)
    before = {path: path.read_bytes() for path in air.parent.iterdir()}
    video = write_video(tmp_path / "in.avi")

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    assert "Cannot write" in fails("send", model, video, "--out", air, preexec_fn=limit)
    assert {path: path.read_bytes() for path in air.parent.iterdir()} == before


def test_the_same_job_runs_again_but_other_files_need_force(tmp_path, model, picture):
    air = tmp_path / "air.sigmf-meta"
    for _ in range(2):
        succeeds("send", model, picture, "--out", air)
    air.with_suffix(".sigmf-data").write_bytes(b"a capture")
    (tmp_path / "in").mkdir()
    picture.rename(tmp_path / "in" / "air.png")
    for source, out in (tmp_path / "in" / "air.png", air), (tmp_path / "in", tmp_path):
        assert "--force" in fails("send", model, source, "--out", out)
        assert air.with_suffix(".sigmf-data").read_bytes() == b"a capture"
    succeeds("send", model, tmp_path / "in", "--out", tmp_path, "--force")


def test_a_live_recording_outlasts_a_full_disk_and_a_kill(tmp_path, model):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))

    full, killed = tmp_path / "full.sigmf-meta", tmp_path / "killed.partial.sigmf-data"
    with rtsp_camera(tmp_path, free_port()) as camera:
        message = fails("send", model, camera, "--out", full, preexec_fn=limit)
        send = command_line("send", model, camera, "--out", tmp_path / "killed")
        with background(send, tmp_path / "log") as sender:
            wait_until(lambda: killed.exists() and killed.stat().st_size > 200_000, "frames")
            sender.kill()
    assert message.count("recorded so far") == 1 and "full.sigmf-data" in message
    for name, recording in ("a", full), ("b", killed):
        assert succeeds("receive", model, recording, "--out", tmp_path / name)["frames"] >= 3


def test_wrong_pairings_and_empty_air_are_explained(tmp_path, model, picture):
    casr = tiny_casr(tmp_path / "casr").folder
    assert "udp://HOST:PORT" in fails("send", casr, picture, "--out", tmp_path / "air")
    assert "I/Q samples" in fails("send", model, picture, "--out", picture)
    np.zeros(5000, np.complex64).tofile(tmp_path / "silence.cf32")
    out = "--out", tmp_path / "out"
    assert "No frame was found" in fails("receive", model, tmp_path / "silence.cf32", *out)
    assert "No frame came" in fails("receive", model, address(), *out, "--timeout", 0.2)


@pytest.mark.parametrize(("push", "pull"), [([], []), (["--push"], ["--pull"])])
def test_a_live_stream_keeps_every_frame_and_ends_cleanly(tmp_path, model, push, pull):
    video, link, out = write_video(tmp_path / "in.avi", 20), address(), tmp_path / "out"
    receive = command_line("receive", model, link, "--out", out, *pull)
    with background(receive, tmp_path / "log") as receiver:
        succeeds("send", model, video, "--out", link, *push)
        wait_until((out / "000020.png").exists, "the last frame")
        receiver.send_signal(signal.SIGINT)
        assert receiver.wait(DEADLINE_S) == 0
    got = [cv2.imread(str(path)) for path in sorted(out.iterdir())]
    np.testing.assert_array_equal(got, read_video(video)[0])
    assert "--force" in fails("receive", model, link, "--out", out)


def test_a_sender_that_nobody_hears_can_be_interrupted(tmp_path, model, picture):
    log = tmp_path / "log"
    with background(command_line("send", model, picture, "--out", address()), log) as sender:
        wait_until(lambda: "Waiting" in log.read_text(), "the sender")
        sender.terminate()
        assert sender.wait(DEADLINE_S) == 128 + signal.SIGTERM


def test_through_the_gnu_radio_example(tmp_path, model):
    require_system("from gnuradio import zeromq", "gnuradio")
    for number in range(3):
        write_picture(tmp_path / "in" / f"{number}.png", PICTURE)
    before, after, out = address(), address(), tmp_path / "out"
    radio = [SYSTEM_PYTHON, ROOT / "examples" / "gnuradio_loopback.py", "--source", before]
    radio += ["--sink", after, "--snr", "20", "--carrier", "0.02", "--ppm", "-150"]
    radio_log, log = tmp_path / "radio.log", tmp_path / "log"
    receive = command_line("receive", model, after, "--out", out, "--sps", 2, "--frames", 3)
    with background(radio, radio_log), background([*receive, "--json"], log) as receiver:
        wait_until(lambda: "Ctrl-C" in radio_log.read_text(), "GNU Radio")
        wait_until(lambda: "Listening" in log.read_text(), "the receiver")
        # GNU Radio drops what it publishes before the receiver has joined.
        send = "send", model, tmp_path / "in", "--out", before
        wait_until(lambda: succeeds(*send) and receiver.poll() is not None, "three frames")
    assert receiver.returncode == 0, log.read_text()
    report = json.JSONDecoder().raw_decode(log.read_text(), log.read_text().index("{"))[0]
    assert report["snr_db"] == pytest.approx(20, abs=1)
    assert report["carrier"] == pytest.approx(0.02, abs=1e-4)
    assert report["clock_ppm"] == pytest.approx(-150, abs=10)
    assert psnr(read_bgr(out / "000003.png"), PICTURE) > 29.5  # the channel allows 30.4


def test_through_gnu_radios_fading_and_impairment_blocks(tmp_path, model, picture):
    require_system("from gnuradio import channels", "gnuradio")
    sent, heard, out = tmp_path / "sent.cf32", tmp_path / "heard.cf32", tmp_path / "out.png"
    succeeds("send", model, picture, "--out", sent)
    radio = [SYSTEM_PYTHON, ROOT / "examples" / "gnuradio_loopback.py", "--source", sent]
    radio += ["--sink", heard, "--snr", "20", "--doppler", "1", "--impairments"]
    subprocess.run(radio, check=True, timeout=DEADLINE_S)
    succeeds("receive", model, heard, "--out", out, "--sps", 2)
    # This draw of the paths gives 11.6 unequalised, and allows a linear equaliser 20.9.
    assert psnr(read_bgr(out), PICTURE) > 20.9


def test_a_camera_is_fitted_to_the_engine_and_its_recording_is_not_replaced(tmp_path, model):
    air = tmp_path / "air.sigmf-meta"
    with rtsp_camera(tmp_path, free_port()) as camera:
        assert succeeds("send", model, camera, "--out", air, "--frames", 3)["frames"] == 3
        assert "--force" in fails("send", model, camera, "--out", air, "--frames", 1)
    assert PASSWORD not in air.read_text()
    assert succeeds("receive", model, air, "--out", tmp_path / "out")["frames"] == 3
    height, width = read_bgr(tmp_path / "out" / "000003.png").shape[:2]
    assert max(width / 64, height / 48) == 1
