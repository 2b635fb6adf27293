"""The picture link's quality under packet loss: python -m benchmarks.link FOLDER_OF_VIDEOS

`send` codes each clip, played back and forth for 100 frames at 25 a second. A relay passes its
datagrams to the receiver over loopback from frame 40 on, and loses some after that frame. A frame
that never comes repeats the one before. Every seventh of the last 50 frames is scored.
"""

import argparse
import random
import socket
import tempfile
import time
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from itertools import islice
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import av
import cv2
import numpy as np

import edgesr
from benchmarks.tools import Size, markdown, publish
from edgesr.evaluation.metrics import luma, psnr_db
from edgesr.export.locate import locate
from edgesr.runtime.media import picture_link
from edgesr.runtime.media.coding import CLOCK_HZ, Decoded
from edgesr.runtime.media.intake import Intake
from edgesr.runtime.media.locations import parse_source
from edgesr.runtime.media.picture_link import IP_AND_UDP_BYTES, LinkSource
from edgesr.runtime.media.udp import rtp
from edgesr.runtime.media.video import read_frames
from edgesr.runtime.streaming.send import send

FPS, FRAMES, FIRST = 25, 100, 40
SCORED = range(50, FRAMES, 7)
BURST_PACKETS = 5


def free_udp_port() -> int:
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Loss(NamedTuple):
    share: float
    bursts: bool = False

    def __str__(self) -> str:
        return f"{self.share:.0%}{' in bursts' * self.bursts}"

    def draw(self, seed: str) -> Iterator[bool]:
        """Whether each packet is lost. Bursts follow Gilbert's model of two states."""
        rng, lost = random.Random(seed), False
        stays = 1 - 1 / BURST_PACKETS if self.bursts else self.share
        begins = self.share * (1 - stays) / (1 - self.share)
        while True:
            yield (lost := rng.random() < (stays if lost else begins))


class Clip:
    def __init__(self, path: Path, folder: Path) -> None:
        with av.open(path) as video:
            decoded = islice(video.decode(video=0), FRAMES)
            planes = [frame.to_ndarray(format="yuv420p") for frame in decoded]
        planes += planes[-2:0:-1]
        self.name, self.size = path.stem, (planes[0].shape[1], planes[0].shape[0] * 2 // 3)
        self.path = folder / f"{path.stem}.y4m"
        with self.path.open("wb") as file:
            file.write(b"YUV4MPEG2 W%d H%d F%d:1 C420mpeg2\n" % (*self.size, FPS))
            file.writelines(b"FRAME\n" + planes[n % len(planes)].tobytes() for n in range(FRAMES))
        self.scores: dict[tuple, float] = {}
        self.targets = [luma(bgr) for n, bgr in enumerate(read_frames(self.path)) if n in SCORED]


def sent(model: str, bitrate: int, clip: Clip, size: Size | None) -> list[bytes]:
    datagrams = []
    with socket.socket(type=socket.SOCK_DGRAM) as relay, ThreadPoolExecutor(1) as pool:
        relay.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**22)
        relay.bind(("127.0.0.1", 0))
        relay.settimeout(0.2)
        address = f"udp://127.0.0.1:{relay.getsockname()[1]}"
        sender = pool.submit(send, locate(model), str(clip.path), address, size, bitrate=bitrate)
        while True:
            try:
                datagrams.append(relay.recv(2000))
            except TimeoutError:
                if sender.done():
                    sender.result()
                    return datagrams


class _KeepsEveryFrame(LinkSource):
    """The receiver as it is when its model keeps up."""

    def __init__(self, port: int) -> None:
        self.frames: list[Decoded] = []
        self.rounds, self.deadline = 0, None
        super().__init__(parse_source(f"udp://127.0.0.1:{port}"), Intake())

    def _take_datagrams(self, now: float) -> bool:
        self.rounds, self.deadline = self.rounds + 1, self._receiver.deadline
        return super()._take_datagrams(now)

    def _offer(self, decoded: Decoded) -> None:
        self.frames.append(decoded)


def shown(datagrams: list[bytes], losses: Iterator[bool]) -> list[np.ndarray]:
    """What is on the receiver's screen at the time of each scored frame."""
    port, start, passed = free_udp_port(), rtp.parse(datagrams[0]).timestamp, 0

    def number(timestamp: float) -> int:
        return round((round(timestamp) - start) % 2**32 * FPS / CLOCK_HZ)

    with _KeepsEveryFrame(port) as receiver, socket.socket(type=socket.SOCK_DGRAM) as relay:
        for datagram in datagrams:
            frame = number(rtp.parse(datagram).timestamp)
            if frame == FIRST or (frame > FIRST and not next(losses)):
                passed += relay.sendto(datagram, ("127.0.0.1", port)) + IP_AND_UDP_BYTES
                while passed - receiver.counters()["bytes_received"] > 50_000:  # a socket's buffer
                    time.sleep(0.002)
        while receiver.counters()["bytes_received"] < passed:
            time.sleep(0.005)
        last = receiver.rounds
        while receiver.rounds < last + 2 or receiver.deadline:  # it has yet to decode or to wait
            time.sleep(0.005)
    came = {number(frame.time * CLOCK_HZ): frame.pixels for frame in receiver.frames}
    return [came[max(n for n in came if n <= wanted)] for wanted in SCORED]


@cache
def _restorer(model: str) -> Callable[[np.ndarray], np.ndarray]:
    return edgesr.load(model, threads=1).restore


def score(clip: Clip, frames: list[np.ndarray], model: str | None) -> float:
    """Luma PSNR, after the model or else bicubic enlargement."""
    scores = []
    for frame, (index, target) in zip(frames, enumerate(clip.targets), strict=True):
        key = model, index, zlib.crc32(frame)
        if key not in clip.scores:  # many frames escape damage
            large = _restorer(model)(frame) if model else frame
            large = cv2.resize(large, clip.size, interpolation=cv2.INTER_CUBIC)
            clip.scores[key] = psnr_db(luma(large), target)
        scores.append(clip.scores[key])
    return fmean(scores)


def rows(model: str, clips: list[Clip], bitrate: int, losses: list[Loss], seeds: int) -> list:
    table = []
    halved = {"Half size, bicubic": None, f"Half size, `{model}`": model}
    for is_full, ways in ((True, {"Full size": None}), (False, halved)):
        with ThreadPoolExecutor(len(clips)) as pool:
            sizes = [clip.size if is_full else None for clip in clips]
            streams = list(pool.map(partial(sent, model, bitrate), clips, sizes))
        bits = fmean(8 * sum(len(d) + IP_AND_UDP_BYTES for d in stream) for stream in streams)
        rate = f"{bitrate // 1000}k ({bits * FPS / FRAMES / 1000:.0f}k sent)"
        cells = {way: [rate, way] for way in ways}
        for loss in losses:
            scores = {way: np.zeros(seeds if loss.share else 1) for way in ways}
            for clip, stream in zip(clips, streams, strict=True):
                for seed in range(seeds if loss.share else 1):
                    frames = shown(stream, loss.draw(f"{clip.name} {seed}"))
                    for way, enlarger in ways.items():
                        scores[way][seed] += score(clip, frames, enlarger) / len(clips)
            for way, runs in scores.items():
                error = f" ± {runs.std(ddof=1) / seeds**0.5:.2f}" if len(runs) > 1 else ""
                cells[way].append(f"{runs.mean():.2f}{error}")
        table += cells.values()
    return table


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("videos", type=Path)
    parser.add_argument("--model", default="casr-x2")
    parser.add_argument("--kbits", type=int, default=300, help="the rate for all kinds of loss")
    parser.add_argument("--other-kbits", type=int, nargs="*", default=[150, 500, 1000])
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--write", type=Path, help="the page whose table to replace")
    options = parser.parse_args()
    cv2.setNumThreads(1)
    picture_link.IDLE_S = 0.005  # only so that the end of each run is seen sooner
    losses = [Loss(0), Loss(0.05), Loss(0.1), Loss(0.05, True), Loss(0.1, True)]
    table = [["`--bitrate`", "Link", *map(str, losses)]]
    with tempfile.TemporaryDirectory() as folder:
        clips = [Clip(path, Path(folder)) for path in sorted(options.videos.iterdir())]
        for kbits in sorted([options.kbits, *options.other_kbits]):
            tried = losses if kbits == options.kbits else losses[:2]
            found = rows(options.model, clips, 1000 * kbits, tried, options.seeds)
            table += [row + [""] * (len(losses) - len(tried)) for row in found]
    publish(options.write, "link", markdown(table))


if __name__ == "__main__":
    main()
