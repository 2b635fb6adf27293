"""The numerical checks of every export: ONNX Runtime against torch, and FP16 against FP32."""

from typing import NamedTuple

import numpy as np
import onnx
import torch
from torch import nn

from edgesr.evaluation.samples import TESTING, sample_photos
from edgesr.export.frames import Chain, Frame, cost_db, flat_frames, noise_frame, photo_frames
from edgesr.export.graphs import macs_of, open_session, shapes_of
from edgesr.export.half import HalfRunner, overflowing_nodes, to_mixed_precision
from edgesr.export.ranges import measure_ranges
from edgesr.runtime.backends import Arrays
from edgesr.runtime.common.errors import EdgesrError

MAX_DISAGREEMENT = 2e-3
"""Between ONNX Runtime and torch, in any one value: half a grey level."""
MAX_FP16_COST_DB = 0.05
INVISIBLE = 0.1 / 255
"""An RMS error under this may cost more, when a small frame's own error chances to match it."""
BEST_DB = 45.0
MAX_FP32_SHARE = 0.5
"""Of the MACs. An engine with more than this in FP32 is hardly an FP16 one."""
WAYS_OUT = (
    "Export it with --fp32, which is slower, or train it again with optimizer.weight_decay or a "
    "lower learning rate."
)


class Overflow(EdgesrError):
    """A tensor is not finite in FP16."""


class Half(NamedTuple):
    models: dict[str, onnx.ModelProto]
    pinned: dict[str, list[str]]
    """Each graph's nodes that stay FP32."""
    cost_db: float


def check_frames(chain: Chain) -> list[Frame]:
    made_up = *flat_frames(chain.size), noise_frame(chain.size)
    return [*photo_frames(chain, sample_photos(TESTING)), *made_up]


@torch.no_grad()
def check_against_torch(chain: Chain, frames: list[Frame]) -> tuple[float, dict[str, Arrays]]:
    """The largest difference, and each graph's reference on the first frame.

    That is its `input`, its `output` and other inputs that are not zero, as float16.
    """
    sessions = {name: open_session(graph.model) for name, graph in chain.graphs.items()}
    specs, disagreement = chain.task.graphs(), 0.0
    references: dict[str, Arrays] = {}

    def run(name: str, feed: Arrays) -> np.ndarray:
        nonlocal disagreement
        outputs = sessions[name].run(None, feed)
        gap = _disagreement(specs[name].module, feed, outputs)
        if not gap <= MAX_DISAGREEMENT:
            raise EdgesrError(
                f"ONNX Runtime and torch differ by {gap:.2g} in the {name} on {frame.name}; "
                f"{MAX_DISAGREEMENT} is allowed. Install the versions in requirements.txt."
            )
        disagreement, (data, *others) = max(disagreement, gap), feed
        if name not in references:
            stored = {"input": feed[data], "output": outputs[0]}
            stored |= {key: feed[key] for key in others if feed[key].any()}
            references[name] = {key: x.astype(np.float16) for key, x in stored.items()}
        return outputs[0]

    for frame in frames:
        chain.result(frame, run)
    return disagreement, references


def _disagreement(module: nn.Module, feed: Arrays, outputs: list[np.ndarray]) -> float:
    expected = module(*map(torch.from_numpy, feed.values()))
    gaps = []
    for ours, tensor in zip(
        outputs, expected if isinstance(expected, tuple) else [expected], strict=True
    ):
        theirs = tensor.numpy()[:, :, : ours.shape[2], : ours.shape[3]]
        gaps.append(np.abs(ours - theirs).max() / max(np.abs(theirs).max(), 1))
    return float(np.max(gaps))


def checked_half(chain: Chain, frames: list[Frame], pinned: dict[str, list[str]]) -> Half:
    """The mixed-precision graphs. Layers that overflow join those that are `pinned` to FP32."""
    try:
        return _check_half(chain, frames, pinned)
    except Overflow:
        run, more = chain.runner(), {}
        feeds = [chain.feeds(frame, run) for frame in frames]
        for name, (model, *_) in chain.graphs.items():
            ranges = measure_ranges(model, (each[name] for each in feeds))
            more[name] = sorted({*pinned[name], *overflowing_nodes(model, ranges)})
            shapes = shapes_of(model)
            macs = {node.name: macs_of(node, shapes) for node in model.graph.node}
            if sum(macs[node] for node in more[name]) > MAX_FP32_SHARE * sum(macs.values()):
                raise
    return _check_half(chain, frames, more)


def _check_half(chain: Chain, frames: list[Frame], pinned: dict[str, list[str]]) -> Half:
    models = {name: to_mixed_precision(g.model, pinned[name]) for name, g in chain.graphs.items()}
    runners = {name: HalfRunner(model) for name, model in models.items()}
    exact, worst_db = chain.runner(), 0.0

    def run(name: str, feed: Arrays) -> np.ndarray:
        outputs, overflow = runners[name](feed)
        if overflow:
            raise Overflow(
                f"In FP16, {overflow} of the {name} overflows on {frame.name}. {WAYS_OUT}"
            )
        return outputs[0]

    for frame in frames:
        half, full = chain.result(frame, run), chain.result(frame, exact)
        cost = cost_db(half, full, frame.target, BEST_DB)
        if not (cost <= MAX_FP16_COST_DB or np.square(half - full).mean() < INVISIBLE**2):
            raise EdgesrError(
                f"FP16 costs {cost:.2f} dB on {frame.name}; {MAX_FP16_COST_DB} is allowed. "
                + WAYS_OUT
            )
        worst_db = max(worst_db, cost)
    return Half(models, pinned, worst_db)
