"""`degrade`: putting pictures through a simulated link."""

from pathlib import Path
from typing import Any

import cv2

from edgesr.evaluation.batch import each_file
from edgesr.evaluation.damage import damage_picture, find_preset
from edgesr.evaluation.metrics import crop_to_multiple
from edgesr.runtime.common.errors import EdgesrError
from edgesr.runtime.common.files import refuse_inputs
from edgesr.runtime.media.pictures import (
    Picture,
    pair_paths,
    read_picture,
    to_8_bits,
    to_array,
    write_picture,
)

LOSSLESS = (".png", ".bmp", ".tif", ".tiff")


def degrade_pictures(
    source: str | Path, out: str | Path, channel: str = "moderate", scale: int = 1, seed: int = 0
) -> dict[str, Any]:
    """Reduce a picture or a folder of them by `scale`, and damage them by a preset."""
    link, targets = find_preset(channel), dict(pair_paths(Path(source), Path(out)))
    if Path(source).is_dir() or Path(out).is_dir() or not Path(out).suffix:
        targets = _lossless(targets)
    elif Path(out).suffix.lower() not in LOSSLESS:
        raise EdgesrError(f"{out} would smear the exact zeros of lost blocks. End --out in .png.")

    def degrade(index: int, path: Path) -> str:
        picture = read_picture(path)
        if min(picture.bgr.shape[:2]) < scale:
            raise EdgesrError(f"{path} is too small to reduce. Give a lower --scale.")
        bgr, alpha = (
            damage_picture(to_8_bits(picture.bgr), link, seed + index, scale)[0],
            picture.alpha,
        )
        if alpha is not None:
            alpha = crop_to_multiple(to_8_bits(alpha), scale)
            alpha = cv2.resize(alpha, bgr.shape[1::-1], interpolation=cv2.INTER_AREA)
        write_picture(targets[path], to_array(Picture(bgr, alpha)), picture.profile)
        return str(targets[path])

    written, failed = each_file(list(targets), degrade)
    return {"written": list(written.values()), "failed": failed}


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
