"""What each interface adds to the work that it cannot avoid. Threads are left at the default."""

import os
import re
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median
from urllib.request import ProxyHandler, Request, build_opener

import cv2
import numpy as np
import onnxruntime as ort

import edgesr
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

ROUNDS, CLIENTS = 3, 4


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
        write_video(folder / "bare.mp4", map(restorer.restore, read_video(video)))
        bare = time.perf_counter() - started
        pairs.append(
            (report_of("run", "casr-nano", video, "--out", folder / "out.mp4")["seconds"], bare)
        )
    return _overhead("`run` on a video, {}x{}".format(*size), pairs, count)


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
    yield from (serve(*case) for case in [((320, 180), 40), ((640, 360), 12)])
    for case in [((320, 180), 200), ((768, 512), 40)]:
        yield from (radio(folder, *case, split) for split in (False, True))
    yield from start_up(folder)
