"""A folder of photos of any size, served as batches of crops.

What a step gets depends on the seed and the step alone, so a resumed run sees the same data.
"""

import os
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor

from edgesr.evaluation.metrics import crop_to_multiple
from edgesr.evaluation.samples import TESTING, sample_photos
from edgesr.runtime.common.errors import EdgesrError
from edgesr.tasks.recipe import Data
from edgesr.training.split import DataSplit, Inputs

HELD_OUT_SIDE, SAMPLE_SIDE = 480, 240
CELL = 32


class Pool(NamedTuple):
    photos: list[Tensor]
    """uint8 [3, H, W] RGB."""
    cells: np.ndarray
    """[n, 3]: photo, top and left of each square where a crop may start."""
    cumulative: np.ndarray
    """Cumulative probability of the cells."""
    complete: bool


class PhotoDataset:
    def __init__(
        self,
        folder: Path,
        data: Data,
        device: torch.device,
        seed: int,
        scale: int = 1,
        inputs: Inputs | None = None,
    ) -> None:
        """With `inputs`, each photo or crop is a pair of 7 channels, as `DataSplit` reads it."""
        self.folder, self.data, self.device, self.seed = folder, data, device, seed
        self.split = split = DataSplit(folder, inputs)
        self.paths, self.unreadable = split.training, split.unreadable
        self._grid = scale if inputs else 1

        def centres(paths: list[Path], side: int) -> list[Tensor]:
            crops = (_centre(split.read(path), side, self._grid) for path in paths)
            return [_tensor(crop_to_multiple(crop, scale), device) for crop in crops]

        self.validation = centres(split.validation, HELD_OUT_SIDE)
        self.testing = centres(split.testing, HELD_OUT_SIDE) or centres(
            sample_photos(TESTING), SAMPLE_SIDE
        )
        """Photos that neither train nor choose a checkpoint. A small folder can spare none."""
        self._loader = ThreadPoolExecutor(1)
        self._turns: dict[int, Future[Pool]] = {}
        self._whole: Pool | None = None

    def load(self, step: int) -> int | None:
        """Decode this step's photos, and give the first step that needs others, if any."""
        turn = step // self.data.turn_steps
        return None if self._pool(turn).complete else (turn + 1) * self.data.turn_steps

    def crops(self, step: int, rng: np.random.Generator) -> Tensor:
        """uint8 [batch, 3, crop, crop] RGB, on the device unless `data.workers` is set."""
        pool, side = self._pool(step // self.data.turn_steps), self.data.crop
        cells = pool.cells[pool.cumulative.searchsorted(rng.random(self.data.batch))]
        crops = []
        for index, top, left in cells + rng.integers(0, [1, CELL, CELL], cells.shape):
            photo = pool.photos[index]
            top, left = min(top, photo.shape[1] - side), min(left, photo.shape[2] - side)
            top, left = top - top % self._grid, left - left % self._grid
            crops.append(photo[:, top : top + side, left : left + side])
        return torch.stack(crops)

    def _pool(self, turn: int) -> Pool:
        if self._whole is not None:
            return self._whole
        current = self._turns.get(turn) or self._loader.submit(self._load, turn)
        pool = current.result()
        if pool.complete:
            self._whole = pool
        else:
            following = self._turns.get(turn + 1) or self._loader.submit(self._load, turn + 1)
            self._turns = {turn: current, turn + 1: following}
        return pool

    def _load(self, turn: int) -> Pool:
        photos: list[Tensor] = []
        cells, weights = [], []
        room = self.data.memory_mb * 2**20 / 2  # the next turn loads beside this one
        order = np.random.default_rng([self.seed, turn]).permutation(len(self.paths))
        chosen = {}
        for index, copies in self._decoded(order.tolist()):
            chosen[index] = copies
            room -= sum(copy.nbytes for copy in copies)
            if room <= 0:
                break
        for index in sorted(chosen):  # a folder that fits gives the same pool at every turn
            for copy in chosen.pop(index):
                texture = _texture(copy, self.data.crop)
                corners = np.indices(texture.shape).reshape(2, -1).T * CELL
                cells.append(np.insert(corners, 0, len(photos), axis=1))
                weights.append(texture.ravel() ** self.data.texture_bias)
                photos.append(_tensor(copy, "cpu" if self.data.workers else self.device))
        if not photos:
            raise EdgesrError(
                f"{self.folder} has no readable training photo of {self.data.crop} px a side. "
                "Add larger photos, or crop smaller: --set data.crop=96."
            )
        cumulative = np.concatenate(weights).cumsum(dtype=np.float64)
        return Pool(photos, np.concatenate(cells), cumulative / cumulative[-1], room > 0)

    def _decoded(self, order: list[int]) -> Iterator[tuple[int, list[np.ndarray]]]:
        """Photos in this order, decoded a few at a time so that a GPU need not wait."""
        workers = min(os.cpu_count() or 1, 8)
        with ThreadPoolExecutor(workers) as decoders:
            for start in range(0, len(order), workers):
                indices = order[start : start + workers]
                yield from zip(indices, decoders.map(self._zoomed, indices), strict=True)

    def _zoomed(self, index: int) -> list[np.ndarray]:
        """A photo at each zoom that leaves room for a crop."""
        path = self.paths[index]
        try:
            photo = self.split.read(path)
        except EdgesrError as error:
            self.split.skip(path, error)
            return []
        if self.split.inputs:  # zooming would change the damage
            return [photo] if min(photo.shape[:2]) >= self.data.crop else []
        return [
            cv2.resize(photo, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_AREA)
            for zoom in self.data.zooms
            if min(photo.shape[:2]) * zoom >= self.data.crop
        ]


def _tensor(photo: np.ndarray, device: torch.device | str) -> Tensor:
    return torch.from_numpy(photo).permute(2, 0, 1).contiguous().to(device)


def _centre(photo: np.ndarray, most: int, grid: int) -> np.ndarray:
    """A multiple of 24 a side suits every scale and stride."""
    height, width = (min(side, most) // 24 * 24 for side in photo.shape[:2])
    top, left = (photo.shape[0] - height) // 2, (photo.shape[1] - width) // 2
    top, left = top - top % grid, left - left % grid
    return photo[top : top + height, left : left + width]


def _texture(photo: np.ndarray, crop: int) -> np.ndarray:
    """Mean fine detail of the crop that starts in each cell."""
    green = cv2.extractChannel(photo, 1)
    detail = cv2.absdiff(green, cv2.blur(green, (5, 5)))
    span = max(crop // CELL, 1)
    grid = max(photo.shape[1] // CELL, 1), max(photo.shape[0] // CELL, 1)
    cells = cv2.resize(detail, grid, interpolation=cv2.INTER_AREA).astype(np.float32)
    rows, columns = ((side - crop) // CELL + 1 for side in photo.shape[:2])
    return cv2.blur(cells, (span, span), anchor=(0, 0))[:rows, :columns] + 0.5
