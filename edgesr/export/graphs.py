"""Fixing an ONNX graph's size, and what it then costs. Works on anyone's graph, without torch."""

import math
import tempfile
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np
import onnx
import onnxruntime as ort
from onnx import helper, numpy_helper

OPSET, IR_VERSION = 13, 7
PORTS = {
    "model": ("picture", "restored"),
    "encoder": ("picture", "symbols"),
    "decoder": ("symbols", "picture"),
}
VIEWS = {"Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity", "Constant"}

Shape = tuple[int, ...]


class Cost(NamedTuple):
    macs: int
    traffic_bytes: int
    """FP16 bytes that all layers read and write, if only a ReLU fuses into its convolution."""


def open_session(graph: onnx.ModelProto, optimise: bool = True) -> ort.InferenceSession:
    options = ort.SessionOptions()
    options.log_severity_level = 3
    options.enable_cpu_mem_arena = False
    if not optimise:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return ort.InferenceSession(graph.SerializeToString(), options, ["CPUExecutionProvider"])


def fix_sizes(
    free: dict[str, onnx.ModelProto], size: tuple[int, int]
) -> dict[str, onnx.ModelProto]:
    """A model's graphs, in the order that a picture passes through, for one (width, height)."""
    width, height = size
    graphs, shape = {}, cast(Shape, (1, 3, height, width))
    for name, graph in free.items():
        graphs[name] = _fix_size(graph, shape)
        shape = port_shape(graphs[name].graph.output[0])
    if "decoder" in graphs:
        _crop_output(graphs["decoder"], height, width)
    return graphs


def _fix_size(free: onnx.ModelProto, shape: Shape) -> onnx.ModelProto:
    """A copy for one input shape, with all shape arithmetic and Identity nodes folded away."""
    model = onnx.ModelProto()
    model.CopyFrom(free)
    constants = {tensor.name for tensor in model.graph.initializer}
    source = next(port for port in model.graph.input if port.name not in constants)
    for axis, length in zip(source.type.tensor_type.shape.dim, shape, strict=True):
        axis.dim_value = length
    del model.graph.value_info[:]
    model.graph.output[0].type.tensor_type.ClearField("shape")
    options = ort.SessionOptions()
    options.log_severity_level = 3
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    with tempfile.TemporaryDirectory() as folder:
        options.optimized_model_filepath = str(Path(folder) / "fixed.onnx")
        ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        fixed = onnx.load(options.optimized_model_filepath)
    del fixed.opset_import[:], fixed.graph.value_info[:]
    fixed.opset_import.extend(free.opset_import)
    fixed.ir_version = free.ir_version
    return _drop_idle_nodes(onnx.shape_inference.infer_shapes(fixed, data_prop=True))


def _drop_idle_nodes(model: onnx.ModelProto) -> onnx.ModelProto:
    """Crops and pads that change nothing at this size would still copy their tensor."""
    graph, shapes = model.graph, shapes_of(model)
    renamed: dict[str, str] = {}
    constants = {tensor.name: tensor for tensor in graph.initializer}
    for node in list(graph.node):
        node.input[:] = [renamed.get(name, name) for name in node.input]
        if node.op_type not in ("Slice", "Pad") or node.output[0] == graph.output[0].name:
            continue
        amounts = constants.get(node.input[-1 if node.op_type == "Slice" else 1])
        if amounts is None or shapes.get(node.input[0]) != shapes.get(node.output[0], ()):
            continue
        # A negative step reverses, and a negative pad shifts.
        if (numpy_helper.to_array(amounts) >= 0).all():
            renamed[node.output[0]] = node.input[0]
            graph.node.remove(node)
    used = {name for node in graph.node for name in node.input}
    for name in constants.keys() - used:
        graph.initializer.remove(constants[name])
    return model


def _crop_output(model: onnx.ModelProto, height: int, width: int) -> None:
    """Cut a decoder's picture, which comes in whole strides, to the size asked for."""
    graph, port = model.graph, model.graph.output[0]
    if port_shape(port)[2:] == (height, width):
        return
    uncut = f"{port.name}_uncut"
    next(node for node in graph.node if port.name in node.output).output[0] = uncut
    graph.value_info.append(
        helper.make_tensor_value_info(uncut, onnx.TensorProto.FLOAT, port_shape(port))
    )
    bounds = {"crop_starts": [0, 0], "crop_ends": [height, width], "crop_axes": [2, 3]}
    for name, values in bounds.items():
        graph.initializer.append(numpy_helper.from_array(np.array(values, np.int64), name))
    graph.node.append(helper.make_node("Slice", [uncut, *bounds], [port.name], "crop"))
    for axis, length in zip(port.type.tensor_type.shape.dim[2:], (height, width), strict=True):
        axis.dim_value = length


def port_shape(port: onnx.ValueInfoProto) -> Shape:
    return tuple(axis.dim_value for axis in port.type.tensor_type.shape.dim)


def shapes_of(model: onnx.ModelProto) -> dict[str, Shape]:
    graph = model.graph
    shapes = {
        port.name: port_shape(port) for port in (*graph.input, *graph.value_info, *graph.output)
    }
    return shapes | {tensor.name: tuple(tensor.dims) for tensor in graph.initializer}


def count_weights(model: onnx.ModelProto) -> int:
    floats = (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16)
    return sum(math.prod(t.dims) for t in model.graph.initializer if t.data_type in floats)


def cost_of(fixed: onnx.ModelProto) -> Cost | None:
    """None if a tensor's shape depends on the data, since a partial count would flatter."""
    shapes = shapes_of(fixed)
    constants = {tensor.name for tensor in fixed.graph.initializer}
    convolved = {node.output[0] for node in fixed.graph.node if node.op_type == "Conv"}
    macs = values = 0
    for node in fixed.graph.node:
        if any(0 in shapes.get(name, (0,)) for name in node.output):
            return None
        source, result = shapes.get(next(iter(node.input), ""), ()), shapes[node.output[0]]
        if node.op_type in ("Conv", "ConvTranspose"):
            positions = result if node.op_type == "Conv" else source
            macs += math.prod(positions) * math.prod(shapes[node.input[1]][1:])
        elif node.op_type in ("MatMul", "Gemm"):
            macs += math.prod(result) * source[-1]
        if node.op_type not in VIEWS and not (
            node.op_type == "Relu" and node.input[0] in convolved
        ):
            moved = {*node.input, *node.output} - constants - {""}
            values += sum(math.prod(shapes[name]) for name in moved)
    return Cost(macs, 2 * values)
