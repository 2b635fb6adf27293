"""Scoring a codec against SNR, beside the paper and beside JPEG at channel capacity."""

from fractions import Fraction
from functools import cache
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from edgesr.channels.config import Fading, SymbolLink
from edgesr.evaluation.batch import Options, each_file, pictures_in, read_target
from edgesr.evaluation.damage import damage_samples
from edgesr.evaluation.metrics import Score, mean_score, psnr_db, score_rgb
from edgesr.runtime.bundle import Bundle
from edgesr.runtime.common.errors import EdgesrError
from edgesr.runtime.inference.codec import Codec
from edgesr.runtime.inference.ratios import halvings_for, ratios_of

DEFAULT_SNRS_DB = [1.0, 4.0, 7.0, 13.0, 19.0]
DEFAULT_FADINGS: list[Fading] = ["none", "rayleigh"]
FADING_DRAWS = 4
PAPER_DB = {
    64: {1: 28.53, 4: 29.36, 7: 29.90, 13: 30.04, 19: 30.54},
    96: {1: 30.55, 4: 32.39, 7: 34.06, 13: 36.55, 19: 37.72},
    192: {1: 31.90, 4: 33.71, 7: 35.41, 13: 38.58, 19: 40.81},
}
"""Table 1 of the CBJSCC paper: PSNR on Kodak over AWGN at ratio 1/6, by width N and SNR."""
JPEG_QUALITIES = [*range(1, 20, 2), *range(20, 80, 4), *range(80, 101)]


def jpeg_at_capacity(target: np.ndarray, symbols: int, snrs: list[float]) -> list[Score]:
    """The best JPEG that an ideal code fits into `symbols`, at each linear SNR.

    The sender is taken to know the SNR. Where no JPEG fits, it sends the mean colour.
    """
    files = [
        cv2.imencode(
            ".jpg",
            target,
            [
                cv2.IMWRITE_JPEG_QUALITY,
                quality,
                cv2.IMWRITE_JPEG_OPTIMIZE,
                1,
                cv2.IMWRITE_JPEG_SAMPLING_FACTOR,
                sampling,
            ],
        )[1]
        for quality in JPEG_QUALITIES
        for sampling in (cv2.IMWRITE_JPEG_SAMPLING_FACTOR_420, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444)
    ]

    def decoded(index: int) -> np.ndarray:
        if index == len(files):
            return np.full_like(target, target.mean((0, 1)).round())
        return np.asarray(cv2.imdecode(files[index], cv2.IMREAD_COLOR))

    bits = np.array([8 * len(file) for file in files] + [0])
    quality = np.array([psnr_db(decoded(index), target) for index in range(len(bits))])
    score = cache(lambda index: score_rgb(decoded(index), target))
    return [score(int((quality * (bits <= symbols * np.log2(1 + snr))).argmax())) for snr in snrs]


def score(bundle: Bundle, data: Path, options: Options) -> dict[str, Any]:
    """Mean RGB PSNR and SSIM of the 8-bit pictures, for each kind of fading at each SNR."""
    if options.inputs or options.channel:
        raise EdgesrError(f"{bundle.name} is a codec. Give --snr, not --inputs or --channel.")
    loss, seed = options.loss, options.seed
    ratio = ratios_of(bundle)[halvings_for(bundle, options.ratio)]
    links = [
        SymbolLink(snr_db=(snr_db, snr_db), fading=fading, loss=(loss, loss))
        for fading in options.fadings or DEFAULT_FADINGS
        for snr_db in options.snrs_db or DEFAULT_SNRS_DB
    ]

    def draws(link: SymbolLink) -> range:
        return range(1 if link.fading == "none" else FADING_DRAWS)

    def linear_snrs(link: SymbolLink) -> np.ndarray:
        """For JPEG, evenly spaced quantiles of |h|^2 stand for the fading."""
        gains = -np.log((np.arange(8) + 0.5) / 8) if link.fading != "none" else np.ones(8)
        return gains * 10 ** (link.snr_db[0] / 10)

    def score_file(index: int, path: Path) -> tuple[list[list[Score]], np.ndarray, float]:
        target = read_target(path, 0)
        symbols, size = codec.encode(target, ratio), (target.shape[1], target.shape[0])
        first = (seed + index) * FADING_DRAWS
        ours = [
            [
                score_rgb(codec.decode(damage_samples(symbols, link, first + draw), size), target)
                for draw in draws(link)
            ]
            for link in links
        ]
        arriving = round(len(symbols) * (1 - loss))
        jpeg = jpeg_at_capacity(
            target, arriving, [snr for link in links for snr in linear_snrs(link)]
        )
        return ours, np.reshape(jpeg, (len(links), -1, 2)), len(symbols) / target.size

    with Codec(bundle) as codec:
        results, failed = each_file(pictures_in(data), score_file)
    ours, jpeg, ratios = zip(*results.values(), strict=True)
    comparable = ratio == Fraction(1, 6) and not loss
    points = [
        {
            "snr_db": link.snr_db[0],
            "fading": link.fading,
            **mean_score([each for picture in ours for each in picture[index]]),
            "jpeg_at_capacity": mean_score([each for picture in jpeg for each in picture[index]]),
            "paper_kodak_psnr_db": {
                f"N={width}": table[int(link.snr_db[0])]
                for width, table in PAPER_DB.items()
                if comparable and link.fading == "none" and link.snr_db[0] in table
            },
        }
        for index, link in enumerate(links)
    ]
    report = {"model": bundle.name, "ratio": float(np.mean(ratios)), "loss": loss}
    return {**report, "pictures": len(results), "points": points, "failed": failed}
