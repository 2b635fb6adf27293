"""The picture quality of `casr-video` and `casr-x2`, on test sets that no training run sees.

python -m benchmarks.video DATA [--write docs/results.md]

DATA holds vid4, vid4-h264/x2, set14 and kodak.
"""

import argparse
from collections.abc import Iterable, Iterator
from pathlib import Path

import cv2
import numpy as np

import edgesr
from benchmarks.tools import markdown, publish, read_video
from edgesr.channels.config import PRESETS
from edgesr.evaluation.damage import damage_picture
from edgesr.evaluation.metrics import bicubic, crop_to_multiple, luma, psnr_db
from edgesr.runtime.media.pictures import find_pictures, read_bgr

SIDE = 256
LONG_RUN = 2000


def _inner_luma(bgr: np.ndarray, border: int) -> np.ndarray:
    return luma(bgr[border:-border, border:-border])


def _errors(model: str, frames: Iterable[np.ndarray], preset: str) -> Iterator[np.ndarray]:
    """Each frame's error in luma, with new damage for each."""
    restore = edgesr.load(model).stream()
    for seed, frame in enumerate(frames):
        target = crop_to_multiple(frame, 4)
        output = restore(*damage_picture(target, PRESETS[preset], seed, 4))
        yield _inner_luma(output, 4) - _inner_luma(target, 4)


def _db(error: np.ndarray) -> float:
    return psnr_db(error, np.zeros_like(error))


def vid4(data: Path, models: list[str]) -> list[list[str]]:
    """PSNR, and flicker: the RMS change of the error from one frame to the next."""
    rows = [["", *PRESETS]]
    for model in models:
        cells = []
        for preset in PRESETS:
            clips = []
            for path in sorted((data / "vid4").glob("*.mkv")):
                errors = np.stack(list(_errors(model, read_video(path), preset)))
                clips.append([np.mean(list(map(_db, errors))), np.diff(errors, axis=0).std()])
            cells.append("{:.2f} / {:.1f}".format(*np.mean(clips, 0)))
        rows.append([f"`{model}`", *cells])
    return rows


def _pan(photo: np.ndarray, speed: float, count: int) -> Iterator[np.ndarray]:
    """To and fro, by whole pixels of the full-size picture."""
    for index in range(count):
        x, y = (
            abs(round(index * pace) % (2 * room) - room)
            for pace, room in zip(
                (speed, speed / 3), np.subtract(photo.shape[1::-1], SIDE), strict=True
            )
        )
        yield photo[y : y + SIDE, x : x + SIDE]


def safety(data: Path, models: list[str]) -> list[list[str]]:
    photos = [read_bgr(path) for path in find_pictures(data / "kodak")[::3]]
    cuts = zip(photos, np.roll(range(len(photos)), 1), strict=True)
    cases = {  # the clips, and how many of their last frames are scored
        "A slow pan, 1.5 px a frame": ([list(_pan(x, 1.5, 16)) for x in photos], 4),
        "Fast motion, 45 px a frame": ([list(_pan(x, 45, 8)) for x in photos], 4),
        "The frame after a cut": ([[*_pan(photos[n], 1.5, 6), *_pan(x, 0, 1)] for x, n in cuts], 1),
        "A still, after 40 frames": ([list(_pan(x, 0, 40)) for x in photos[::2]], 2),
        f"A slow pan, after {LONG_RUN:,} frames": ([list(_pan(photos[0], 1.5, LONG_RUN))], 20),
    }
    rows = [["", "clean", "moderate"]]
    for name, (clips, last) in cases.items():
        gains = []
        for preset in ("clean", "moderate"):
            alone, video = (
                np.mean([list(map(_db, _errors(model, clip, preset)))[-last:] for clip in clips])
                for model in models
            )
            gains.append(f"{video - alone:+.2f}")
        rows.append([name, *gains])
    return rows


def x2(data: Path, model: str) -> list[list[str]]:
    restore, clips = edgesr.load(model).restore, []
    for path in sorted((data / "vid4").glob("*.mkv")):
        scores = []
        coded = read_video(data / f"vid4-h264/x2/{path.stem}.mp4")
        for target, frame in zip(read_video(path), coded, strict=True):
            plain = cv2.resize(frame, None, fx=2, fy=2, interpolation=cv2.INTER_CUBIC)
            outputs = bicubic(frame, 2), plain, restore(frame)
            scores.append([psnr_db(_inner_luma(x, 2), _inner_luma(target, 2)) for x in outputs])
        clips.append(np.mean(scores, 0))
    pillow, opencv, ours = np.mean(clips, 0)
    set14 = edgesr.evaluate(model, data / "set14")
    return [
        ["", "Vid4 through H.264", "Set14, clean"],
        ["Pillow's bicubic", f"{pillow:.2f}", f"{set14['bicubic']['psnr_db']:.2f}"],
        ["OpenCV's bicubic", f"{opencv:.2f}", ""],
        [f"`{model}`", f"{ours:.2f}", f"{set14['psnr_db']:.2f}"],
    ]


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--write", type=Path, help="the page whose tables to replace")
    options, models = parser.parse_args(), ["casr-nano", "casr-video"]
    publish(options.write, "x2", markdown(x2(options.data, "casr-x2")))
    publish(options.write, "vid4", markdown(vid4(options.data, models)))
    publish(options.write, "safety", markdown(safety(options.data, models)))


if __name__ == "__main__":
    main()
