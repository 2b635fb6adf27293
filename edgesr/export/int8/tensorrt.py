"""The INT8 form of a graph for TensorRT."""

from collections.abc import Collection
from typing import Any

import numpy as np
import onnx

from edgesr.export.int8.writer import LEAST_SCALE, Writer, channel_scales
from edgesr.export.ranges import Range


def for_tensorrt(
    model: onnx.ModelProto, layers: Collection[str], ranges: dict[str, Range]
) -> onnx.ModelProto:
    """Signed, symmetric Q/DQ pairs before the convolutions named in `layers`.

    Their outputs stay float, and a sum's other input is quantised, so that TensorRT fuses them.
    """
    out = Writer(model)
    convolved = {node.output[0] for node in model.graph.node if node.name in layers}

    def pair(source: str, name: str, scale: Any, **axis: Any) -> str:
        grid = out.grid(name, scale, np.zeros(np.shape(scale), np.int8))
        quantised = out.add("QuantizeLinear", [source, *grid], f"{name}/int8", **axis)
        return out.add("DequantizeLinear", [quantised, *grid], f"{name}/rounded", **axis)

    def activation(source: str, reader: onnx.NodeProto) -> str:
        return pair(source, f"{reader.name}/input", max(ranges[source].peak / 127, LEAST_SCALE))

    for original in model.graph.node:
        node = onnx.NodeProto()
        node.CopyFrom(original)
        if node.name in layers:
            scales = channel_scales(out.values(node.input[1]), 127)
            node.input[0] = activation(node.input[0], node)
            node.input[1] = pair(node.input[1], f"{node.name}/weights", scales, axis=0)
        elif out.is_skip_sum(node) and convolved.intersection(node.input):
            skip = int(node.input[0] in convolved)
            # Where it is rounded for a convolution anyway, as at the start of a residual block.
            if any(reader.name in layers for reader in out.readers[node.input[skip]]):
                node.input[skip] = activation(node.input[skip], node)
        out.nodes.append(node)
    return out.finish()
