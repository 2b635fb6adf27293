"""What both INT8 forms are written with."""

from collections import defaultdict
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from edgesr.export.graphs import shapes_of, with_nodes

LEAST_SCALE = 1e-12


class Writer:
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

    def only_reader(self, name: str, op: str) -> onnx.NodeProto | None:
        is_output = any(port.name == name for port in self.model.graph.output)
        ops = [reader.op_type for reader in self.readers[name]]
        return self.readers[name][0] if ops == [op] and not is_output else None

    def finish(self) -> onnx.ModelProto:
        needed, kept = {port.name for port in self.model.graph.output}, []
        for node in reversed(self.nodes):
            if needed.intersection(node.output):
                needed.update(node.input)
                kept.append(node)
        return with_nodes(self.model, kept[::-1], self.constants)


def fields_of(node: onnx.NodeProto) -> dict[str, Any]:
    return {field.name: helper.get_attribute_value(field) for field in node.attribute}


def channel_scales(weights: np.ndarray, peak: int) -> np.ndarray:
    return np.maximum(np.abs(weights).reshape(len(weights), -1).max(1) / peak, LEAST_SCALE)
