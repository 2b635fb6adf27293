"""The values that a graph's inner tensors take, from which FP16 and INT8 are planned."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper

from edgesr.export.graphs import open_session, types_of, with_nodes
from edgesr.runtime.backends import Arrays


class Range(NamedTuple):
    low: float
    high: float

    @property
    def peak(self) -> float:
        return max(-self.low, self.high)


def measure_ranges(model: onnx.ModelProto, feeds: Iterable[Arrays]) -> dict[str, Range]:
    """Of each float tensor. The graph reduces them itself, or it would have to keep them all."""
    nodes, names, types = [], [], types_of(model)

    def watch(name: str) -> None:
        if types.get(name) == TensorProto.FLOAT:
            names.append(name)
            for op in ("ReduceMin", "ReduceMax"):
                nodes.append(helper.make_node(op, [name], [f"{name}/{op}"], keepdims=0))

    for source in model.graph.input:
        watch(source.name)
    for node in model.graph.node:
        nodes.append(node)
        for name in node.output:
            watch(name)
    watched = with_nodes(model, nodes)
    ends = [f"{name}/{op}" for name in names for op in ("ReduceMin", "ReduceMax")]
    watched.graph.output.extend(
        helper.make_tensor_value_info(n, TensorProto.FLOAT, []) for n in ends
    )
    session = open_session(watched, optimise=False)
    seen = np.array([session.run(ends, feed) for feed in feeds])
    lows, highs = seen[:, ::2].min(0).tolist(), seen[:, 1::2].max(0).tolist()
    return dict(zip(names, map(Range, lows, highs), strict=True))
