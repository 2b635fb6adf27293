"""What training on your own pictures, and pruning your own model, do to picture quality.

python -m benchmarks.adapting DATA [--peer MODEL.onnx] [--write docs/results.md]

DATA holds train, kodak, kodak-x4/PRESET and video/car-detection.mp4. Set OMP_NUM_THREADS=1, so
that a minute is a minute of one core.
"""

import argparse
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

import cv2
import numpy as np

import edgesr
from benchmarks.tools import Row, command, markdown, publish, read_video, report_of
from edgesr.channels.config import PRESETS
from edgesr.runtime.media.pictures import find_pictures

LONG_MINUTES, PRUNE_MINUTES = 3, 5


def _write(folder: Path, pictures: Iterable[np.ndarray]) -> Path:
    folder.mkdir()
    for index, picture in enumerate(pictures):
        cv2.imwrite(str(folder / f"{index:03}.png"), picture)
    return folder


def _contour_maps(seed: int) -> Iterator[np.ndarray]:
    """Thin lines on tinted ground, which no training photo or drawing is like."""
    rng = np.random.default_rng(seed)
    while True:
        heights = cv2.resize(rng.random((5, 5)), (384, 384), interpolation=cv2.INTER_CUBIC)
        bands = np.floor(heights * 9)
        edges = cv2.morphologyEx(bands, cv2.MORPH_GRADIENT, np.ones((3, 3))) > 0
        tints = cv2.applyColorMap((bands * 25).clip(0, 255).astype(np.uint8), cv2.COLORMAP_SUMMER)
        tints[edges] = 20, 50, 110
        yield cv2.GaussianBlur(tints, (0, 0), 0.7)


def _pipeline(photos: Path, minutes: float) -> Path:
    out = photos.with_name(f"{photos.name}-run")
    command("pipeline", "--data", photos, "--minutes", minutes, "--out", out)
    return out / "pruned.safetensors"


def _on_kodak(model: Path | str, data: Path, preset: str) -> float:
    inputs = data / "kodak-x4" / preset
    return edgesr.evaluate(model, data / "kodak", inputs, lost="black")["psnr_db"]


def short_run(folder: Path, data: Path) -> Iterator[Row]:
    every = find_pictures(data / "train")
    (photos := folder / "dozen").mkdir()
    for path in every[:: len(every) // 12][:12]:
        shutil.copy(path, photos)
    model = _pipeline(photos, 0.5)
    gains = [_on_kodak(model, data, name) - _on_kodak("casr-nano", data, name) for name in PRESETS]
    yield Row(
        f"`pipeline` for half a minute on 12 photos; Kodak, {', '.join(PRESETS)}",
        ", ".join(f"{gain:+.2f}" for gain in gains),
        "-0.15",
        min(gains) >= -0.15,
    )


def long_runs(folder: Path, data: Path) -> Iterator[Row]:
    frames = list(read_video(data / "video/car-detection.mp4"))[::5]
    kinds = {
        "24 drawn contour maps; 8 others": [
            islice(_contour_maps(seed), count) for seed, count in enumerate((24, 8))
        ],
        "the first half of a fixed camera's clip; its second half": [
            frames[: len(frames) // 2],
            frames[len(frames) // 2 :: 3],
        ],
    }
    for number, (what, (training, testing)) in enumerate(kinds.items()):
        model = _pipeline(_write(folder / f"train-{number}", training), LONG_MINUTES)
        tests, gains = _write(folder / f"test-{number}", testing), []
        for preset in ("clean", "moderate"):
            ours, shipped = (
                report_of("eval", each, "--data", tests, "--channel", preset)["psnr_db"]
                for each in (model, "casr-nano")
            )
            gains.append(ours - shipped)
        yield Row(
            f"`pipeline` for {LONG_MINUTES} minutes on {what}, clean and moderate",
            ", ".join(f"{gain:+.2f}" for gain in gains),
            "over 0",
            min(gains) > 0,
        )


def pruned_peer(folder: Path, data: Path, peer: Path) -> Iterator[Row]:
    pruned = folder / "pruned.onnx"
    command("prune", peer, "--data", data / "train", "--minutes", PRUNE_MINUTES, "--out", pruned)
    gain = _on_kodak(pruned, data, "clean") - _on_kodak(peer, data, "clean")
    what = f"`{peer.name}` after `prune` for {PRUNE_MINUTES} minutes"
    yield Row(f"{what}, against itself unpruned; Kodak", f"{gain:+.2f}", "-0.35", gain >= -0.35)
    report = edgesr.bench(pruned, (320, 180), 20, peer, backend="cpu", threads=1)
    speedup = report["vs"]["latency_ms"]["p50"] / report["latency_ms"]["p50"]
    yield Row("Its speed against the unpruned model's, 320x180", f"{speedup:.2f}x")


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--peer", type=Path, help="a x4 ONNX model to prune")
    parser.add_argument("--write", type=Path, help="the page whose table to replace")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder, data = Path(scratch), options.data
        rows = [*short_run(folder, data), *long_runs(folder, data)]
        rows += pruned_peer(folder, data, options.peer) if options.peer else []
    table = [["What", "Gain in dB", "Target", "Met"], *(row.cells() for row in rows)]
    publish(options.write, "adapting", markdown(table))


if __name__ == "__main__":
    main()
