"""The frames that check an export, their way through its graphs, and what an error costs."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import onnx
import torch
from torch import Tensor

from edgesr.channels.generator import Generator
from edgesr.evaluation.damage import to_tensor
from edgesr.export.graphs import OnnxGraph, open_session
from edgesr.runtime.backends import Arrays
from edgesr.runtime.common.sizes import Size
from edgesr.runtime.media.pictures import read_bgr
from edgesr.tasks.base import Task

GOOD_PICTURE_DB = 35.0
"""A made-up frame has no meaningful PSNR, so an error in it is added to a picture this good."""
ROUNDING = 255**-2 / 12
"""The mean squared error of the 8-bit output, which every precision goes through."""

Runner = Callable[[str, Arrays], np.ndarray]
"""From a graph's name and all its inputs to its result."""


class Frame(NamedTuple):
    name: str
    inputs: dict[str, Tensor]
    """Of the first graph. Those that are left out are zero."""
    target: np.ndarray | None
    condition: int = 0
    """Which state of the task's link it meets."""


class Chain(NamedTuple):
    """A task's graphs at one size, with the task's channel between each and the next."""

    task: Task
    graphs: dict[str, OnnxGraph]
    size: Size

    def runner(
        self, changed: dict[str, onnx.ModelProto] | None = None, optimise: bool = True
    ) -> Runner:
        """Runs the graphs in FP32, but for those that have been `changed`."""
        models = {name: graph.model for name, graph in self.graphs.items()} | (changed or {})
        sessions = {name: open_session(model, optimise) for name, model in models.items()}
        return lambda name, feed: sessions[name].run([self.graphs[name].outputs[0].name], feed)[0]

    def feeds(self, frame: Frame, run: Runner) -> dict[str, Arrays]:
        """All inputs of each graph, rounded to FP16 so that the stored references are exact."""
        feeds: dict[str, Arrays] = {}
        for name, graph in self.graphs.items():
            given = frame.inputs
            if feeds:
                sent = torch.from_numpy(run(*list(feeds.items())[-1]))
                given = {graph.inputs[0].name: self.task.channel(sent, frame.condition)}
            zeros = {port.name: torch.zeros(port.shape_at(self.size)) for port in graph.inputs}
            feeds[name] = {n: x.detach().half().float().numpy() for n, x in (zeros | given).items()}
        return feeds

    def result(self, frame: Frame, run: Runner) -> np.ndarray:
        return run(*self.feeds(frame, run).popitem())


@torch.no_grad()
def photo_frames(chain: Chain, paths: list[Path], centred: bool = False) -> list[Frame]:
    """Each photo, cut or mirrored to the output's size, as the task would have it arrive."""
    columns, rows = (side * chain.task.network.scale for side in chain.size)

    def target_of(path: Path) -> Tensor:
        photo = read_bgr(path)
        top, left = (
            max(have - need, 0) // 2 * centred
            for have, need in zip(photo.shape, (rows, columns), strict=False)
        )
        part = photo[top : top + rows, left : left + columns]
        below, right = rows - part.shape[0], columns - part.shape[1]
        return to_tensor(cv2.copyMakeBorder(part, 0, below, 0, right, cv2.BORDER_REFLECT))

    targets = {path: target_of(path) for path in set(paths)}
    arrived = chain.task.check_inputs([targets[path] for path in paths])
    return [
        Frame(f"the {path.stem} photo", inputs, targets[path].numpy(), condition)
        for condition, (path, inputs) in enumerate(zip(paths, arrived, strict=True))
    ]


def flat_frames(size: Size) -> list[Frame]:
    return [
        Frame(f"a {name} frame", {"picture": torch.full((1, 3, size[1], size[0]), level)}, None)
        for name, level in {"black": 0.0, "white": 1.0}.items()
    ]


def noise_frame(size: Size) -> Frame:
    noise = (Generator(0).uniform(1, 3, size[1], size[0]) * 255).round() / 255
    return Frame("a noise frame", {"picture": noise}, None)


def cost_db(
    rough: np.ndarray, exact: np.ndarray, target: np.ndarray | None, best_db: float
) -> float:
    """The PSNR that is lost, counting no picture as better than `best_db`.

    A denoiser leaves a clean photo all but perfect, where an invisible error would cost decibels.
    """

    def error(a: np.ndarray, b: np.ndarray) -> float:
        return float(np.square(a.clip(0, 1) - b.clip(0, 1)).mean())  # as they are shown

    if target is None:
        added, own = error(rough, exact), 10 ** (-GOOD_PICTURE_DB / 10)
        if np.square(exact - exact.clip(0, 1)).mean() > own:
            return 0.0  # Some published models turn noise into garbage in any precision.
    else:
        own = error(exact, target)
        added, own = error(rough, target) - own, own + ROUNDING
    return float(10 * np.log10(1 + added / max(own, 10 ** (-best_db / 10))))
