"""Editing and running ONNX graphs."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

from edgesr.runtime.common.errors import EdgesrError
from edgesr.runtime.common.limits import MAX_TENSOR_VALUES
from edgesr.runtime.common.probing import is_out_of_memory, probe_options

TILE_PIXELS = 256 * 256
"""A model must at least be able to run on a tile of this size."""


def copied(model: ModelProto) -> ModelProto:
    copy = ModelProto()
    copy.CopyFrom(model)
    return copy


def opset_of(model: ModelProto) -> int:
    return max((e.version for e in model.opset_import if e.domain in ("", "ai.onnx")), default=0)


def attributes(node: NodeProto) -> dict[str, Any]:
    values = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    return {name: v.decode() if isinstance(v, bytes) else v for name, v in values.items()}


def declare(port: onnx.ValueInfoProto, shape: Any, kind: int = TensorProto.FLOAT) -> None:
    port.type.CopyFrom(helper.make_tensor_type_proto(kind, shape))


class Builder:
    """Collects new nodes for a graph. An input that is not a name becomes a constant."""

    def __init__(self, model: ModelProto) -> None:
        self.graph, self.nodes = model.graph, list[NodeProto]()
        self._taken = {name for node in self.graph.node for name in (node.name, *node.output)}
        self._taken |= {tensor.name for tensor in self.graph.initializer}

    def name(self, stem: str) -> str:
        number = len(self._taken)
        while (name := f"{stem}_{number}") in self._taken:
            number += 1
        self._taken.add(name)
        return name

    def constant(self, value: Any) -> str:
        array, name = np.asarray(value), self.name("constant")
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        self.graph.initializer.append(numpy_helper.from_array(array, name))
        return name

    def __call__(self, op: str, *inputs: Any, **settings: Any) -> str:
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        name = self.name(op)
        self.nodes.append(helper.make_node(op, names, [name], name, **settings))
        return name

    def finish(self) -> None:
        """Make the collected nodes the graph's own."""
        nodes = [NodeProto.FromString(node.SerializeToString()) for node in self.nodes]
        del self.graph.node[:], self.graph.value_info[:]
        self.graph.node.extend(nodes)


def wrap(model: ModelProto, around: Callable[[Builder, str, Callable[[str], str]], str]) -> None:
    """Put the graph inside `around(add, input, graph)`, which gives the new output."""
    add, (source,), (result,) = Builder(model), model.graph.input, model.graph.output

    def inner(tensor: str) -> str:
        names = {source.name: tensor, result.name: add.name("inner")}
        for node in model.graph.node:
            node.input[:] = [names.get(name, name) for name in node.input]
            node.output[:] = [names.get(name, name) for name in node.output]
        add.nodes += model.graph.node
        return names[result.name]

    picture = add.name("input")
    result.name, source.name = around(add, picture, inner), picture
    add.finish()


def check_inner_tensors(model: ModelProto, shape: tuple[int, ...]) -> None:
    """Refuse a graph that would hold too much for this input, from its shapes alone."""
    sized = copied(model)
    for port in sized.graph.input:
        kind, dims = port.type.tensor_type.elem_type, port.type.tensor_type.shape.dim
        declare(port, [dim.dim_value or n for dim, n in zip(dims, shape, strict=False)], kind)
    pixels = math.prod(sorted(shape)[2:])
    graph = onnx.shape_inference.infer_shapes(sized, data_prop=True).graph
    for tensor in (*graph.input, *graph.value_info, *graph.output):
        values = math.prod(dim.dim_value or 1 for dim in tensor.type.tensor_type.shape.dim)
        if values > (limit := MAX_TENSOR_VALUES * min(pixels, TILE_PIXELS) // TILE_PIXELS):
            raise EdgesrError(
                f"its tensor {tensor.name} has {values:,} values for an input of {list(shape)}, "
                f"past the limit of {limit:,}. Use a smaller model."
            )


class Runner:
    """Runs a graph of one input and one output, in bounded memory."""

    def __init__(self, model: ModelProto) -> None:
        self.model, self.error = model, ""
        self._kind = helper.tensor_dtype_to_np_dtype(
            model.graph.input[0].type.tensor_type.elem_type
        )
        self._session: ort.InferenceSession | None = None
        self._checked: set[tuple[int, ...]] = set()

    @property
    def loaded(self) -> bool:
        return self._session is not None

    def __call__(self, picture: np.ndarray) -> np.ndarray | None:
        """None if it fails on this input, and `error` then says why."""
        if picture.shape not in self._checked:
            check_inner_tensors(self.model, picture.shape)
            self._checked.add(picture.shape)
        try:
            self._session = self._session or ort.InferenceSession(
                self.model.SerializeToString(), probe_options(ort), ["CPUExecutionProvider"]
            )
            feed = {self.model.graph.input[0].name: picture.astype(self._kind)}
            return np.asarray(self._session.run(None, feed)[0], np.float32)
        except Exception as error:  # ONNX Runtime's errors share no narrower base class.
            if is_out_of_memory(error):
                raise EdgesrError(
                    "its inner tensors are past the limit. Use a smaller model."
                ) from error
            self.error = str(error).strip()
            return None


def gap(ours: np.ndarray | None, theirs: np.ndarray) -> float:
    """The largest difference, relative to the largest value if that is over 1."""
    if ours is None or ours.shape != theirs.shape:
        return math.inf
    return float(np.abs(ours - theirs).max() / max(np.abs(theirs).max(), 1))
