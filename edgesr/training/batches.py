"""Each step's batch, made when it is needed or ahead of time by worker processes."""

import copy
import gc
from collections.abc import Iterator
from itertools import count

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only
from torch.utils.data import DataLoader, Dataset

from edgesr.channels.generator import Generator
from edgesr.tasks.objective import Batch, Objective
from edgesr.training.augment import augment
from edgesr.training.dataset import PhotoDataset
from edgesr.training.devices import rank


class Batches:
    """Another `stream` draws other batches from the same seed."""

    def __init__(self, objective: Objective, dataset: PhotoDataset, stream: int) -> None:
        self.objective, self.dataset, self.stream = objective, dataset, stream
        self._ahead: Iterator[Batch] | None = None

    def make(self, step: int, stage_two: bool) -> Batch:
        """In this process, on the device of the dataset's crops."""
        rng = np.random.default_rng([self.dataset.seed, self.stream, step, rank()])
        seed, crops = int(rng.integers(2**62)), self.dataset.crops(step, rng)
        generator = Generator(seed, crops.device)
        pictures = augment(crops, self.objective.recipe.data, rng, generator)
        return self.objective.prepare(pictures, rng, generator, stage_two)

    def get(self, step: int, stage_two: bool) -> Batch:
        """Steps must come in order."""
        if not self.objective.recipe.data.workers:
            return self.objective.with_state(self.make(step, stage_two))
        self._ahead = self._ahead or self._from_workers(step)
        return self.objective.with_state(next(self._ahead))

    def close(self) -> None:
        self._ahead = None

    def _from_workers(self, step: int) -> Iterator[Batch]:
        data, device = self.objective.recipe.data, self.dataset.device
        on_host = _Packed(Batches(copy.deepcopy(self.objective).cpu(), self.dataset, self.stream))
        cv2.setNumThreads(0)  # Its threads would not survive the fork.
        while True:
            # Forked workers share the photos that are decoded now, so each turn has new workers.
            end = self.dataset.load(step)
            gc.collect()  # or a worker might free the GPU's memory
            for packed in DataLoader(
                on_host,
                batch_size=None,
                sampler=count(step) if end is None else range(step, end),
                num_workers=data.workers,
                pin_memory=device.type == "cuda",
                multiprocessing_context="fork",
            ):
                batch = tree_map_only(Tensor, lambda x: x.to(device, non_blocking=True), packed)
                pictures = batch.pictures / 255
                inputs = pictures if batch.inputs is None else batch.inputs
                yield batch._replace(pictures=pictures, inputs=inputs)
                step += 1


class _Packed(Dataset[Batch]):
    """Batches with 8-bit pictures, since moving floats would cost more than making them."""

    def __init__(self, batches: Batches) -> None:
        self.batches = batches

    def __getitem__(self, step: int) -> Batch:
        batch = self.batches.make(step, False)
        inputs = None if batch.inputs is batch.pictures else batch.inputs
        pictures = batch.pictures.mul_(255).add_(0.5).to(torch.uint8)
        return batch._replace(pictures=pictures, inputs=inputs)  # type: ignore[arg-type]
