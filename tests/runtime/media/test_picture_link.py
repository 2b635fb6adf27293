"""The link over loopback, with ffmpeg and GStreamer at the other end."""

import json
import logging
import socket
import subprocess
import time

import cv2
import numpy as np
import pytest

from edgesr.runtime.common.errors import EdgesrError
from edgesr.runtime.media import picture_link, timing
from edgesr.runtime.media.frames import Frame, Source
from edgesr.runtime.media.libav import Decoder
from edgesr.runtime.media.udp import rtp
from edgesr.runtime.media.udp.receiver import Receiver
from edgesr.runtime.streaming.send import send
from tests.runtime import support
from tests.runtime.bundles import tiny_casr
from tests.runtime.support import (
    background,
    copying,
    free_port,
    noise,
    open_sink,
    open_source,
    read_video,
    udp_recorder,
    wait_until,
    write_video,
)

python = support.python
SCENE = cv2.resize(noise(150, 45), (600, 180), interpolation=cv2.INTER_CUBIC)


def pan(number):
    return np.ascontiguousarray(SCENE[:, 2 * (number % 140) :][:, :320])


def address():
    return f"udp://127.0.0.1:{free_port(socket.SOCK_DGRAM)}"


def camera(fps=25):
    source = Source()
    source.live, source.fps = True, fps
    return source


def sent(count, bitrate=None, period_s=0.04):
    with udp_recorder() as (port, datagrams):  # noqa: SIM117
        with open_sink(f"udp://127.0.0.1:{port}", camera(), bitrate=bitrate) as sink:
            for number in range(count):
                sink.write(Frame(pan(number), "", 0, time=number * period_s))
    return datagrams


def received(datagrams):
    receiver, decoder = Receiver(), Decoder("h264")
    for datagram in datagrams:
        receiver.add(datagram, None, 0)
    coded_frames = [*receiver.due(0), *receiver.due(1)]
    return [frame for coded in coded_frames for frame in decoder.decode(coded)]


@pytest.mark.parametrize("bitrate, fps", [(300_000, 25), (None, 25), (300_000, 60), (300_000, 10)])
def test_the_bit_rate_counts_headers_at_whatever_rate_frames_come(bitrate, fps):
    datagrams = sent(150, bitrate, 1 / fps)
    start = rtp.parse(datagrams[0]).timestamp
    late = [d for d in datagrams if (rtp.parse(d).timestamp - start) % 2**32 >= 50 * 90_000 / fps]
    measured = 8 * sum(len(datagram) + 28 for datagram in late) / (100 / fps)
    assert 0.85 < measured / (bitrate or 1_000_000) < 1.05
    assert max(map(len, datagrams)) <= 1200


def test_each_packet_decodes_alone_and_damage_ends_within_ten_frames():
    datagrams = sent(30)
    assert not any(datagram[12] & 0x1F == 28 for datagram in datagrams)  # no fragments
    starts = [n + 1 for n, datagram in enumerate(datagrams) if rtp.parse(datagram).marker]
    whole, damaged = (
        received(datagrams),
        received(datagrams[: starts[9] + 3] + datagrams[starts[9] + 4 :]),
    )
    scores = [cv2.PSNR(a.pixels, b.pixels) for a, b in zip(whole, damaged, strict=True)]
    assert all(22 < score < 100 for score in scores[10:20]) and min(scores[20:]) > 100


def test_frames_resume_at_the_keyframe_after_a_lost_one():
    datagrams = sent(30)
    stamps = list(dict.fromkeys(rtp.parse(datagram).timestamp for datagram in datagrams))
    frames = received(d for d in datagrams if rtp.parse(d).timestamp != stamps[10])
    for ours, whole in zip(frames[-10:], received(datagrams)[20:], strict=True):
        assert np.array_equal(ours.pixels, whole.pixels)


def test_each_frame_arrives_before_the_next_is_sent_whatever_its_size():
    with open_source(where := address()) as source, open_sink(where, camera()) as sink:
        for number, size in enumerate([(320, 180), (320, 180), (91, 161), (320, 180)]):
            colour = np.full((size[1], size[0], 3), (60, 180, 40 + 20 * number), np.uint8)
            sink.write(Frame(colour, "", number))
            frame = source.read().data
            assert frame.shape[:2] == (size[1] + size[1] % 2, size[0] + size[0] % 2)
            assert frame[9, 9].tolist() == pytest.approx(colour[9, 9], abs=4)
        counters = source.counters()
        assert counters["packets_lost"] == 0 < counters["packets_received"] < counters["bitrate"]
        with pytest.raises(EdgesrError, match="Cannot listen"):
            open_source(where)


def test_data_that_is_not_video_gets_one_message(monkeypatch, caplog):
    monkeypatch.setattr(picture_link, "PUZZLED_S", 0.1)
    port = free_port(socket.SOCK_DGRAM)
    with open_source(f"udp://localhost:{port}"), socket.socket(type=socket.SOCK_DGRAM) as sender:
        wait_until(lambda: sender.sendto(b"ESPL\1", ("127.0.0.1", port)) and caplog.text, "advice")
    (record,) = [record for record in caplog.records if record.levelno == logging.WARNING]
    assert "neither RTP nor MPEG-TS" in record.message and "older edgesr" in record.message


@pytest.mark.parametrize("spec", ["udp://127.0.0.1", "udp://:5600", "udp://127.0.0.1:99999"])
def test_bad_addresses_show_the_form(spec):
    with pytest.raises(EdgesrError, match="udp://HOST:PORT"):
        open_source(spec)


SDP = "v=0\nc=IN IP4 127.0.0.1\nm=video {port} RTP/AVP 96\na=rtpmap:96 H264/90000\n"
RECEIVERS = {
    "ffmpeg": "ffmpeg -protocol_whitelist file,udp,rtp -localaddr 127.0.0.1 -analyzeduration 1 "
    "-i link.sdp -frames:v 1 seen.png",
    "gstreamer": "gst-launch-1.0 udpsrc address=127.0.0.1 port={port} "
    "caps=application/x-rtp,encoding-name=H264,clock-rate=90000 ! rtph264depay ! avdec_h264 ! "
    "videoconvert ! pngenc snapshot=true ! filesink location=seen.png",
}


@support.needs_ffmpeg
@pytest.mark.parametrize("name", RECEIVERS)
def test_stock_programs_receive_the_link(python, tmp_path, name):
    support.require_gstreamer()
    port = free_port(socket.SOCK_DGRAM)
    (tmp_path / "link.sdp").write_text(SDP.format(port=port))
    support.ffmpeg("-f", "lavfi", "-i", "color=0x28B43C:s=64x36:d=60", tmp_path / "in.mkv")
    with background(
        copying(python, (tmp_path / "in.mkv", f"udp://127.0.0.1:{port}")), tmp_path / "log"
    ):
        command = RECEIVERS[name].format(port=port).split()
        options = {"stdin": subprocess.DEVNULL, "timeout": support.DEADLINE_S}
        subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, **options)
    seen = cv2.imread(str(tmp_path / "seen.png"))
    assert seen.shape == (36, 64, 3) and seen[9, 9].tolist() == pytest.approx([60, 180, 40], abs=6)


def through_gstreamer(tmp_path, datagrams, count, **options):
    """The frames and report of JetPack 4's receiver, which must keep up packet by packet."""
    support.require_gstreamer()
    port, log, out = free_port(socket.SOCK_DGRAM), tmp_path / "log", tmp_path / "out"
    job = f"udp://127.0.0.1:{port}", out, {"frames": count, **options}
    with (
        background(copying(support.SYSTEM_PYTHON, job), log) as receiver,
        socket.socket(type=socket.SOCK_DGRAM) as sender,
    ):
        wait_until(lambda: "Listening" in log.read_text(), "the receiver")
        markers = 0
        for datagram in datagrams:
            sender.sendto(datagram, ("127.0.0.1", port))
            markers += rtp.parse(datagram).marker
            wait_until(lambda n=markers: len(list(out.glob("0*.png"))) == n, "the frame")
        assert receiver.wait(support.DEADLINE_S) == 0
    frames = [cv2.imread(str(path)) for path in sorted(out.iterdir())]
    return frames, json.loads(log.read_text().splitlines()[-1])


def test_gstreamer_conceals_as_pyav_does_and_holds_no_frame_back(tmp_path):
    datagrams = sent(12)
    starts = [n + 1 for n, datagram in enumerate(datagrams) if rtp.parse(datagram).marker]
    del datagrams[starts[9] + 3]
    frames, report = through_gstreamer(tmp_path, datagrams, 12)
    assert report["packets_lost"] == 1
    for ours, theirs in zip(frames, received(datagrams), strict=True):
        assert cv2.PSNR(ours, theirs.pixels) > 40


def test_the_hardware_decoder_is_used_only_when_asked(tmp_path):
    for hardware in (False, True):
        (folder := tmp_path / str(hardware)).mkdir()
        (frame,), _ = through_gstreamer(folder, sent(1), 1, jetson=True, hardware=hardware)
        assert (np.ptp(frame, axis=2).max() < 3) == hardware  # its stand-in takes the colour out


@pytest.mark.parametrize(
    "scale, fixed, source, size, expected",
    [
        (2, None, (720, 576), None, (360, 288)),
        (2, None, (1920, 1080), None, (640, 360)),
        (2, None, (640, 360), None, (640, 360)),
        (4, None, (1280, 720), None, (320, 180)),
        (2, (64, 36), (1280, 720), None, (64, 36)),
        (2, None, (720, 576), (500, 500), (500, 400)),
    ],
)
def test_send_sizes_frames_for_the_receivers_model(tmp_path, scale, fixed, source, size, expected):
    bundle, clip = tiny_casr(tmp_path, fixed, scale), write_video(tmp_path / "a.avi", 1, source)
    with udp_recorder() as (port, datagrams):
        send(bundle, str(clip), f"udp://127.0.0.1:{port}", size)
    assert received(datagrams)[0].pixels.shape[1::-1] == expected


def test_fps_paces_a_file_and_keeps_every_frame(tmp_path):
    clip = write_video(tmp_path / "a.avi", 5, fps=1000)
    with udp_recorder() as (port, datagrams):
        report = send(tiny_casr(tmp_path), str(clip), f"udp://127.0.0.1:{port}", fps=10)
    assert report["seconds"] >= 0.4 and len(read_video(clip)[0]) == report["frames"]
    assert np.diff([frame.time for frame in received(datagrams)]) == pytest.approx([0.1] * 4)


def test_fps_thins_out_a_live_source(tmp_path):
    where, clip = address(), write_video(tmp_path / "a.avi", 6000, fps=100)
    sender = support.command_line("send", tiny_casr(tmp_path / "m").folder, clip, "--out", where)
    with background(sender, tmp_path / "log"):
        started = time.monotonic()
        report = send(tiny_casr(tmp_path), where, address(), frames=6, fps=5)
    assert time.monotonic() - started >= 1.2 and report["fps"] <= 5 and report["dropped"]


def test_a_senders_clock_is_followed_until_it_jumps():
    clock = timing.SenderClock()
    pairs = [(7, 100), (7.04, 100.3), (7.08, 100.31), (2, 101), (2.04, 101.1), (900, 101.2)]
    expected = [100, 100.04, 100.08, 101, 101.04, 101.2]
    assert [clock.local(*pair) for pair in pairs] == pytest.approx(expected)
