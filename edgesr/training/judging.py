"""Scoring a run: on photos that choose its checkpoint, and at the end on others that chose none."""

from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from edgesr.channels.generator import Generator
from edgesr.channels.picture import DCDM
from edgesr.channels.reduce import reduce_bicubic
from edgesr.networks.model_file import Model
from edgesr.networks.registry import Network
from edgesr.networks.widths import count_params
from edgesr.tasks import task_of
from edgesr.tasks.losses import squared_error
from edgesr.tasks.pairs import split_pairs
from edgesr.tasks.recipe import Recipe
from edgesr.tasks.restoration import LUMA_RANGE
from edgesr.training.dataset import PhotoDataset
from edgesr.training.starting import shipped_models

Scores = dict[str, float]
"""PSNR in dB under each condition."""

NOTICEABLE_DB = 0.02
SIZE_SLACK = 1.25


class Judge:
    """Scores any network on the inputs that `trained` is meant for."""

    def __init__(self, trained: Network, dataset: PhotoDataset, recipe: Recipe) -> None:
        self.dataset, self.recipe = dataset, recipe
        self._on_presets = trained.trained_on_link and not dataset.split.inputs

    def __call__(self, network: Network, photos: list[Tensor] | None = None) -> Scores:
        photos = photos or self.dataset.validation
        if self._on_presets:
            return task_of(network).validate(photos, self.recipe)
        link = self.recipe.picture_link
        simulated = "damaged" if link.snr_db or link.k_db or link.loss[1] else "clean"
        name = "your inputs" if self.dataset.split.inputs else simulated
        return {name: _mean_db(self._outputs(network, photos), [x[None, :3] / 255 for x in photos])}

    def likeness_to(self, original: Network) -> Any:
        """A judge of how near a network comes to `original`, which may not aim at PSNR itself."""
        photos = self.dataset.validation
        wanted = self._outputs(original, photos)
        return lambda network: {"unpruned": _mean_db(self._outputs(network, photos), wanted)}

    @torch.no_grad()
    def _outputs(self, network: Any, photos: list[Tensor]) -> list[Tensor]:
        link, outputs = self.recipe.picture_link.model_copy(update={"clean_share": 0.0}), []
        for seed, photo in enumerate(photos):
            if self.dataset.split.inputs:
                _, picture, lost = split_pairs(photo[None] / 255, network.scale)
            else:
                low_res = reduce_bicubic(photo[None] / 255, network.scale).clamp(0, 1)
                damage = DCDM(link).to(photo.device).draw(low_res, Generator(seed, photo.device))
                picture, lost = damage.apply(low_res), damage.lost
            outputs.append(network.restored(picture, lost).nan_to_num().clamp(0, 1))
        return outputs

    def test(self, network: Network) -> Scores:
        return self(network.to(self.dataset.device).eval(), self.dataset.testing)

    def comparison(self, before: Scores | None, network: Network) -> dict[str, Any]:
        """`before` is the `test` of the model that the run started from, if any."""
        after = self.test(network)
        scores = {rival.name: self.test(rival.network) for rival in _rivals(network)}
        best = max(scores, key=lambda name: _gain_db(scores[name], after), default=None)
        others = {
            "the model that it started from": before,
            f"the shipped {best}": scores.get(best or ""),
        }
        gains = {name: _gain_db(after, theirs) for name, theirs in others.items() if theirs}
        return {
            "photos": len(self.dataset.testing),
            "own_photos": bool(self.dataset.split.testing),
            "before": before,
            "after": after,
            "shipped": best and {"name": best, "scores": scores[best]},
            "worse": any(gain < -NOTICEABLE_DB for gain in gains.values()),
            "summary": summary(gains),
        }


def summary(gains_db: dict[str, float]) -> str:
    """One sentence that sets a result beside others."""

    def words(gain: float) -> str:
        if abs(gain) <= NOTICEABLE_DB:
            return "level with"
        return f"{abs(gain):.2f} dB {'better' if gain > 0 else 'WORSE'} than"

    parts = [f"{words(gain)} {name}" for name, gain in gains_db.items()]
    return f"The result is {', and '.join(parts)}." if parts else "No shipped model is of its kind."


def _gain_db(ours: Scores, theirs: Scores) -> float:
    return fmean(ours[name] - theirs[name] for name in ours if name in theirs)


def _mean_db(outputs: list[Tensor], targets: list[Tensor]) -> float:
    errors = torch.cat(
        [squared_error(*pair, chroma=0) for pair in zip(outputs, targets, strict=True)]
    )
    return float(-10 * (errors * LUMA_RANGE**2 + 1e-10).log10().mean())


def _rivals(network: Network) -> list[Model]:
    """Shipped models that do the same job and are not much larger; failing that, the smallest."""
    task = task_of(network)
    alike = [
        model
        for model in shipped_models()
        if isinstance(task, type(theirs := task_of(model.network)))
        and theirs.describe() == task.describe()
    ]
    sizes = [count_params(model.network) for model in alike]
    most = max(SIZE_SLACK * count_params(network), min(sizes, default=0))
    return [
        model
        for model, size in zip(alike, sizes, strict=True)
        if size <= most or model.network.config == network.config
    ]
