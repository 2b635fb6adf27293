"""Narrow-range 16-bit frames against bicubic: python -m benchmarks.thermal FOLDER [MODEL].

Grey photos, squeezed into 500 counts, stand in for a thermal camera.
"""

import sys
from pathlib import Path

import cv2
import numpy as np

import edgesr
from edgesr.runtime.inference.narrow_range import resized
from edgesr.runtime.media.pictures import find_pictures, read_bgr

SCENES = {"sharp": (0, 0), "sharp, noisy": (0, 5), "soft": (3, 0), "soft, noisy": (3, 5)}
SCENES |= {"out of focus": (15, 0), "out of focus, noisy": (15, 5)}
"""The sigma of the blur in output pixels, and of the noise in counts."""


def main(folder: str, model: str = "casr-nano") -> None:
    restorer, rng = edgesr.load(model, threads=1), np.random.default_rng(0)
    scale = restorer.bundle.scale
    photos = [np.float32(read_bgr(path)[:384, :384, 1]) for path in find_pictures(Path(folder))]

    def restore(low_res: np.ndarray) -> np.ndarray:
        return restorer.restore(low_res.astype(np.uint16).repeat(3, 2))[..., :1] * 1.0

    for name, (blur, noise) in SCENES.items():
        gains, flickers = [], []
        for photo in photos:
            soft = cv2.GaussianBlur(photo, (0, 0), blur) if blur else photo
            target = cv2.normalize(soft, None, 7400, 7900, cv2.NORM_MINMAX)[..., None]
            low_res = resized(target, 1 / scale)
            low_res = np.rint(low_res + rng.normal(0, noise, low_res.shape))
            ours, bicubic = restore(low_res), np.rint(resized(low_res, scale))
            gains.append(
                10 * np.log10(np.mean((bicubic - target) ** 2) / np.mean((ours - target) ** 2))
            )
            low_res[:8, :8] = 30000  # a flame comes into view, far from the right half
            flickers.append(abs((restore(low_res) - ours)[:, ours.shape[1] // 2 :].mean()))
        print(
            f"{name:20} over bicubic: mean {np.mean(gains):+.2f} dB, worst {min(gains):+.2f} dB; "
            f"shift of brightness by a flame: {max(flickers):.3f} counts at most"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
