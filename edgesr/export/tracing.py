"""From a network to ONNX graphs of dynamic shape."""

import io
import warnings

import onnx
import torch

from edgesr.export.graphs import OnnxGraph
from edgesr.folding import IR_VERSION, OPSET
from edgesr.networks.registry import Network
from edgesr.runtime.common.errors import EdgesrError
from edgesr.runtime.common.sizes import Size
from edgesr.tasks import task_of
from edgesr.tasks.base import GraphSpec

EXAMPLE_SIZE = (56, 40)


def only_size(network: Network) -> Size | None:
    """The input size of an imported network that takes no other."""
    return getattr(network.config, "size", None)


def own_size(network: Network) -> Size:
    """The input size to export at when none is given."""
    return getattr(network.config, "declared_size", None) or task_of(network).default_size


def trace(network: Network, size: Size | None = None) -> dict[str, OnnxGraph]:
    """`size` is the one that the graphs will be fixed at, if any."""
    if size and (only := only_size(network)) not in (None, tuple(size)):
        raise EdgesrError(
            "This model takes only {}x{} pictures, and larger ones are tiled. Leave out --size, or "
            "import its original again for {}x{}.".format(*only or (), *size)
        )
    specs = task_of(network).graphs()
    if to_onnx := getattr(network, "to_onnx", None):  # it brings its own graph
        return {name: OnnxGraph(to_onnx(), s.inputs, s.outputs) for name, s in specs.items()}
    return {name: _trace(spec) for name, spec in specs.items()}


@torch.no_grad()
def _trace(spec: GraphSpec) -> OnnxGraph:
    stream = io.BytesIO()
    with warnings.catch_warnings():
        # The newer exporter cannot reach opset 13, and the older one says it is deprecated.
        warnings.simplefilter("ignore")
        torch.onnx.export(
            spec.module.eval(),
            tuple(torch.full(port.shape_at(EXAMPLE_SIZE), 0.5) for port in spec.inputs),
            stream,  # type: ignore[arg-type]
            dynamo=False,
            opset_version=OPSET,
            input_names=[port.name for port in spec.inputs],
            output_names=[port.name for port in spec.outputs],
            dynamic_axes={
                port.name: {2: str(port.shape[2]), 3: str(port.shape[3])}
                for port in spec.inputs + spec.outputs
            },
        )
    model = onnx.load_from_string(stream.getvalue())
    model.ir_version = IR_VERSION
    for output, port in zip(model.graph.output, spec.outputs, strict=True):
        for axis in (0, 1):  # the tracer loses these in reshapes
            output.type.tensor_type.shape.dim[axis].dim_value = port.shape[axis]
    return OnnxGraph(model, spec.inputs, spec.outputs)
