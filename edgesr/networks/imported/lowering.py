"""Rewriting a graph to FP32 and to opset 13, the newest that TensorRT 8.2 reads.

ONNX's own converter fails on Shape, Gelu, HardSwish and LayerNormalization, which published models
are full of. Dropping a newer attribute can change the meaning, so the caller compares outputs.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

from edgesr.folding import IR_VERSION, OPSET
from edgesr.networks.imported.graph import Builder, attributes, copied, opset_of

OTHER_FLOATS = (TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.DOUBLE)
Constants = dict[str, np.ndarray]
Rewrite = Callable[..., str]
"""From the builder, a node's attributes and its inputs to the name of its output."""


def _rewritten(model: ModelProto, rewrite: Callable[[Builder, NodeProto], str | None]) -> None:
    """Replace each node for which `rewrite` gives a tensor."""
    add = Builder(model)
    for node in model.graph.node:
        if result := rewrite(add, node):
            node = helper.make_node("Identity", [result], node.output[:1], node.name)
        add.nodes.append(node)
    add.finish()


def _constants(model: ModelProto) -> Constants:
    return {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}


def widened(model: ModelProto) -> ModelProto:
    """A copy in FP32 throughout, whose constants are all initializers."""
    model = copied(model)
    graph = model.graph
    for node in list(graph.node):
        if node.op_type == "Constant" and node.attribute[0].name.startswith("value"):
            (value,) = attributes(node).values()
            if not isinstance(value, TensorProto):
                kind = np.float32 if "float" in node.attribute[0].name else np.int64
                value = numpy_helper.from_array(np.array(value, kind))
            graph.initializer.append(value)
            graph.initializer[-1].name = node.output[0]
            graph.node.remove(node)
    settings = [each for node in graph.node for each in node.attribute]
    for tensor in (*graph.initializer, *(each.t for each in settings)):
        if tensor.data_type in OTHER_FLOATS:
            values = numpy_helper.to_array(tensor).astype(np.float32)
            tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
    for each in settings:
        if each.name == "to" and each.i in OTHER_FLOATS:
            each.i = TensorProto.FLOAT
    for port in (*graph.input, *graph.output):
        if port.type.tensor_type.elem_type in OTHER_FLOATS:
            port.type.tensor_type.elem_type = TensorProto.FLOAT
    return model


def is_quantised(model: ModelProto) -> bool:
    return any(node.op_type == "DequantizeLinear" for node in model.graph.node)


def dequantised(model: ModelProto) -> ModelProto:
    """A copy of an INT8 graph with float weights, which clips where it did and never rounds."""
    model = copied(model)
    known = _constants(model)

    def real(name: str, step: str, zero: str = "", axis: int = 0) -> np.ndarray:
        shape = [-1 if n == axis % known[name].ndim else 1 for n in range(known[name].ndim)]
        offset = known[zero].reshape(shape) if zero else 0
        return (known[name].astype(np.float32) - offset) * known[step].reshape(shape)

    def clipped(add: Builder, source: str, step: str, zero: str = "") -> str:
        offset = known[zero] if zero else np.uint8(0)
        if known[step].size > 1:  # only weights have a step for each channel
            return source
        ends = np.iinfo(offset.dtype).min, np.iinfo(offset.dtype).max
        return add("Clip", source, *((n - offset.item()) * known[step].item() for n in ends))

    def rewrite(add: Builder, node: NodeProto) -> str | None:
        inputs, settings = list(node.input), attributes(node)
        if node.op_type == "QuantizeLinear":
            return clipped(add, *inputs)
        if node.op_type == "DequantizeLinear" and inputs[0] in known:
            return add.constant(real(*inputs, axis=settings.get("axis", 1)))  # type: ignore[misc]
        if node.op_type == "DequantizeLinear":
            return inputs[0]
        if node.op_type == "QLinearConv":
            step = known[inputs[1]] * known[inputs[4]]
            bias = [known[name] * step.astype(np.float64) for name in inputs[8:] if name]
            weight = real(inputs[3], inputs[4], inputs[5])
            return clipped(add, add("Conv", inputs[0], weight, *bias, **settings), *inputs[6:8])
        return None

    _rewritten(model, rewrite)
    return model


def _gelu(add: Builder, settings: dict[str, Any], x: str) -> str:
    if settings.get("approximate") == "tanh":
        cubic = add("Mul", x, add("Add", add("Mul", add("Mul", x, x), 0.044715), 1.0))
        step = add("Tanh", add("Mul", cubic, math.sqrt(2 / math.pi)))
    else:
        step = add("Erf", add("Mul", x, math.sqrt(0.5)))
    return add("Mul", add("Mul", x, 0.5), add("Add", step, 1.0))


def _layer_norm(add: Builder, settings: dict[str, Any], x: str, gain: str, bias: str = "") -> str:
    axis = settings.get("axis", -1)
    axes = list(range(axis, 0 if axis < 0 else 4))
    centred = add("Sub", x, add("ReduceMean", x, axes=axes))
    variance = add("ReduceMean", add("Mul", centred, centred), axes=axes)
    spread = add("Sqrt", add("Add", variance, settings.get("epsilon", 1e-5)))
    result = add("Mul", add("Div", centred, spread), gain)
    return add("Add", result, bias) if bias else result


EXPANSIONS: dict[str, Rewrite] = {
    "Gelu": _gelu,
    "LayerNormalization": _layer_norm,
    "HardSwish": lambda add, _, x: add("Mul", x, add("HardSigmoid", x, alpha=1 / 6, beta=0.5)),
    "Mish": lambda add, _, x: add("Mul", x, add("Tanh", add("Softplus", x))),
    "Swish": lambda add, s, x: add("Mul", x, add("Sigmoid", add("Mul", x, s.get("alpha", 1.0)))),
    "CastLike": lambda add, _, x, like: add("Cast", x, to=TensorProto.FLOAT),
    "Shape": lambda add, s, x: add(
        "Slice", add("Shape", x), [s.get("start", 0)], [s.get("end", 2**31)]
    ),
}


def lowered(model: ModelProto) -> tuple[ModelProto, list[str]]:
    """A copy of an FP32 graph at opset 13, and the nodes that may have lost their meaning."""
    if opset_of(model) < OPSET:
        model = onnx.version_converter.convert_version(model, OPSET)
    model, doubtful = copied(model), []
    known, newest = _constants(model), min(opset_of(model), onnx.defs.onnx_opset_version())

    def rewrite(add: Builder, node: NodeProto) -> str | None:
        op, settings, where = node.op_type, attributes(node), f"{node.op_type} node {node.name}"
        if op in EXPANSIONS and (settings or op != "Shape"):
            return EXPANSIONS[op](add, settings, *node.input)
        if node.domain or not onnx.defs.has(op, OPSET):
            doubtful.append(where)
            return None
        old, new = (onnx.defs.get_schema(op, n).attributes for n in (OPSET, newest))
        if op.startswith("Reduce") and "axes" in old and node.input[-1] in known:
            node.attribute.append(helper.make_attribute("axes", known[node.input.pop()].tolist()))
        for each in [each for each in node.attribute if each.name not in old]:
            node.attribute.remove(each)
            if each.name not in new or each != new[each.name].default_value:
                doubtful.append(f"{where} ({each.name})")
        return None

    _rewritten(model, rewrite)
    del model.opset_import[:]
    model.opset_import.append(helper.make_opsetid("", OPSET))
    model.ir_version = IR_VERSION
    return model, doubtful
