"""The INT8 forms of a graph. TensorRT and a CPU want different ones.

ONNX Runtime's own quantiser calibrates anew for each choice of layers, and choosing takes dozens.
"""

from collections import defaultdict
from collections.abc import Collection
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from edgesr.export.graphs import shapes_of, with_nodes
from edgesr.export.ranges import Range

CPU_WEIGHT_PEAK = 64
"""Without VNNI, x86 adds two products in 16 bits and saturates. 2 x 255 x 64 still fits."""
LEAST_SCALE = 1e-12


class _Writer:
    """Collects the nodes and constants of a rewritten graph."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.model, self.shapes = model, shapes_of(model)
        self.nodes: list[onnx.NodeProto] = []
        self.constants = {tensor.name: tensor for tensor in model.graph.initializer}
        self.readers: dict[str, list[onnx.NodeProto]] = defaultdict(list)
        for node in model.graph.node:
            for name in node.input:
                self.readers[name].append(node)

    def add(self, op: str, inputs: list[str], output: str, name: str = "", **fields: Any) -> str:
        self.nodes.append(
            helper.make_node(op, inputs, [output], name or f"{output}/{op}", **fields)
        )
        return output

    def constant(self, name: str, values: Any) -> str:
        self.constants[name] = numpy_helper.from_array(np.asarray(values), name)
        return name

    def values(self, name: str) -> np.ndarray:
        return numpy_helper.to_array(self.constants[name])

    def grid(self, name: str, scale: Any, zero: Any) -> list[str]:
        """The scale and zero point that follow a quantised tensor among a node's inputs."""
        return [
            self.constant(f"{name}/scale", np.float32(scale)),
            self.constant(f"{name}/zero", zero),
        ]

    def is_skip_sum(self, node: onnx.NodeProto) -> bool:
        return node.op_type == "Add" and all(
            name not in self.constants and self.shapes[name] == self.shapes[node.output[0]]
            for name in node.input
        )

    def finish(self) -> onnx.ModelProto:
        needed, kept = {port.name for port in self.model.graph.output}, []
        for node in reversed(self.nodes):
            if needed.intersection(node.output):
                needed.update(node.input)
                kept.append(node)
        return with_nodes(self.model, kept[::-1], self.constants)


def _channel_scales(weights: np.ndarray, peak: int) -> np.ndarray:
    return np.maximum(np.abs(weights).reshape(len(weights), -1).max(1) / peak, LEAST_SCALE)


def _fields_of(node: onnx.NodeProto) -> dict[str, Any]:
    return {field.name: helper.get_attribute_value(field) for field in node.attribute}


def _is_nearest_resize(node: onnx.NodeProto) -> bool:
    return node.op_type == "Resize" and _fields_of(node).get("mode", b"nearest") == b"nearest"


def for_tensorrt(
    model: onnx.ModelProto, layers: Collection[str], ranges: dict[str, Range]
) -> onnx.ModelProto:
    """Signed, symmetric Q/DQ pairs before the convolutions named in `layers`.

    Their outputs stay float, and a sum's other input is quantised, so that TensorRT fuses them.
    """
    out = _Writer(model)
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
            scales = _channel_scales(out.values(node.input[1]), 127)
            node.input[0] = activation(node.input[0], node)
            node.input[1] = pair(node.input[1], f"{node.name}/weights", scales, axis=0)
        elif out.is_skip_sum(node) and convolved.intersection(node.input):
            skip = int(node.input[0] in convolved)
            # Where it is rounded for a convolution anyway, as at the start of a residual block.
            if any(reader.name in layers for reader in out.readers[node.input[skip]]):
                node.input[skip] = activation(node.input[skip], node)
        out.nodes.append(node)
    return out.finish()


def for_cpus(
    model: onnx.ModelProto, layers: Collection[str], ranges: dict[str, Range]
) -> onnx.ModelProto:
    """The convolutions named in `layers` as QLinearConv, on unsigned bytes with a zero point.

    A sum of two tensors that are bytes already stays in bytes, which only ONNX Runtime can run.
    Its FusedConv would be quicker for a float sum, but the Nano's release computes that wrongly.
    """
    out, outputs = _Writer(model), {port.name for port in model.graph.output}
    in_bytes: set[str] = set()
    made: set[str] = set()

    def scale_of(name: str) -> float:
        return max((max(ranges[name].high, 0) - min(ranges[name].low, 0)) / 255, LEAST_SCALE)

    def grid(name: str) -> list[str]:
        return out.grid(
            name, scale_of(name), np.uint8(round(-min(ranges[name].low, 0) / scale_of(name)))
        )

    def operand(name: str) -> list[str]:
        if name not in in_bytes:
            in_bytes.add(name)
            out.add("QuantizeLinear", [name, *grid(name)], f"{name}/int8")
        return [f"{name}/int8", *grid(name)]

    def result_of(node: onnx.NodeProto) -> str:
        """A ReLU that follows is free: rounding to its range clips at zero."""
        name, readers = node.output[0], out.readers[node.output[0]]
        fuses = [reader.op_type for reader in readers] == ["Relu"] and name not in outputs
        return readers[0].output[0] if fuses else name

    def produce(
        op: str, inputs: list[str], node: onnx.NodeProto, bias: list[str], **fields: Any
    ) -> None:
        name = result_of(node)
        out.add(op, [*inputs, *grid(name), *bias], f"{name}/int8", node.name, **fields)
        out.add("DequantizeLinear", [f"{name}/int8", *grid(name)], name)
        in_bytes.add(name)
        made.add(name)

    for node in model.graph.node:
        if node.name in layers:
            weights, biases = out.values(node.input[1]), [out.values(n) for n in node.input[2:]]
            step, scales = scale_of(node.input[0]), _channel_scales(weights, CPU_WEIGHT_PEAK)
            for bias in biases:  # It is added in 32 bits, even to a channel with no weights.
                scales = np.maximum(scales, np.abs(bias) / step / 2**30)
            rounded = np.rint(weights.T / scales).T.astype(np.int8)
            inputs = [
                *operand(node.input[0]),
                out.constant(f"{node.name}/weights", rounded),
                *out.grid(f"{node.name}/weights", scales, np.zeros(len(scales), np.int8)),
            ]
            sums = [
                out.constant(f"{node.name}/bias", np.rint(b / step / scales).astype(np.int32))
                for b in biases
            ]
            produce("QLinearConv", inputs, node, sums, **_fields_of(node))
        elif out.is_skip_sum(node) and in_bytes.issuperset(node.input):
            produce(
                "QLinearAdd",
                [*operand(node.input[0]), *operand(node.input[1])],
                node,
                [],
                domain="com.microsoft",
            )
        elif _is_nearest_resize(node) and node.input[0] in in_bytes:
            name = node.output[0]  # It holds the same values, so it keeps their grid.
            ranges = {**ranges, name: ranges[node.input[0]]}
            fields = _fields_of(node)
            out.add("Resize", [f"{node.input[0]}/int8", *node.input[1:]], f"{name}/int8", **fields)
            out.add("DequantizeLinear", [f"{name}/int8", *grid(name)], name)
            in_bytes.add(name)
        elif node.output[0] not in made:
            out.nodes.append(node)
    quantised = out.finish()
    quantised.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return quantised
