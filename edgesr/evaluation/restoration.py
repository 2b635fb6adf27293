"""Scoring a picture model, ours or anyone's, beside bicubic."""

from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from edgesr.evaluation.batch import (
    Options,
    Partners,
    each_file,
    is_video,
    media_in,
    name_in,
    scorable,
)
from edgesr.evaluation.metrics import Score, bicubic, crop_to_multiple, luma, mean_score, score_luma
from edgesr.runtime.bundle import Bundle
from edgesr.runtime.common.errors import EdgesrError
from edgesr.runtime.common.loss import mask_for
from edgesr.runtime.inference.restorer import History, Restorer
from edgesr.runtime.media.intake import Intake
from edgesr.runtime.media.pictures import read_picture, to_8_bits
from edgesr.runtime.media.video import read_frames

FRAME_SEEDS = 1_000_003
"""Apart for the frames of one video, so that none shares its damage with another file."""
MEANS = ("psnr_db", "ssim", "flicker")


class Example(NamedTuple):
    target: np.ndarray
    low_res: np.ndarray
    lost: np.ndarray | None


class _Examples:
    """The inputs for the ground truth: the user's own, or made by reducing and damaging it."""

    def __init__(self, data: Path, scale: int, options: Options) -> None:
        self._scale, self._options, self._intake = scale, options, Intake(lost=options.lost)
        self._partners = Partners(options.inputs, data, scale) if options.inputs else None
        if not self._partners:
            from edgesr.evaluation.damage import find_preset

            self._link = find_preset(options.channel or "clean")

    def of(self, index: int, path: Path) -> Iterator[Example]:
        """One for a picture, and one for each frame of a video."""
        if not self._partners:
            from edgesr.evaluation.damage import damage_picture

            frames = read_frames(path) if is_video(path) else [read_picture(path).bgr]
            for number, target in enumerate(frames):
                target, seed = self._cropped(target, path), self._options.seed + index
                damaged = damage_picture(
                    target, self._link, seed + number * FRAME_SEEDS, self._scale
                )
                yield Example(target, *damaged)
        elif is_video(path):
            for target, low_res in self._partners.frames(path):
                lost = mask_for(low_res, self._options.lost)
                yield Example(self._cropped(target, path), low_res, lost)
        else:
            target, partner = self._cropped(read_picture(path).bgr, path), self._partners.of(path)
            picture = self._intake.picture(read_picture(partner), str(partner))
            self._partners.check_size(path, target, low_res := picture.bgr)
            if low_res.dtype != target.dtype:
                target, low_res = to_8_bits(target), to_8_bits(low_res)
            yield Example(target, low_res, picture.lost)

    def _cropped(self, target: np.ndarray, path: Path) -> np.ndarray:
        return crop_to_multiple(scorable(target, path, self._scale), self._scale)


class _Tally:
    """The scores of one file's frames.

    Flicker is the RMS error of the luma's change from frame to frame, in grey levels.
    """

    def __init__(self, border: int, moving: bool) -> None:
        self._border, self._moving = border, moving
        self.scores: list[Score] = []
        self._changes: list[float] = []
        self._error: np.ndarray | None = None

    def add(self, output: np.ndarray, target: np.ndarray) -> None:
        self.scores.append(score_luma(output, target, self._border))
        if self._moving:
            inner = slice(self._border, -self._border)
            before, self._error = self._error, (luma(output) - luma(target))[inner, inner]
            if before is not None and before.shape == self._error.shape:
                self._changes.append(float(np.square(self._error - before).mean()))

    def report(self) -> dict[str, float]:
        flicker = {"flicker": fmean(self._changes) ** 0.5} if self._changes else {}
        return mean_score(self.scores) | flicker


def _means(reports: list[dict[str, Any]]) -> dict[str, float]:
    values = {key: [each[key] for each in reports if key in each] for key in MEANS}
    return {key: fmean(found) for key, found in values.items() if found}


def score(bundle: Bundle, data: Path, options: Options) -> dict[str, Any]:
    """Luma PSNR and SSIM against the pictures and videos in `data`. Each file counts once."""
    scale, inputs = bundle.scale, options.inputs
    for_codecs = options.snrs_db or options.fadings or options.loss or options.ratio is not None
    if for_codecs or (inputs and options.channel):
        raise EdgesrError(f"{bundle.name} is a picture model. Give either --inputs or --channel.")
    examples = _Examples(data, scale, options)

    def score_file(index: int, path: Path) -> dict[str, Any]:
        history = History() if is_video(path) else None
        ours, baseline = _Tally(scale, is_video(path)), _Tally(scale, is_video(path))
        try:
            for target, low_res, lost in examples.of(index, path):
                ours.add(restorer.restore(low_res, lost, history), target)
                baseline.add(bicubic(low_res, scale), target)
        finally:
            if history:
                restorer.forget(history)
        if not ours.scores:
            raise EdgesrError(f"{path} has no frames. Give a whole video.")
        frames = {"frames": len(ours.scores)} if history else {}
        name = str(name_in(data, path))
        return {"name": name, **frames, **ours.report(), "bicubic": baseline.report()}

    with Restorer(bundle) as restorer:
        results, failed = each_file(media_in(data), score_file)
    files = list(results.values())
    return {
        "model": bundle.name,
        "backend": restorer.description,
        "scale": scale,
        "inputs": str(inputs) if inputs else options.channel or "clean",
        **_means(files),
        "bicubic": _means([each["bicubic"] for each in files]),
        "pictures": files,
        "failed": failed,
    }
