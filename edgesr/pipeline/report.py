"""The pipeline's report: one HTML file that needs no other."""

import base64
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Template

from edgesr import api
from edgesr.channels.config import PRESETS
from edgesr.evaluation.batch import each_file, pictures_in, read_target
from edgesr.evaluation.damage import damage_picture
from edgesr.evaluation.metrics import bicubic, crop_to_multiple, score_luma
from edgesr.runtime.common.files import write_atomically
from edgesr.runtime.media.pictures import encode_picture

SHOWN_PHOTOS, SHOWN_SIDE, SHOWN_PRESET = 3, 512, "moderate"

Tile = dict[str, str]


def stage_rows(report: dict[str, Any]) -> list[list[str]]:
    """The table of stages, with its heading."""
    bicubic_db = report["stages"]["pruned"]["bicubic_psnr_db"]
    rows = [
        [
            "",
            *(f"{name}, dB" for name in PRESETS),
            "parameters",
            "GMAC",
            "ms here",
            "Nano estimate, ms",
        ],
        ["bicubic", *(f"{bicubic_db[name]:.2f}" for name in PRESETS), "", "", "", ""],
    ]
    for name, stage in report["stages"].items():
        quality = (f"{stage['psnr_db'][preset]:.2f}" for preset in PRESETS)
        cost = f"{stage['params']:,}", f"{stage['gmacs']:.2f}", f"{stage['latency_ms']:.1f}"
        rows.append([name, *quality, *cost, "{:.0f} to {:.0f}".format(*stage["nano_estimate_ms"])])
    return rows


def compare_pictures(models: dict[str, str | Path], folder: Path) -> list[list[Tile]]:
    """For a few photos: what arrived, what each model makes of it, and the original."""
    restorers = {name: api.load(model) for name, model in models.items()}
    scale = restorers["pruned"].bundle.scale

    def compare(index: int, path: Path) -> list[Tile]:
        photo = read_target(path, scale)
        top, left = (max(side - SHOWN_SIDE, 0) // 2 for side in photo.shape[:2])
        target = crop_to_multiple(photo[top : top + SHOWN_SIDE, left : left + SHOWN_SIDE], scale)
        low_res, lost = damage_picture(target, PRESETS[SHOWN_PRESET], index, scale)
        outputs = {"received, bicubic": bicubic(low_res, scale)}
        outputs |= {name: restorer.restore(low_res, lost) for name, restorer in restorers.items()}
        tiles = [
            _tile(f"{name}: {score_luma(output, target, scale).psnr_db:.2f} dB", output)
            for name, output in outputs.items()
        ]
        return [*tiles, _tile("original", target)]

    return list(each_file(pictures_in(folder)[:SHOWN_PHOTOS], compare)[0].values())


def _tile(caption: str, bgr: np.ndarray) -> Tile:
    return {"caption": caption, "jpeg": base64.b64encode(encode_picture(bgr, "tile.jpg")).decode()}


def write_report(report: dict[str, Any], pictures: list[list[Tile]], path: Path) -> None:
    template = Template((files(__package__) / "report.html").read_text("utf-8"), autoescape=True)
    page = template.render(
        rows=stage_rows(report), pictures=pictures, preset=SHOWN_PRESET, **report
    )
    write_atomically(path, page.encode(errors="replace"))
