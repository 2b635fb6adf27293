"""What the benchmarks share: timing in turns, running commands, test footage and tables."""

import json
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import cv2
import numpy as np

from edgesr.evaluation.samples import sample_photos

EDGESR = str(Path(sys.executable).with_name("edgesr"))
Size = tuple[int, int]


class Row(NamedTuple):
    what: str
    measured: str
    target: str = ""
    met: bool | None = None

    def cells(self) -> list[str]:
        return [
            self.what,
            self.measured,
            self.target,
            {True: "yes", False: "**no**", None: ""}[self.met],
        ]


def in_turns(works: list[Callable[[], object]], rounds: int, pause_s: float = 0) -> list[float]:
    """Median seconds of each work, after one warm-up. Turns spread any drift over all alike."""
    times: list[list[float]] = [[] for _ in works]
    for _ in range(rounds + 1):
        for work, spent in zip(works, times, strict=True):
            time.sleep(pause_s)
            started = time.perf_counter()
            work()
            spent.append(time.perf_counter() - started)
    return [median(spent[1:]) for spent in times]


def command(*arguments: object) -> str:
    done = subprocess.run([EDGESR, *map(str, arguments)], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout


def report_of(*arguments: object) -> Any:
    return json.loads(command(*arguments, "--json"))


def peak_mb(*arguments: object) -> float:
    """A command's peak resident memory, on Linux."""
    # A child's own rusage starts from its parent's peak, so the command reports for itself.
    program = (
        "import atexit; atexit.register(lambda: print(open('/proc/self/status').read()));"
        "from edgesr.cli import main; main()"
    )
    status = subprocess.check_output(
        [sys.executable, "-c", program, *map(str, arguments)], text=True, stderr=subprocess.DEVNULL
    )
    return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) * 1024 / 1e6


def frames(size: Size, count: int) -> Iterator[np.ndarray]:
    """A pan across a photo."""
    photo = cv2.imread(str(sample_photos(["coffee.png"])[0]))
    photo = cv2.resize(photo, (size[0] + 100, size[1]), interpolation=cv2.INTER_AREA)
    for index in range(count):
        left = abs(index % 200 - 100)
        yield np.ascontiguousarray(photo[:, left : left + size[0]])


def write_video(path: Path, pictures: Iterable[np.ndarray]) -> Path:
    writer = None
    for picture in pictures:
        writer = writer or cv2.VideoWriter(
            str(path), cv2.VideoWriter.fourcc(*"mp4v"), 30, picture.shape[1::-1]
        )
        writer.write(picture)
    if writer:
        writer.release()
    return path


def read_video(path: Path) -> Iterator[np.ndarray]:
    capture = cv2.VideoCapture(str(path))
    while (frame := capture.read()[1]) is not None:
        yield frame


def markdown(rows: list[list[str]]) -> str:
    lines = [rows[0], ["---"] * len(rows[0]), *rows[1:]]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def publish(page: Path | None, name: str, text: str) -> None:
    """Print `text`, and put it between the page's <!-- name --> and <!-- /name --> lines."""
    print(text, end="\n\n", flush=True)
    if page:
        before, rest = page.read_text().split(f"<!-- {name} -->")
        after = rest.split(f"<!-- /{name} -->")[1]
        page.write_text(f"{before}<!-- {name} -->\n{text}\n<!-- /{name} -->{after}")
