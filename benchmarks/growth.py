"""How memory and time grow with the input, and how long training waits for data."""

import subprocess
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import cv2

from benchmarks.link import free_udp_port
from benchmarks.tools import Row, Size, command, frames, in_turns, peak_mb, report_of, write_video
from edgesr.evaluation.samples import TRAINING, sample_photos


def _pictures(folder: Path, size: Size, count: int) -> Path:
    folder = folder / "{}-of-{}x{}".format(count, *size)
    folder.mkdir(exist_ok=True)
    for index, frame in enumerate(frames(size, count)):
        cv2.imwrite(str(folder / f"{index}.jpg"), frame)
    return folder


def _video(folder: Path, size: Size, count: int) -> Path:
    return write_video(folder / "{}-of-{}x{}.mp4".format(count, *size), frames(size, count))


def _run(source: Path) -> tuple[object, ...]:
    return "run", "casr-nano", source, "--out", source.with_name(f"out-{source.name}")


def _relay_peak_mb(folder: Path, count: int) -> float:
    into, out = (f"udp://127.0.0.1:{free_udp_port()}" for _ in range(2))
    clip = _video(folder, (96, 54), 100)
    camera = [
        "ffmpeg",
        "-v",
        "error",
        "-nostdin",
        "-readrate",
        "10",
        "-stream_loop",
        "-1",
        "-i",
        clip,
    ]
    camera += ["-c:v", "libx264", "-g", "10", "-tune", "zerolatency", "-f", "rtp", "rtp" + into[3:]]
    with subprocess.Popen(camera, stdout=subprocess.DEVNULL) as sender:
        try:
            return peak_mb("run", "casr-video", into, "--out", out, "--frames", count)
        finally:
            sender.kill()


def flat_memory(folder: Path) -> Iterator[Row]:
    ways = {
        "file to file": lambda count: peak_mb(*_run(_video(folder, (96, 54), count))),
        "UDP to UDP, `casr-video`": partial(_relay_peak_mb, folder),
    }
    for name, measure in ways.items():
        short, long = measure(500), measure(10_000)
        yield Row(
            f"Memory after 500 and 10,000 frames, 96x54, {name}",
            f"{short:.0f} and {long:.0f} MB",
            "flat",
            long < 1.05 * short,
        )


def memory(folder: Path) -> Iterator[Row]:
    usual = peak_mb(*_run(_video(folder, (320, 180), 100)))
    yield Row("Memory of `run`, 320x180 video", f"{usual:.0f} MB", "300 MB", usual < 300)
    yield from flat_memory(folder)
    large = peak_mb(*_run(_pictures(folder, (3840, 2160), 1)))
    yield Row("Memory of `run`, one 3840x2160 picture", f"{large:.0f} MB", "1500 MB", large < 1500)


def scaling(folder: Path) -> Iterator[Row]:
    cases = {
        "pixels (640x360 up)": (
            _pictures(folder, (640, 360), 1),
            _pictures(folder, (2024, 1138), 1),
        ),
        "frames (30 up)": (_video(folder, (320, 180), 30), _video(folder, (320, 180), 300)),
        "files (20 up)": (_pictures(folder, (320, 180), 20), _pictures(folder, (320, 180), 200)),
    }
    for name, sources in cases.items():
        low_res, large = in_turns([partial(command, *_run(source)) for source in sources], 1)
        yield Row(
            f"Time of the `run` command at ten times the {name}",
            f"{large / low_res:.1f}x",
            "11x",
            large <= 11 * low_res,
        )


def data_wait(folder: Path, device: str = "cpu") -> Iterator[Row]:
    (folder / "photos").mkdir(exist_ok=True)
    for path in sample_photos(TRAINING):
        (folder / "photos" / path.name).write_bytes(path.read_bytes())
    for recipe in ("casr-nano", "cbjscc-nano"):
        options = ["--data", folder / "photos", "--steps", 80, "--device", device]
        entry = report_of(
            "train", recipe, *options, "--out", folder / f"{recipe}-{device}.safetensors"
        )
        share = entry["data_share"]
        yield Row(
            f"Share of a `{recipe}` training step spent on data; {entry['device']}",
            f"{share:.1%}",
            "10%",
            share < 0.1,
        )
