"""`degrade`: putting pictures through a simulated link."""

from pathlib import Path
from typing import Any

import cv2
import numpy as np

from edgesr.channels.config import PictureLink
from edgesr.evaluation.batch import each_file
from edgesr.evaluation.damage import damage_picture, find_preset
from edgesr.evaluation.metrics import crop_to_multiple
from edgesr.runtime.common.errors import EdgesrError
from edgesr.runtime.common.files import refuse_inputs
from edgesr.runtime.common.folders import claim_results
from edgesr.runtime.common.transparency import fill_hidden
from edgesr.runtime.media.picture_marks import add_mark
from edgesr.runtime.media.pictures import (
    HOLD_16_BITS,
    Picture,
    encode_picture,
    pair_paths,
    read_picture,
    to_8_bits,
    to_array,
)

LOSSLESS = (".png", ".bmp", ".tif", ".tiff")


def degrade_pictures(
    source: str | Path,
    out: str | Path,
    channel: str = "moderate",
    scale: int = 1,
    seed: int = 0,
    force: bool = False,
) -> dict[str, Any]:
    """Reduce a picture or a folder of them by `scale`, damage them, and mark what is lost."""
    link, targets = find_preset(channel), dict(pair_paths(Path(source), Path(out)))
    if Path(source).is_dir() or Path(out).is_dir() or not Path(out).suffix:
        targets = _lossless(targets)
    elif Path(out).suffix.lower() not in LOSSLESS:
        raise EdgesrError(f"{out} would smear the exact zeros of lost blocks. End --out in .png.")

    def degrade(index: int, path: Path) -> str:
        picture, target = read_picture(path), targets[path]
        if min(picture.bgr.shape[:2]) < scale:
            raise EdgesrError(f"{path} is too small to reduce. Give a lower --scale.")
        if target.suffix.lower() not in HOLD_16_BITS:
            alpha = None if picture.alpha is None else to_8_bits(picture.alpha)
            picture = picture._replace(bgr=to_8_bits(picture.bgr), alpha=alpha)
        results[target].write(_damaged_file(picture, link, seed + index, scale, str(target)))
        return str(target)

    with claim_results(targets.values(), force) as results:
        written, failed = each_file(list(targets), degrade)
    return {"written": list(written.values()), "failed": failed}


def _damaged_file(picture: Picture, link: PictureLink, seed: int, scale: int, name: str) -> bytes:
    bgr, lost = damage_picture(fill_hidden(picture.bgr, picture.alpha), link, seed, scale)

    def reduced(plane: np.ndarray) -> np.ndarray:
        size = bgr.shape[1::-1]
        return cv2.resize(crop_to_multiple(plane, scale), size, interpolation=cv2.INTER_AREA)

    if picture.lost is not None:  # what an earlier link lost stays lost
        lost = lost | (reduced(picture.lost * 255) > 0)
        bgr[lost > 0] = 0
    alpha = None if picture.alpha is None else reduced(picture.alpha)
    grey = picture.grey and bool((bgr == bgr[..., :1]).all())
    content = encode_picture(to_array(Picture(bgr, alpha, grey)), name, picture.profile)
    return add_mark(content, bgr, lost)


def _lossless(targets: dict[Path, Path]) -> dict[Path, Path]:
    """Name lossy files .png: JPEG would smear the exact zeros that mark a lost block."""
    result, taken = dict(targets), {*targets, *targets.values()}
    for source, target in targets.items():
        if target.suffix.lower() not in LOSSLESS:
            renamed = target.with_suffix(".png")
            while renamed in taken:
                target = renamed = target.with_name(f"{target.name}.png")
            result[source] = renamed
            taken.add(renamed)
    refuse_inputs(list(result), list(result.values()))
    return result
