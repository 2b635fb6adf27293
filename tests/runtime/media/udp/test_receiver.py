"""The datagrams of real senders, replayed with faults on a made-up clock."""

import functools
import random
import subprocess

import cv2
import numpy as np
import pytest

from edgesr.runtime.media.libav import Decoder
from edgesr.runtime.media.udp import rtp
from edgesr.runtime.media.udp.jpeg import JpegDecoder
from edgesr.runtime.media.udp.nal import NalJoiner, split_h264
from edgesr.runtime.media.udp.receiver import Receiver
from tests.runtime import support

pytestmark = support.needs_ffmpeg

FRAMES = 30
FFMPEG = "ffmpeg -v error -f lavfi -i testsrc2=s=320x176:r=25:d=1.2 -pix_fmt yuv420p "
X264 = "-c:v libx264 -g 10 -tune zerolatency -threads 1"
X265 = "-c:v libx265 -preset ultrafast -tune zerolatency -x265-params keyint=10:log-level=0"
RTP = "rtp://127.0.0.1:{port}?rtcpport={port}"
GST = (
    "gst-launch-1.0 -q videotestsrc num-buffers=30 horizontal-speed=2 ! "
    "video/x-raw,format=I420,width=320,height=176,framerate=25/1 ! "
)
GST_TUNING = "tune=zerolatency key-int-max=10"
UDPSINK = " ! udpsink host=127.0.0.1 port={port} sync=false"
SENDERS = {
    "h264": f"{FFMPEG}{X264} -f rtp {RTP}",
    "h264 with b-frames": f"{FFMPEG}-c:v libx264 -g 10 -f rtp {RTP}",
    "h265": f"{FFMPEG}{X265} -f rtp {RTP}",
    "jpeg": f"{FFMPEG}-pix_fmt yuvj420p -c:v mjpeg -q:v 3 -huffman default -f rtp {RTP}",
    "ts": f"{FFMPEG}{X264} -f mpegts udp://127.0.0.1:{{port}}",
    "ts of mpeg-2": f"{FFMPEG}-q:v 3 -g 10 -f mpegts udp://127.0.0.1:{{port}}?pkt_size=1316",
    "ts in rtp": f"{FFMPEG}{X265} -f rtp_mpegts {RTP}",
    "gst h264": f"{GST}x264enc {GST_TUNING} ! rtph264pay config-interval=-1{UDPSINK}",
    "gst h265": f"{GST}x265enc {GST_TUNING} speed-preset=ultrafast option-string=open-gop=0 ! "
    f"h265parse ! rtph265pay config-interval=-1{UDPSINK}",
    "gst jpeg": f"{GST}jpegenc ! rtpjpegpay{UDPSINK}",
    "gst ts": f"{GST}x264enc {GST_TUNING} ! mpegtsmux alignment=7{UDPSINK}",
}
NOT_SUPPORTED = {
    "vp8": f"{FFMPEG}-c:v libvpx -deadline realtime -f rtp {RTP}",
    "no parameter sets": f"{FFMPEG}{X264} -flags global_header -f rtp {RTP}",
    "bare h264": f"{FFMPEG}{X264} -f h264 udp://127.0.0.1:{{port}}",
    "sound": "ffmpeg -v error -f lavfi -i sine=d=1 -f mpegts udp://127.0.0.1:{port}",
}
ONE_FRAME_A_MARKER = ["h264", "h265", "jpeg", "gst h264", "gst h265", "gst jpeg"]


@functools.cache
def sent(name):
    command = {**SENDERS, **NOT_SUPPORTED}[name]
    if command.startswith("gst"):
        support.require_gstreamer()
    with support.udp_recorder() as (port, datagrams):
        subprocess.run(command.format(port=port).split(), check=True, capture_output=True)
    return [datagram for datagram in datagrams if datagram[:2] != b"\x80\xc8"]  # but for RTCP


class Link:
    """Gives the receiver a datagram each millisecond, and decodes what comes out."""

    def __init__(self):
        self.receiver, self.now, self.frames, self._decoders = Receiver(), 0, [], {}

    def feed(self, datagrams, sender="a"):
        for datagram in datagrams:
            self.receiver.add(datagram, sender, self.now)
            self.wait(0.001)
        return self

    def wait(self, seconds):
        receiver = self.receiver
        for coded in receiver.due(self.now):
            key = receiver.senders, receiver.codec
            if key not in self._decoders:
                self._decoders[key] = JpegDecoder() if key[1] == "jpeg" else Decoder(key[1])
            self.frames += self._decoders[key].decode(coded)
        self.now += seconds
        return self

    def drain(self):
        return self.wait(1).wait(0)


def same(ours, theirs):
    return len(ours) == len(theirs) > 0 and all(
        np.array_equal(a.pixels, b.pixels) for a, b in zip(ours, theirs, strict=True)
    )


@pytest.mark.parametrize("name", SENDERS)
def test_each_sender_is_recognised_and_gives_its_picture_and_times(name):
    link = Link().feed(sent(name))
    counts = link.receiver.counts
    assert len(link.frames) >= FRAMES - 4 and counts.lost == 0
    assert np.diff([frame.time for frame in link.frames]) == pytest.approx(0.04, abs=0.001)
    # Both patterns are bars: ffmpeg's start with red, and GStreamer's second is yellow.
    x, colour = (68, [0, 255, 255]) if name.startswith("gst") else (25, [0, 0, 255])
    assert link.frames[0].pixels[70, x].tolist() == pytest.approx(colour, abs=30)


@pytest.mark.parametrize("name", ONE_FRAME_A_MARKER)
def test_a_frame_comes_out_with_its_last_packet(name):
    link, markers = Link(), 0
    for datagram in sent(name):
        markers += rtp.parse(datagram).marker
        assert len(link.feed([datagram]).frames) == markers
    assert markers == FRAMES


@pytest.mark.parametrize("name", SENDERS)
def test_a_stream_is_joined_in_the_middle(name):
    whole, joined = Link().feed(sent(name)), Link().feed(sent(name)[len(sent(name)) // 5 :])
    assert same(joined.frames[-6:], whole.frames[-6:])


@pytest.mark.parametrize("name", [*ONE_FRAME_A_MARKER, "ts in rtp"])
def test_reordered_and_repeated_packets_cost_nothing(name):
    rng, first, rest = random.Random(0), sent(name)[:2], sent(name)[2:]
    order = sorted([*range(len(rest)), 5, 9], key=lambda n: n + rng.uniform(0, 6))
    link = Link().feed([*first, *(rest[n] for n in order)]).drain()
    plain = Link().feed(sent(name))
    assert same(link.frames, plain.frames) and link.receiver.counts.lost == 0
    assert link.receiver.counts.ignored == plain.receiver.counts.ignored + 2


@pytest.mark.parametrize("name", SENDERS)
def test_loss_is_counted_and_the_picture_recovers(name):
    datagrams = sent(name)
    lost = {len(datagrams) // 5, len(datagrams) // 3}
    link = Link().feed(d for n, d in enumerate(datagrams) if n not in lost).drain()
    assert link.receiver.counts.lost == 2 and len(link.frames) >= FRAMES // 2
    assert same(link.frames[-3:], Link().feed(datagrams).frames[-3:])


def test_a_lost_slice_is_concealed_from_the_last_frame():
    datagrams = sent("h264")
    keyframe = [n for n, d in enumerate(datagrams) if d[12] & 0x1F == 24][1]
    whole, link = Link().feed(datagrams), Link().feed(datagrams[: keyframe + 2])
    link.feed(datagrams[keyframe + 3 :]).drain()
    assert 18 < cv2.PSNR(link.frames[10].pixels, whole.frames[10].pixels) < 60


@pytest.mark.parametrize(
    "names", [("h264", "h264"), ("h264", "h265"), ("ts", "jpeg"), ("gst jpeg", "ts")]
)
def test_a_sender_that_restarts_at_once_loses_no_frame(names):
    first, second = map(sent, names)
    if first is second:  # with the same source and sequence numbers, as some cameras do
        packets = map(rtp.parse, first)
        second = [p._replace(timestamp=p.timestamp + 10**7).to_bytes() for p in packets]
    link = Link().feed(first)
    before = len(link.frames)
    link.feed(second[: len(second) // 2], "b").drain()
    assert same(link.frames[before:], Link().feed(second[: len(second) // 2]).frames)
    assert (link.receiver.senders, link.receiver.counts.lost) == (2, 0)


def test_a_second_sender_and_noise_do_not_disturb_the_first():
    link, rng = Link(), random.Random(0)
    for ours, theirs in zip(sent("h264"), sent("jpeg"), strict=False):
        link.feed([ours]).feed([theirs, rng.randbytes(rng.randrange(40))], "b")
    assert same(link.frames, Link().feed(sent("h264")[: len(sent("jpeg"))]).frames)


def test_the_wait_grows_for_a_link_that_reorders_further():
    link, datagrams = Link(), sent("h264")
    link.feed(datagrams[:5])
    for at in range(5, 25, 2):
        link.feed([datagrams[at + 1]]).wait(0.05).wait(0).feed([datagrams[at]])
    assert link.receiver.counts.lost == 2  # after waits of 20 and 40 ms


@pytest.mark.parametrize("name", SENDERS)
def test_damaged_and_cut_datagrams_raise_nothing(name):
    rng, link = random.Random(1), Link()
    for datagram in sent(name):
        damaged = bytearray(datagram[: rng.choice([1, 13, 14, 15, 21, 30, 190, *[None] * 7])])
        damaged[rng.randrange(min(len(damaged), 30))] = rng.randrange(256)
        link.feed([bytes(damaged) if rng.random() < 0.5 else datagram])
    before = len(link.drain().frames)
    assert len(link.wait(5).feed(sent("gst jpeg" if name == "h264" else "h264")).frames) > before


@pytest.mark.parametrize(
    "name, advice",
    [
        ("vp8", "RTP of payload type 96"),
        ("no parameter sets", "config-interval"),
        ("bare h264", "neither RTP nor MPEG-TS"),
        ("sound", "MPEG-TS without video"),
    ],
)
def test_anything_else_gets_advice(name, advice):
    link = Link().feed(sent(name)).drain()
    assert not link.frames and advice in link.receiver.advice()


def test_headers_with_extensions_and_padding_and_numbers_that_wrap():
    dressed = []
    for number, datagram in enumerate(sent("h264"), 2**16 - 9):
        plain = rtp.parse(datagram)._replace(sequence=number).to_bytes()
        extras = b"CSRC" + b"\xbe\xde\0\1word"
        dressed.append(b"\xb1" + plain[1:12] + extras + plain[12:] + b"\0\0\3")
    assert same(Link().feed(dressed).frames, Link().feed(sent("h264")).frames)


@pytest.mark.parametrize("quality", [30, 80])
def test_jpeg_with_standard_tables_and_restart_markers_is_exact(quality):
    options = [cv2.IMWRITE_JPEG_QUALITY, quality, cv2.IMWRITE_JPEG_RST_INTERVAL, 2]
    file = cv2.imencode(".jpg", support.noise(64, 32), options)[1].tobytes()
    scan = file[file.index(b"\xff\xda") + 14 : -2]
    payload = bytes([0, 0, 0, 0, 65, quality, 8, 4, 0, 2, 0xFF, 0xFF]) + scan
    (frame,) = Link().feed([rtp.Packet(True, 26, 0, 0, 0, payload).to_bytes()]).frames
    assert np.array_equal(frame.pixels, support.decoded(file))


def test_units_of_any_size_come_back_from_their_packets():
    frame = b"".join(b"\0\0\1\x65" + b"\7" * size for size in (3, 9, 1187, 1188, 2372, 5000, 1))
    payloads, joiner = split_h264(frame), NalJoiner("h264")
    packets = [rtp.Packet(p is payloads[-1], 96, 0, 0, 0, p) for p in payloads]
    assert max(len(packet.to_bytes()) for packet in packets) == 1200
    assert [c.data for packet in packets for c in joiner.add(packet, False)] == [frame]
