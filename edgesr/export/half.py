"""The mixed-precision form of a graph, and a way to run it that really rounds to FP16."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from edgesr.export.graphs import open_session

SENSITIVE_OPS = ("GlobalAveragePool", "ReduceMean")
"""Long sums overflow FP16."""


def sensitive_nodes(model: onnx.ModelProto, scopes: tuple[str, ...] = ()) -> list[str]:
    """The nodes that must stay FP32. `scopes` names submodules that must, as a whole."""
    return [
        node.name
        for node in model.graph.node
        if node.op_type in SENSITIVE_OPS or any(f"/{scope}/" in node.name for scope in scopes)
    ]


def _with_nodes(model: onnx.ModelProto, nodes: list[onnx.NodeProto]) -> onnx.ModelProto:
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    del copy.graph.node[:], copy.graph.value_info[:]
    copy.graph.node.extend(nodes)
    return copy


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
    graph, nodes = model.graph, []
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
        to = TensorProto.FLOAT if node.name in fp32_nodes else TensorProto.FLOAT16
        data = 1 if node.op_type == "Resize" else len(node.input)  # scales are always FP32
        inputs = [typed(name, to) for name in node.input[:data]] + list(node.input[data:])
        outputs = [name if to == TensorProto.FLOAT else f"{name}/half" for name in node.output]
        forms |= {name: {to: output} for name, output in zip(node.output, outputs, strict=True)}
        nodes.append(_rewired(node, inputs, outputs))
    for port in graph.output:
        typed(port.name, TensorProto.FLOAT)
    mixed = _with_nodes(model, nodes)
    used = {name for node in nodes for name in node.input}
    del mixed.graph.initializer[:]
    mixed.graph.initializer.extend(tensor for name, tensor in constants.items() if name in used)
    return onnx.shape_inference.infer_shapes(mixed, strict_mode=True)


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
        model = _with_nodes(mixed, nodes)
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
