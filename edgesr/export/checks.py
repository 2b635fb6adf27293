"""The numerical checks of every export: ONNX Runtime against torch, and FP16 against FP32."""

from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np
import onnx
import torch
from torch import Tensor, nn

from edgesr.channels.generator import Generator
from edgesr.evaluation.damage import to_tensor
from edgesr.evaluation.samples import TESTING, sample_photos
from edgesr.export.graphs import OnnxGraph, open_session
from edgesr.export.half import HalfRunner
from edgesr.runtime.backends import Arrays
from edgesr.runtime.common.errors import EdgesrError
from edgesr.runtime.common.sizes import Size
from edgesr.runtime.media.pictures import read_bgr
from edgesr.tasks.base import Task

MAX_DISAGREEMENT = 2e-3
"""Between ONNX Runtime and torch, in any one value: half a grey level."""
MAX_FP16_COST_DB = 0.05
FLAT_FRAME_DB = 35.0
"""A made-up frame has no meaningful PSNR, so FP16's error is added to a picture this good."""


class Checked(NamedTuple):
    disagreement: float
    fp16_cost_db: float
    references: dict[str, dict[str, np.ndarray]]
    """Each graph's `input`, `output` and other inputs that are not zero, as float16."""


def _frames(task: Task, size: Size) -> Iterator[tuple[str, dict[str, Tensor], Tensor | None]]:
    """Name, the first graph's inputs, and the target."""
    (width, height), scale = size, task.network.scale
    paths, rows, columns = sample_photos(TESTING), height * scale, width * scale
    grown = (
        cv2.copyMakeBorder(read_bgr(p), 0, rows, 0, columns, cv2.BORDER_REFLECT) for p in paths
    )
    targets = [to_tensor(photo[:rows, :columns]) for photo in grown]
    for path, inputs, target in zip(paths, task.check_inputs(targets), targets, strict=True):
        yield f"the {path.stem} photo", inputs, target
    noise = (Generator(0).uniform(1, 3, height, width) * 255).round() / 255
    for name, picture in {"black": 0 * noise, "white": 0 * noise + 1, "noise": noise}.items():
        yield f"a {name} frame", {"picture": picture}, None


def _feed(graph: OnnxGraph, given: dict[str, Tensor], size: Size) -> Arrays:
    """All of a graph's inputs, rounded to FP16 so that the stored references are exact."""
    zeros = {port.name: torch.zeros(port.shape_at(size)) for port in graph.inputs}
    return {name: tensor.half().float().numpy() for name, tensor in (zeros | given).items()}


def _cost_db(half: np.ndarray, full: np.ndarray, target: Tensor | None) -> float:
    def error(a: np.ndarray, b: np.ndarray) -> float:
        return float(np.square(a - b).mean())

    if target is None:
        return float(10 * np.log10(1 + error(half, full) * 10 ** (FLAT_FRAME_DB / 10)))
    rounding = 255**-2 / 12  # of the 8-bit output, which both go through
    return float(
        10
        * np.log10(
            (error(half, target.numpy()) + rounding) / (error(full, target.numpy()) + rounding)
        )
    )


def _disagreement(module: nn.Module, feed: Arrays, outputs: list[np.ndarray]) -> float:
    expected = module(*map(torch.from_numpy, feed.values()))
    gaps = []
    for ours, tensor in zip(
        outputs, expected if isinstance(expected, tuple) else [expected], strict=True
    ):
        theirs = tensor.numpy()[:, :, : ours.shape[2], : ours.shape[3]]
        gaps.append(np.abs(ours - theirs).max() / max(np.abs(theirs).max(), 1))
    return float(np.max(gaps))


@torch.no_grad()
def check_numbers(
    task: Task, graphs: dict[str, OnnxGraph], mixed: dict[str, onnx.ModelProto], size: Size
) -> Checked:
    sessions = {name: open_session(graph.model) for name, graph in graphs.items()}
    runners = {name: HalfRunner(model) for name, model in mixed.items()}
    specs, disagreement, worst_db = task.graphs(), 0.0, 0.0
    references: dict[str, Arrays] = {}
    for frame, inputs, target in _frames(task, size):
        results: list[np.ndarray] = []  # of the graph before, in FP32 and in FP16
        for name, graph in graphs.items():
            port = graph.inputs[0].name
            heard = [{port: task.channel(torch.from_numpy(result))} for result in results]
            feed, half_feed = (_feed(graph, given, size) for given in heard or [inputs] * 2)
            full, (half, overflow) = sessions[name].run(None, feed), runners[name](half_feed)
            if overflow:
                raise EdgesrError(
                    f"In FP16, {overflow} of the {name} overflows on {frame}. Train again with "
                    "optimizer.weight_decay or a lower learning rate."
                )
            gap = _disagreement(specs[name].module, feed, full)
            if not gap <= MAX_DISAGREEMENT:
                raise EdgesrError(
                    f"ONNX Runtime and torch differ by {gap:.2g} in the {name} on {frame}; "
                    f"{MAX_DISAGREEMENT} is allowed. Install the versions in requirements.txt."
                )
            disagreement, results = max(disagreement, gap), [full[0], half[0]]
            stored = {"input": feed.pop(port), "output": full[0]}
            stored |= {key: array for key, array in feed.items() if array.any()}
            references.setdefault(name, {k: v.astype(np.float16) for k, v in stored.items()})
        cost_db = _cost_db(results[1], results[0], target)
        if not cost_db <= MAX_FP16_COST_DB:
            raise EdgesrError(
                f"FP16 costs {cost_db:.2f} dB on {frame}; {MAX_FP16_COST_DB} is allowed. Train "
                "again with optimizer.weight_decay or a lower learning rate."
            )
        worst_db = max(worst_db, cost_db)
    return Checked(disagreement, worst_db, references)
