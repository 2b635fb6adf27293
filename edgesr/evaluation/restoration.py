"""Scoring a picture model, ours or anyone's, beside bicubic."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from edgesr.evaluation.batch import each_file, pictures_in, read_truth
from edgesr.evaluation.metrics import Score, bicubic, crop_to_multiple, mean_score, score_luma
from edgesr.runtime.bundle import Bundle
from edgesr.runtime.errors import EdgesrError
from edgesr.runtime.pictures import read_bgr
from edgesr.runtime.restorer import Restorer


def _name(path: Path, root: Path) -> Path:
    return Path(path.name) if root.is_file() else path.relative_to(root)


def _partners(inputs: Path) -> dict[str, list[Path]]:
    """The small pictures under each name that their ground truth may have."""
    partners: dict[str, list[Path]] = {}
    for path in pictures_in(inputs):
        name = _name(path, inputs)
        stem = str(name.with_suffix(""))
        for key in {str(name), stem, re.sub(r"_?x\d$", "", stem)}:  # DIV2K's 0801x4.png
            partners.setdefault(key, []).append(path)
    return partners


def score_restorer(
    bundle: Bundle, data: Path, inputs: Path | None = None, channel: str = "clean", seed: int = 0
) -> dict[str, Any]:
    """Luma PSNR and SSIM against the pictures in `data`.

    The small pictures come from `inputs`, or are made by reducing and damaging the large ones.
    """
    scale = bundle.scale
    if inputs is None:
        from edgesr.evaluation.damage import damage_picture, find_preset

        link = find_preset(channel)
    else:
        partners = _partners(inputs)

    def small_of(index: int, path: Path, truth: np.ndarray) -> np.ndarray:
        if inputs is None:
            return damage_picture(truth, link, seed + index, scale)
        name = _name(path, data)
        found = partners.get(str(name)) or partners.get(str(name.with_suffix("")), [])
        if len(found) != 1:
            raise EdgesrError(
                f"{inputs} has {len(found)} pictures named like {name}. It needs one."
            )
        small = read_bgr(found[0])
        rows, columns = truth.shape[0] // scale, truth.shape[1] // scale
        if small.shape[:2] != (rows, columns):
            raise EdgesrError(
                f"{found[0]} is {small.shape[1]}x{small.shape[0]}, but a x{scale} model needs "
                f"{columns}x{rows} to give {path}. Give --inputs reduced by {scale}."
            )
        return small

    def score(index: int, path: Path) -> tuple[Score, Score]:
        truth = crop_to_multiple(read_truth(path, scale), scale)
        small = small_of(index, path, truth)
        outputs = restorer.restore(small), bicubic(small, scale)
        return score_luma(outputs[0], truth, scale), score_luma(outputs[1], truth, scale)

    with Restorer(bundle) as restorer:
        results, failed = each_file(pictures_in(data), score)
    return {
        "model": bundle.name,
        "backend": restorer.description,
        "scale": scale,
        "inputs": channel if inputs is None else str(inputs),
        **mean_score([ours for ours, _ in results.values()]),
        "bicubic": mean_score([baseline for _, baseline in results.values()]),
        "pictures": [
            {"name": str(_name(path, data)), **ours._asdict(), "bicubic": baseline._asdict()}
            for path, (ours, baseline) in results.items()
        ],
        "failed": failed,
    }
