"""Scoring a picture model, ours or anyone's, beside bicubic."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from edgesr.evaluation.batch import Options, each_file, pictures_in, read_target
from edgesr.evaluation.metrics import Score, bicubic, crop_to_multiple, mean_score, score_luma
from edgesr.runtime.bundle import Bundle
from edgesr.runtime.common.errors import EdgesrError
from edgesr.runtime.inference.restorer import Restorer
from edgesr.runtime.media.intake import Intake
from edgesr.runtime.media.pictures import read_picture, to_8_bits


def _name(path: Path, root: Path) -> Path:
    return Path(path.name) if root.is_file() else path.relative_to(root)


def _partners(inputs: Path) -> dict[str, list[Path]]:
    """The low-resolution pictures under each name that their ground truth may have."""
    partners: dict[str, list[Path]] = {}
    for path in pictures_in(inputs):
        name = _name(path, inputs)
        stem = str(name.with_suffix(""))
        for key in {str(name), stem, re.sub(r"_?x\d$", "", stem)}:  # DIV2K's 0801x4.png
            partners.setdefault(key, []).append(path)
    return partners


def score(bundle: Bundle, data: Path, options: Options) -> dict[str, Any]:
    """Luma PSNR and SSIM against the pictures in `data`.

    The inputs come from `options.inputs`, or are made by reducing and damaging those pictures.
    """
    scale, inputs, seed = bundle.scale, options.inputs, options.seed
    if options.snrs_db or options.fadings or options.loss or (inputs and options.channel):
        raise EdgesrError(f"{bundle.name} is a picture model. Give either --inputs or --channel.")
    channel, intake = options.channel or "clean", Intake(lost=options.lost)
    if inputs is None:
        from edgesr.evaluation.damage import damage_picture, find_preset

        link = find_preset(channel)
    else:
        partners = _partners(inputs)

    def low_res_of(index: int, path: Path, target: np.ndarray) -> tuple[np.ndarray, Any]:
        """The input, and what is lost in it."""
        if inputs is None:
            return damage_picture(target, link, seed + index, scale)
        name = _name(path, data)
        found = partners.get(str(name)) or partners.get(str(name.with_suffix("")), [])
        if len(found) != 1:
            raise EdgesrError(
                f"{inputs} has {len(found)} pictures named like {name}. It needs one."
            )
        picture = intake.picture(read_picture(found[0]), str(found[0]))
        low_res = to_8_bits(picture.bgr)
        rows, columns = target.shape[0] // scale, target.shape[1] // scale
        if low_res.shape[:2] != (rows, columns):
            raise EdgesrError(
                f"{found[0]} is {low_res.shape[1]}x{low_res.shape[0]}, but a x{scale} model needs "
                f"{columns}x{rows} to give {path}. Give --inputs reduced by {scale}."
            )
        return low_res, picture.lost

    def score_file(index: int, path: Path) -> tuple[Score, Score]:
        target = crop_to_multiple(read_target(path, scale), scale)
        low_res, lost = low_res_of(index, path, target)
        outputs = restorer.restore(low_res, lost), bicubic(low_res, scale)
        return score_luma(outputs[0], target, scale), score_luma(outputs[1], target, scale)

    with Restorer(bundle) as restorer:
        results, failed = each_file(pictures_in(data), score_file)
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
