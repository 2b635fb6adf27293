"""The mixed-precision form of a graph, and a way to run it that really rounds to FP16."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from edgesr.export.graphs import WEIGHTS_AT, open_session, types_of, with_nodes
from edgesr.export.ranges import Range

SENSITIVE_OPS = ("GlobalAveragePool", "ReduceMean", "ReduceL2", "ReduceSumSquare", "Pow", "Sqrt")
"""Long sums and squares overflow FP16."""
OWN_TYPE_OPS = ("Cast", "Range", "QuantizeLinear", "DequantizeLinear", "RandomUniformLike")
"""Their float output does not follow their input's type, or cannot be FP16."""
FP16_PEAK = 2**15
"""Half of the most that FP16 holds, since other pictures may drive a layer higher."""


def sensitive_nodes(model: onnx.ModelProto, scopes: tuple[str, ...] = ()) -> list[str]:
    """The nodes that must stay FP32. `scopes` names submodules that must, as a whole."""
    nodes, types = model.graph.node, types_of(model)
    # Around a normalisation's root, the small term under it vanishes in FP16.
    rooted = {name for n in nodes if n.op_type == "Sqrt" for name in (*n.input, *n.output)}
    pinned = {
        node.name
        for node in nodes
        if node.op_type in SENSITIVE_OPS
        or any(f"/{scope}/" in node.name for scope in scopes)
        or (node.op_type not in WEIGHTS_AT and rooted.intersection([*node.input, *node.output]))
    }
    # FP16 cannot count past 2048, so whatever computes an index stays FP32, back to the layers.
    counting: set[str] = set()
    for node in reversed(nodes):
        if node.op_type == "Cast" and types.get(node.output[0]) in (
            TensorProto.INT32,
            TensorProto.INT64,
        ):
            counting.add(node.input[0])
        elif node.op_type not in WEIGHTS_AT and counting.intersection(node.output):
            pinned.add(node.name)
            counting.update(node.input)
    return [node.name for node in nodes if node.name in pinned]


def overflowing_nodes(model: onnx.ModelProto, ranges: dict[str, Range]) -> list[str]:
    """The nodes that read or write a value too large for FP16."""
    large = {name for name, seen in ranges.items() if not seen.peak < FP16_PEAK}
    floats = (t for t in model.graph.initializer if t.data_type == TensorProto.FLOAT)
    large |= {t.name for t in floats if (np.abs(numpy_helper.to_array(t)) > FP16_PEAK).any()}
    return [n.name for n in model.graph.node if large.intersection([*n.input, *n.output])]


def _rewired(node: onnx.NodeProto, inputs: list[str], outputs: list[str]) -> onnx.NodeProto:
    copy = onnx.NodeProto()
    copy.CopyFrom(node)
    copy.input[:], copy.output[:] = inputs, outputs
    return copy


def _cast(source: str, result: str, to: int) -> onnx.NodeProto:
    return helper.make_node("Cast", [source], [result], f"{result}/cast", to=to)


def to_mixed_precision(model: onnx.ModelProto, fp32_nodes: list[str]) -> onnx.ModelProto:
    """FP16 but for `fp32_nodes` and the ports, for a TensorRT that takes types from the file.

    ONNX Runtime's converter clamps weights that overflow, which hides them from the checks, and
    casts down and up again between two FP32 nodes, where a square then overflows.
    """
    graph, nodes, types = model.graph, [], types_of(model)
    constants = {tensor.name: tensor for tensor in graph.initializer}
    # Each float tensor's name in each type that it exists in so far.
    floats = [name for name, tensor in constants.items() if tensor.data_type == TensorProto.FLOAT]
    forms: dict[str, dict[int, str]] = {
        name: {TensorProto.FLOAT: name} for name in (*floats, *(port.name for port in graph.input))
    }

    def typed(name: str, to: int) -> str:
        if name not in forms:
            return name
        if to not in forms[name]:
            result = name if to == TensorProto.FLOAT else f"{name}/half"
            if name in constants:
                with np.errstate(over="ignore"):  # the checks report it
                    values = numpy_helper.to_array(constants[name]).astype(np.float16)
                constants[result] = numpy_helper.from_array(values, result)
            else:
                nodes.append(_cast(next(iter(forms[name].values())), result, to))
            forms[name][to] = result
        return forms[name][to]

    for node in graph.node:
        stays = (
            node.name in fp32_nodes or node.op_type in OWN_TYPE_OPS or not forms.keys() & node.input
        )
        to = TensorProto.FLOAT if stays else TensorProto.FLOAT16
        data = 1 if node.op_type == "Resize" else len(node.input)  # scales are always FP32
        inputs = [typed(name, to) for name in node.input[:data]] + list(node.input[data:])
        results = [name for name in node.output if types.get(name) == TensorProto.FLOAT]
        forms |= {name: {to: name if stays else f"{name}/half"} for name in results}
        nodes.append(_rewired(node, inputs, [typed(name, to) for name in node.output]))
    for port in graph.output:
        typed(port.name, TensorProto.FLOAT)
    return onnx.shape_inference.infer_shapes(with_nodes(model, nodes, constants), strict_mode=True)


class HalfRunner:
    """Runs a graph with every FP16 tensor stored as FP16, and finds the first that overflows.

    Left alone, ONNX Runtime's CPU provider passes FP32 from layer to layer. Sums inside one
    layer are still FP32 here, as on tensor cores.
    """

    def __init__(self, mixed: onnx.ModelProto) -> None:
        graph, nodes = mixed.graph, []
        half = {
            v.name for v in graph.value_info if v.type.tensor_type.elem_type == TensorProto.FLOAT16
        }
        weights = [t.name for t in graph.initializer if t.data_type == TensorProto.FLOAT16]
        self.watched: list[str] = []

        def widen(name: str) -> None:
            # The Identity keeps ONNX Runtime from cancelling the two casts around it.
            nodes.append(helper.make_node("Identity", [name], [f"{name}/stored"]))
            nodes.append(_cast(f"{name}/stored", f"{name}/wide", TensorProto.FLOAT))
            nodes.append(
                helper.make_node("ReduceL1", [f"{name}/wide"], [f"{name}/sum"], keepdims=0)
            )
            self.watched.append(name)

        for name in weights:
            widen(name)
        for node in graph.node:
            inputs = [f"{n}/wide" if n in half or n in weights else n for n in node.input]
            rounded = [name for name in node.output if name in half]
            if node.op_type == "Cast":
                nodes.append(_rewired(node, inputs, list(node.output)))
            else:
                outputs = [f"{name}/exact" if name in half else name for name in node.output]
                nodes.append(_rewired(node, inputs, outputs))
                nodes += [_cast(f"{name}/exact", name, TensorProto.FLOAT16) for name in rounded]
            for name in rounded:
                widen(name)
        model = with_nodes(mixed, nodes)
        model.graph.output.extend(
            helper.make_tensor_value_info(f"{name}/sum", TensorProto.FLOAT, [])
            for name in self.watched
        )
        self.session, self.outputs = open_session(model, optimise=False), len(graph.output)

    def __call__(self, inputs: dict[str, np.ndarray]) -> tuple[list[np.ndarray], str | None]:
        """The outputs, and the first tensor that is not finite, even if a later clip hides it."""
        results = self.session.run(None, inputs)
        outputs, sums = results[: self.outputs], results[self.outputs :]
        broken = np.flatnonzero(~np.isfinite(sums))
        return outputs, self.watched[broken[0]].removesuffix("/half") if len(broken) else None
