"""What each interface adds to the work that it cannot avoid. Threads are left at the default."""

import itertools
import os
import re
import socket
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from queue import SimpleQueue
from statistics import median
from threading import Event
from urllib.request import ProxyHandler, Request, build_opener

import av
import cv2
import numpy as np
import onnxruntime as ort

import edgesr
from benchmarks.link import free_udp_port
from benchmarks.tools import (
    EDGESR,
    Row,
    Size,
    command,
    frames,
    in_turns,
    read_video,
    report_of,
    write_video,
)
from edgesr.export.locate import locate
from edgesr.runtime.media.coding import CLOCK_HZ, LINK_PRESET, x264_for_link
from edgesr.runtime.media.frames import Frame, Pacer, Sink, Source
from edgesr.runtime.media.intake import Intake
from edgesr.runtime.media.locations import parse_source
from edgesr.runtime.media.picture_link import LinkSink, LinkSource
from edgesr.runtime.media.udp import rtp
from edgesr.runtime.media.udp.nal import split_h264
from edgesr.runtime.streaming.loop import run_loop
from edgesr.runtime.streaming.restoring import preparing, restoring

ROUNDS, CLIENTS = 3, 4
LINK_FPS, LINK_BITRATE = 2, 80_000
"""Slow enough to take turns, with as many bits a frame as 1 Mbit/s has at 25 a second."""


def _overhead(what: str, pairs: list[tuple[float, float]], count: int, most: float = 0.15) -> Row:
    """From (seconds through the interface, seconds of the bare work) for `count` frames."""
    ours, bare = (1000 * median(side) / count for side in zip(*pairs, strict=True))
    extra = ours / bare - 1
    return Row(
        what,
        f"{extra:+.0%} ({ours:.1f} against {bare:.1f} ms a frame)",
        f"+{most:.0%}",
        extra <= most,
    )


def api(size: Size) -> Row:
    restorer, (frame,) = edgesr.load("casr-nano"), frames(size, 1)
    session = ort.InferenceSession(
        locate("casr-nano").graphs["model"].onnx, providers=["CPUExecutionProvider"]
    )
    feed = {"picture": cv2.dnn.blobFromImage(frame, 1 / 255, swapRB=True)}
    feed["lost"] = np.zeros_like(feed["picture"][:, :1])
    count = max(2, 1_000_000 // frame[:, :, 0].size)

    def through_api() -> None:
        for _ in range(count):
            restorer.restore(frame)

    def bare() -> None:
        for _ in range(count):
            session.run(None, feed)

    # The bare session's threads go on spinning, and must not do so during the API's turn.
    ours, theirs = in_turns([through_api, bare], 15, pause_s=0.2)
    return _overhead(
        "Python API against bare inference, {}x{}".format(*size), [(ours, theirs)], count, 0.1
    )


def run_video(folder: Path, size: Size, count: int) -> Row:
    video, restorer, pairs = write_video(folder / "in.mp4", frames(size, count)), edgesr.load(), []
    for _ in range(ROUNDS):
        started = time.perf_counter()
        with av.open(video) as source, av.open(folder / "bare.mp4", "w") as out:
            stream = out.add_stream("libx264", 30, {"preset": "veryfast", "crf": "18", "bf": "0"})
            stream.codec_context.width, stream.codec_context.height = 4 * size[0], 4 * size[1]
            for frame in source.decode(video=0):
                large = restorer.restore(frame.to_ndarray(format="bgr24"))
                out.mux(stream.encode(av.VideoFrame.from_ndarray(large, format="bgr24")))
            out.mux(stream.encode(None))
        bare = time.perf_counter() - started
        pairs.append(
            (report_of("run", "casr-nano", video, "--out", folder / "out.mp4")["seconds"], bare)
        )
    return _overhead("`run` on a video, {}x{}".format(*size), pairs, count)


def against_bench(folder: Path, size: Size, count: int) -> Iterator[Row]:
    """On one thread, as `bench` leaves out video coding, which `run` does on another core."""
    video, restorer = write_video(folder / "in.mp4", frames(size, count)), edgesr.load(threads=1)
    job = "run", "casr-nano", video, "--out", folder / "one-thread.mp4", "--threads", 1
    (frame,), ran, called = frames(size, 1), [], []
    for _ in range(ROUNDS):
        through_run = report_of(*job)["seconds"]
        fixed = count * edgesr.bench("casr-nano", size, count, threads=1)["latency_ms"]["p50"] / 1e3
        (through_api,) = in_turns([lambda: restorer.restore(frame)], count)
        ran.append((through_run, fixed))
        called.append((count * through_api, fixed))
    for name, pairs in {"`run`": ran, "Python API": called}.items():
        what = "{} against `bench`'s fixed-size graph, {}x{}".format(name, *size)
        yield _overhead(what, pairs, count, 0.05)


class _Arrivals(Sink):
    def __init__(self) -> None:
        self.times: SimpleQueue[float] = SimpleQueue()

    def write(self, frame: Frame) -> None:
        self.times.put(time.perf_counter())


def link_delay(model: str, size: Size, count: int) -> Row:
    """From a frame entering our sender to its restored copy leaving our receiver's loop."""
    restorer, pairs = edgesr.load(model), []
    coder, decoder = _coder(size), av.CodecContext.create("h264", "r")
    decoder.thread_count, restore = 1, restorer.stream()
    where, camera = parse_source(f"udp://127.0.0.1:{free_udp_port()}"), Source()
    camera.live, camera.fps, arrivals, stop = True, LINK_FPS, _Arrivals(), Event()
    with (
        LinkSource(where, Intake()) as receiver,
        LinkSink(where, camera, LINK_BITRATE) as sender,
        ThreadPoolExecutor(1) as pool,
    ):
        work, prepare = restoring(restorer), preparing(restorer)
        pool.submit(run_loop, receiver, work, arrivals, stop, prepare=prepare)
        try:
            for index, frame in enumerate(frames(size, count)):
                started = time.perf_counter()
                sender.write(Frame(frame, "", 0, time=index / LINK_FPS))
                through = arrivals.times.get(timeout=60) - started
                started = time.perf_counter()
                (packet,) = coder.encode(av.VideoFrame.from_ndarray(frame, format="bgr24"))
                restore(decoder.decode(packet)[0].to_ndarray(format="bgr24"))
                pairs.append((through, time.perf_counter() - started))
        finally:
            stop.set()
    return _overhead(
        "Delay from sender to restored frame, `{}`, {}x{}".format(model, *size), pairs, 1
    )


def _coder(size: Size) -> av.VideoCodecContext:
    """The link's encoder, with nothing around it."""
    coder = av.CodecContext.create("libx264", "w")
    coder.width, coder.height = size
    coder.pix_fmt, coder.framerate, coder.thread_count = "yuv420p", LINK_FPS, 1
    coder.bit_rate, parameters = LINK_BITRATE, x264_for_link(LINK_BITRATE)
    coder.options = {"preset": LINK_PRESET, "tune": "zerolatency", "x264-params": parameters}
    return coder


def run_udp(size: Size, count: int, threads: int | None = None) -> Row:
    """The delay from a frame's first packet going in to its restored copy's last coming out.

    Each frame is sent after the one before has come back, so a frame held back would hang this.
    """
    coder, restorer = _coder(size), edgesr.load(threads=threads)
    pictures = (av.VideoFrame.from_ndarray(f, format="bgr24") for f in frames(size, count))
    coded = [bytes(coder.encode(picture)[0]) for picture in pictures]
    decoder, coder = av.CodecContext.create("h264", "r"), _coder((4 * size[0], 4 * size[1]))
    decoder.thread_count, port, numbers, pairs = 1, free_udp_port(), itertools.count(), []
    turns = Pacer(2 * LINK_FPS)
    with socket.socket(type=socket.SOCK_DGRAM) as ours:
        ours.bind(("127.0.0.1", 0))
        ours.settimeout(60)
        line = [EDGESR, "run", "casr-nano", f"udp://127.0.0.1:{port}", f"--bitrate={LINK_BITRATE}"]
        line += [f"--out=udp://127.0.0.1:{ours.getsockname()[1]}"]
        line += [f"--threads={threads}"] if threads else []
        with subprocess.Popen(line, stderr=subprocess.PIPE, text=True) as run:
            try:
                next(said for said in run.stderr if "Running" in said)
                for index, frame in enumerate(coded):
                    turns.wait()
                    started, payloads = time.perf_counter(), split_h264(frame)
                    for payload in payloads:
                        fields = 96, next(numbers), index * CLOCK_HZ // LINK_FPS, 1, payload
                        packet = rtp.Packet(payload is payloads[-1], *fields)
                        ours.sendto(packet.to_bytes(), ("127.0.0.1", port))
                    while not rtp.parse(ours.recv(2000)).marker:
                        pass
                    through = time.perf_counter() - started
                    turns.wait()
                    started, (low_res,) = time.perf_counter(), decoder.decode(av.Packet(frame))
                    large = restorer.restore(low_res.to_ndarray(format="bgr24"))
                    coder.encode(av.VideoFrame.from_ndarray(large, format="bgr24"))
                    pairs.append((through, time.perf_counter() - started))
            finally:
                run.terminate()
    return _overhead("`run` from UDP to UDP, packets in to out, {}x{}".format(*size), pairs, 1)


def serve(size: Size, count: int) -> Row:
    uploads = [cv2.imencode(".png", frame)[1].tobytes() for frame in frames(size, count)]
    restorer, opener, pairs = edgesr.load(), build_opener(ProxyHandler({})), []
    with subprocess.Popen(
        [EDGESR, "serve", "casr-nano", "--port", "0"], stderr=subprocess.PIPE, text=True
    ) as server:
        try:
            address = next(
                found[0] for line in server.stderr if (found := re.search(r"http://[\d.:]+", line))
            )

            def post(upload: bytes) -> bytes:
                return opener.open(
                    Request(f"{address}/restore", upload, {"Content-Type": "image/png"}), timeout=60
                ).read()

            def load() -> None:
                with ThreadPoolExecutor(CLIENTS) as clients:
                    list(clients.map(post, uploads))

            def bare() -> None:
                for upload in uploads:
                    cv2.imencode(
                        ".png", restorer.restore(cv2.imdecode(np.frombuffer(upload, np.uint8), 1))
                    )

            pairs.append(tuple(in_turns([load, bare], ROUNDS)))
        finally:
            server.terminate()
    return _overhead(f"`serve`, PNG from {CLIENTS} clients, {size[0]}x{size[1]}", pairs, count)


def radio(folder: Path, size: Size, count: int, split: bool) -> Row:
    """Both ends run here. With `split`, each takes half of the cores and not all of them."""
    threads = ["--threads", max((os.cpu_count() or 1) // 2, 1)] if split else []
    video, codec, pairs = (
        write_video(folder / "in.mp4", frames(size, count)),
        edgesr.load_codec(),
        [],
    )
    address = f"ipc://{folder}/air"
    for _ in range(ROUNDS):
        started = time.perf_counter()
        write_video(
            folder / "bare.mp4",
            (codec.decode(codec.encode(frame), size) for frame in read_video(video)),
        )
        bare = time.perf_counter() - started
        with ThreadPoolExecutor(1) as sender:
            sent = sender.submit(command, "send", "cbjscc-nano", video, "--out", address, *threads)
            options = [
                "--out",
                folder / "out.mp4",
                "--frames",
                count,
                "--timeout",
                30,
                "--force",
                *threads,
            ]
            pairs.append(
                (count / report_of("receive", "cbjscc-nano", address, *options)["fps"], bare)
            )
            sent.result()
    return _overhead(
        f"`send` into `receive`, {size[0]}x{size[1]}{', half of the cores each' * split}",
        pairs,
        count,
    )


def start_up(folder: Path) -> Iterator[Row]:
    cv2.imwrite(str(folder / "one.png"), next(frames((320, 180), 1)))
    one = ("run", "casr-nano", folder / "one.png", "--out", folder / "large.png")
    helping, running = in_turns([lambda: command("--help"), lambda: command(*one)], 5)
    yield Row("`edgesr --help`", f"{helping:.2f} s", "0.3 s", helping <= 0.3)
    yield Row("`run` on one 320x180 picture", f"{running:.2f} s", "1 s", running <= 1)


def overheads(folder: Path) -> Iterator[Row]:
    yield from (api(size) for size in [(320, 180), (853, 480)])
    yield from (run_video(folder, *case) for case in [((320, 180), 120), ((640, 360), 30)])
    yield from against_bench(folder, (320, 180), 400)
    yield run_udp((320, 180), 40)
    yield link_delay("casr-x2", (640, 360), 100)
    yield from (serve(*case) for case in [((320, 180), 40), ((640, 360), 12)])
    for case in [((320, 180), 200), ((768, 512), 40)]:
        yield from (radio(folder, *case, split) for split in (False, True))
    yield from start_up(folder)
