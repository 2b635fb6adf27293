"""Fixing an ONNX graph's size, and what it then costs. Works on anyone's graph, without torch."""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import onnxruntime as ort
from onnx import helper, numpy_helper

from edgesr.folding import folded
from edgesr.runtime.backends.ort import usable_cores
from edgesr.runtime.bundle import Graph, Port
from edgesr.runtime.common.files import sha256_of
from edgesr.runtime.common.limits import check_tensor
from edgesr.runtime.common.sizes import Size

VIEWS = {"Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity", "Constant"}
QUANTISERS = {"QuantizeLinear", "DequantizeLinear"}
WEIGHTS_AT = {
    **dict.fromkeys(("Conv", "ConvInteger", "ConvTranspose"), 1),
    "QLinearConv": 3,
}
"""Which input of each kind of convolution holds its weights."""
PRODUCTS = {"MatMul", "Gemm", "MatMulInteger", "QLinearMatMul"}

Shape = tuple[int, ...]


class OnnxGraph(NamedTuple):
    model: onnx.ModelProto
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]


class Cost(NamedTuple):
    macs: int
    traffic_bytes: int
    """FP16 bytes that all layers read and write, if only a ReLU fuses into its convolution."""
    layers: int


def open_session(graph: onnx.ModelProto, optimise: bool = True) -> ort.InferenceSession:
    options = ort.SessionOptions()
    options.log_severity_level = 3
    options.intra_op_num_threads = usable_cores()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.enable_cpu_mem_arena = False
    if not optimise:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return ort.InferenceSession(graph.SerializeToString(), options, ["CPUExecutionProvider"])


def fix_sizes(graphs: dict[str, OnnxGraph], size: Size) -> dict[str, OnnxGraph]:
    """Copies of a model's graphs for an input picture of one (width, height)."""
    fixed = {}
    for name, (model, *ends) in graphs.items():
        inputs, outputs = (tuple(p._replace(shape=p.shape_at(size)) for p in end) for end in ends)
        fixed[name] = OnnxGraph(_fix_size(model, inputs), inputs, outputs)
        for port in outputs:
            _crop_output(fixed[name].model, port.name, *port.shape_at(size)[2:])
    return fixed


def _fix_size(dynamic: onnx.ModelProto, inputs: tuple[Port, ...]) -> onnx.ModelProto:
    """A copy for these input shapes, with all shape arithmetic and Identity nodes folded away."""
    model = onnx.ModelProto()
    model.CopyFrom(dynamic)
    declared = {source.name: source.type.tensor_type.shape.dim for source in model.graph.input}
    for port in inputs:
        for axis, length in zip(declared[port.name], port.shape, strict=True):
            axis.dim_value = length
    del model.graph.value_info[:]
    for output in model.graph.output:
        output.type.tensor_type.ClearField("shape")
    _infer_shapes(model)  # Before folding constants, which allocates them.
    fixed = folded(model)
    names: set[str] = {""}
    for index, node in enumerate(fixed.graph.node):
        while node.input and not node.input[-1]:  # TensorRT before 8.5 takes it for a null pointer.
            del node.input[-1]
        if node.name in names:  # Layers are told apart by name when they keep their precision.
            node.name = f"{node.name}/{node.op_type}_{index}"
        names.add(node.name)
    return _drop_idle_nodes(_infer_shapes(fixed))


def _infer_shapes(model: onnx.ModelProto) -> onnx.ModelProto:
    inferred = onnx.shape_inference.infer_shapes(model, data_prop=True)
    for name, shape in shapes_of(inferred).items():
        check_tensor(shape, f"{name}, inside the model")
    return inferred


def _drop_idle_nodes(model: onnx.ModelProto) -> onnx.ModelProto:
    """Crops and pads that change nothing at this size would still copy their tensor."""
    graph, shapes = model.graph, shapes_of(model)
    renamed: dict[str, str] = {}
    outputs = {port.name for port in graph.output}
    constants = {tensor.name: tensor for tensor in graph.initializer}
    for node in list(graph.node):
        node.input[:] = [renamed.get(name, name) for name in node.input]
        if node.op_type not in ("Slice", "Pad") or node.output[0] in outputs:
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


def _crop_output(model: onnx.ModelProto, output: str, height: int, width: int) -> None:
    """Cut an output that comes in whole strides, as a decoder's does, to the size asked for."""
    graph = model.graph
    port = next(port for port in graph.output if port.name == output)
    if port_shape(port)[2:] in ((height, width), (0, 0), ()):
        return
    uncut = f"{port.name}_uncut"
    next(node for node in graph.node if port.name in node.output).output[0] = uncut
    graph.value_info.append(
        helper.make_tensor_value_info(uncut, onnx.TensorProto.FLOAT, port_shape(port))
    )
    bounds = {
        f"{output}_starts": [0, 0],
        f"{output}_ends": [height, width],
        f"{output}_axes": [2, 3],
    }
    for name, values in bounds.items():
        graph.initializer.append(numpy_helper.from_array(np.array(values, np.int64), name))
    graph.node.append(helper.make_node("Slice", [uncut, *bounds], [port.name], f"{output}_crop"))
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


def types_of(model: onnx.ModelProto) -> dict[str, int]:
    graph = model.graph
    ports = (*graph.input, *graph.value_info, *graph.output)
    types = {port.name: port.type.tensor_type.elem_type for port in ports}
    return types | {tensor.name: tensor.data_type for tensor in graph.initializer}


def with_nodes(
    model: onnx.ModelProto,
    nodes: list[onnx.NodeProto],
    constants: dict[str, onnx.TensorProto] | None = None,
) -> onnx.ModelProto:
    """A copy with these nodes in place of its own, and those of `constants` that they use."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    del copy.graph.node[:], copy.graph.value_info[:]
    copy.graph.node.extend(nodes)
    if constants is not None:
        used = {name for node in nodes for name in node.input}
        del copy.graph.initializer[:]
        copy.graph.initializer.extend(tensor for name, tensor in constants.items() if name in used)
    return copy


def count_weights(model: onnx.ModelProto) -> int:
    """Float or quantised, without the scales and zero points that come with the latter."""
    types = onnx.TensorProto
    kinds = {types.FLOAT, types.FLOAT16, types.BFLOAT16, types.INT8, types.UINT8, types.INT32}
    settings = {
        name
        for node in model.graph.node
        for index, name in enumerate(node.input)
        if (node.op_type in QUANTISERS and index)
        or (node.op_type.startswith("QLinear") and index not in (0, 3, 8))
        or (node.op_type.endswith("Integer") and index > 1)
    }
    constants = {tensor.name: tensor for tensor in model.graph.initializer} | {
        node.output[0]: node.attribute[0].t
        for node in model.graph.node
        if node.op_type == "Constant"
    }
    return sum(
        math.prod(tensor.dims)
        for name, tensor in constants.items()
        if tensor.data_type in kinds and name not in settings
    )


def macs_of(node: onnx.NodeProto, shapes: dict[str, Shape]) -> int:
    source, result = shapes.get(next(iter(node.input), ""), ()), shapes[node.output[0]]
    if node.op_type in WEIGHTS_AT:
        positions = source if node.op_type == "ConvTranspose" else result
        return math.prod(positions) * math.prod(shapes[node.input[WEIGHTS_AT[node.op_type]]][1:])
    return math.prod(result) * source[-1] if node.op_type in PRODUCTS else 0


def cost_of(fixed: onnx.ModelProto) -> Cost | None:
    """None if a tensor's shape depends on the data, since a partial count would flatter."""
    shapes = shapes_of(fixed)
    constants = {tensor.name for tensor in fixed.graph.initializer}
    convolved = {node.output[0] for node in fixed.graph.node if node.op_type == "Conv"}
    macs = values = layers = 0
    for node in fixed.graph.node:
        if any(0 in shapes.get(name, (0,)) for name in node.output):
            return None
        if node.op_type in VIEWS:
            continue
        macs, layers = macs + macs_of(node, shapes), layers + 1
        if not (node.op_type == "Relu" and node.input[0] in convolved):
            moved = {*node.input, *node.output} - constants - {""}
            values += sum(math.prod(shapes[name]) for name in moved)
    return Cost(macs, 2 * values, layers)


def counted(name: str, graph: OnnxGraph) -> Graph:
    """A graph as a bundle describes it, with its costs if its size is fixed, but with no files."""
    cost = cost_of(graph.model) if isinstance(graph.inputs[0].shape[2], int) else None
    return Graph(name, {}, "", graph.inputs, graph.outputs, **(cost._asdict() if cost else {}))


def save_graph(folder: Path, name: str, graph: OnnxGraph) -> Graph:
    """Write the FP32 file of a bundle's graph, and describe it."""
    path = folder / f"{name}.onnx"
    onnx.save(graph.model, path)
    return counted(name, graph)._replace(files={"FP32": path}, sha256=sha256_of(path))
