"""The quality, size and latency of each of the pipeline's models, and pictures to compare."""

import base64
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from edgesr import api
from edgesr.catalog import AnyModel
from edgesr.channels.config import PictureLink
from edgesr.evaluation.batch import read_target
from edgesr.evaluation.damage import damage_picture
from edgesr.evaluation.metrics import bicubic, crop_to_multiple, score_luma
from edgesr.export.locate import locate
from edgesr.runtime.common.sizes import Size
from edgesr.runtime.media.pictures import encode_picture

SIDE = 512
"""Of the middle of each photo, which is what is scored and shown."""
SHOWN_PHOTOS, SHOWN_LINK = 3, "moderate"
TIMED_GMACS = 100
"""Of work goes into timing a model."""

Tile = dict[str, str]


def measure_stages(
    models: dict[str, AnyModel], photos: list[Path], links: dict[str, PictureLink], size: Size
) -> tuple[dict[str, dict[str, Any]], list[list[Tile]]]:
    """Each stage's figures, and for a few photos what each stage makes of them."""
    scale = locate(models["pruned"]).scale
    targets = [crop_to_multiple(_middle(read_target(path, scale)), scale) for path in photos]
    received = {
        name: [damage_picture(target, link, seed, scale) for seed, target in enumerate(targets)]
        for name, link in links.items()
    }
    shown = SHOWN_LINK if SHOWN_LINK in links else next(iter(links))
    tiles: list[list[Tile]] = [[] for _ in targets[:SHOWN_PHOTOS]]

    def scores(stage: str, restore: Any) -> dict[str, float]:
        means = {}
        for name, inputs in received.items():
            outputs = [restore(*each) for each in inputs]
            each_db = [
                score_luma(*pair, scale).psnr_db for pair in zip(outputs, targets, strict=True)
            ]
            means[name] = fmean(each_db)
            for row, output, db in zip(tiles * (name == shown), outputs, each_db, strict=False):
                row.append(_tile(f"{stage}: {db:.2f} dB", output))
        return means

    bicubic_db = scores("bicubic", lambda low_res, _: bicubic(low_res, scale))
    stages: dict[str, dict[str, Any]] = {}
    for stage, model in models.items():
        with api.load(model) as restorer:
            quality = scores(stage, restorer.restore)
        stages[stage] = {"psnr_db": quality, "bicubic_psnr_db": bicubic_db}
    *others, before, pruned = models
    for group in [*([stage] for stage in others), [before, pruned]]:
        timing = time_briefly([models[each] for each in group], size)
        for stage, each in zip(group, (timing, timing["vs"]), strict=False):
            stages[stage] |= _figures(each)
    for row, target in zip(tiles, targets, strict=False):
        row.append(_tile("the photo itself", target))
    return stages, tiles


def time_briefly(models: list[AnyModel], size: Size) -> dict[str, Any]:
    """`bench` for one model, or for two in turns so that other load weighs on both alike."""
    graphs = locate(models[0], size, for_timing=True).graphs.values()
    macs = sum(graph.macs or 1 for graph in graphs)
    frames = min(max(round(TIMED_GMACS * 1e9 / macs), 2), 20)
    size = locate(models[0], for_timing=True).size or size  # a teacher may have its own
    return api.bench(models[0], size, frames, vs=models[1] if models[1:] else None)


def _figures(timing: dict[str, Any]) -> dict[str, Any]:
    graph = timing["graphs"]["model"]
    return {
        "name": timing["model"],
        "params": timing["params"],
        "latency_ms": timing["latency_ms"]["p50"],
        "backend": timing["backend"],
        **{key: graph.get(key) for key in ("gmacs", "nano_estimate_ms", "estimates_ms")},
    }


def _middle(photo: np.ndarray) -> np.ndarray:
    top, left = (max(side - SIDE, 0) // 2 for side in photo.shape[:2])
    return photo[top : top + SIDE, left : left + SIDE]


def _tile(caption: str, bgr: np.ndarray) -> Tile:
    return {"caption": caption, "jpeg": base64.b64encode(encode_picture(bgr, "tile.jpg")).decode()}
