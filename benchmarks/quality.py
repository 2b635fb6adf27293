"""The picture quality of the shipped models, on test sets that no training run sees.

python -m benchmarks.quality DATA [--write docs/results.md]

DATA holds kodak, set5 and set14, with their low-resolution pictures in kodak-x4/PRESET, set5-x4 and
set14-x4.
"""

import argparse
from collections.abc import Callable, Iterator
from pathlib import Path

import cv2
import numpy as np

import edgesr
from benchmarks.tools import markdown, publish
from edgesr.channels.config import PRESETS, PictureLink, SymbolLink
from edgesr.evaluation.damage import damage_picture, damage_samples
from edgesr.evaluation.metrics import bicubic, luma, psnr_db
from edgesr.runtime.media.pictures import find_pictures, read_bgr

SNRS_DB = [-5.0, 1.0, 4.0, 7.0, 13.0, 19.0]


def restoration(data: Path) -> list[list[str]]:
    models = {f"`{name}`": name for name in ("casr-teacher", "casr-nano")}
    sets = {f"Kodak {name}": ("kodak", f"kodak-x4/{name}") for name in PRESETS}
    sets |= {"Set5": ("set5", "set5-x4"), "Set14": ("set14", "set14-x4")}
    scores = {
        name: [
            edgesr.evaluate(model, data / target, data / low_res, lost="black")
            for target, low_res in sets.values()
        ]
        for name, model in models.items()
    }
    scores = {"Bicubic": [report["bicubic"] for report in scores["`casr-nano`"]], **scores}
    rows = [
        [name, *("{psnr_db:.2f} / {ssim:.3f}".format(**each) for each in row)]
        for name, row in scores.items()
    ]
    return [["", *sets], *rows]


def _inputs() -> Iterator[tuple[str, Callable[[np.ndarray, int], np.ndarray]]]:
    def link(**settings: object) -> Callable[[np.ndarray, int], np.ndarray]:
        return lambda photo, seed: damage_picture(
            photo, PictureLink.model_validate(settings), seed, 4
        )[0]

    def camera(how: int, quality: int | None = None) -> Callable[[np.ndarray, int], np.ndarray]:
        def make(photo: np.ndarray, _: int) -> np.ndarray:
            low_res = cv2.resize(photo, None, fx=0.25, fy=0.25, interpolation=how)
            file = cv2.imencode(".jpg", low_res, [cv2.IMWRITE_JPEG_QUALITY, quality or 100])[1]
            return cv2.imdecode(file, cv2.IMREAD_COLOR) if quality else low_res

        return make

    yield "Any link in the range", link(k_db=(8, 30), snr_db=(8, 40), loss=(0, 0.15))
    yield "The range's worst corner", link(k_db=8, snr_db=8, loss=0.15, blocks=[16])
    yield "Only 15% loss", link(loss=0.15)
    yield "Only fading, K = 8 dB", link(k_db=8)
    yield "Camera: pixel binning", camera(cv2.INTER_AREA)
    yield "Camera: aliased", camera(cv2.INTER_LINEAR)
    for quality in (90, 60, 30):
        yield f"JPEG at quality {quality}", camera(cv2.INTER_AREA, quality)


def robustness(photos: list[np.ndarray]) -> list[list[str]]:
    restorer = edgesr.load("casr-nano")
    rows = [["Input", "Inpainting and bicubic", "`casr-nano`", "Least gain on a picture"]]
    for name, make in _inputs():
        pairs = []
        for seed, photo in enumerate(photos):
            low_res = make(photo, seed)
            holes = cv2.morphologyEx(
                (low_res.max(2) == 0).view(np.uint8), cv2.MORPH_OPEN, np.ones((7, 7), np.uint8)
            )
            outputs = (
                bicubic(cv2.inpaint(low_res, holes, 3, cv2.INPAINT_TELEA), 4),
                restorer.restore(low_res, "black"),
            )
            pairs.append(
                [psnr_db(luma(output[4:-4, 4:-4]), luma(photo[4:-4, 4:-4])) for output in outputs]
            )
        rows.append(
            [name, *(f"{mean:.2f}" for mean in np.mean(pairs, 0)), f"{np.diff(pairs).min():+.2f}"]
        )
    return rows


def codec(data: Path, photos: list[np.ndarray]) -> list[list[str]]:
    def row(name: str, values: list[float]) -> list[str]:
        return [name, *(f"{value:.2f}" for value in values)]

    rows = [["", *(f"{snr:g} dB" for snr in SNRS_DB)]]
    cases = {
        "AWGN": ("none", 0),
        "Rayleigh, equalised": ("rayleigh", 0),
        "AWGN, 10% lost": ("none", 0.1),
    }
    for name, (fading, loss) in cases.items():
        points = edgesr.evaluate(
            "cbjscc-nano", data / "kodak", snrs_db=SNRS_DB, fadings=[fading], loss=loss
        )["points"]
        rows.append(row(f"`cbjscc-nano`, {name}", [point["psnr_db"] for point in points]))
        if not loss:
            rows.append(
                row(
                    f"JPEG at capacity, {name.split(',')[0]}",
                    [point["jpeg_at_capacity"]["psnr_db"] for point in points],
                )
            )
    coder = edgesr.load_codec("cbjscc-nano")
    for size in [(64, 64), (320, 180), (1920, 1080)]:
        scores = []
        for seed, photo in enumerate(photos[::4]):
            picture = cv2.resize(photo, size, interpolation=cv2.INTER_AREA)
            symbols = coder.encode(picture)
            heard = (
                damage_samples(symbols, SymbolLink(snr_db=(snr, snr)), seed) for snr in SNRS_DB
            )
            scores.append([psnr_db(coder.decode(each, size), picture) for each in heard])
        rows.append(
            row(
                "`cbjscc-nano`, AWGN, every fourth picture resized to {}x{}".format(*size),
                np.mean(scores, 0),
            )
        )
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--write", type=Path, help="the page whose tables to replace")
    options = parser.parse_args()
    photos = [read_bgr(path) for path in find_pictures(options.data / "kodak")]
    publish(options.write, "restoration", markdown(restoration(options.data)))
    publish(options.write, "robustness", markdown(robustness(photos)))
    publish(options.write, "codec", markdown(codec(options.data, photos)))


if __name__ == "__main__":
    main()
