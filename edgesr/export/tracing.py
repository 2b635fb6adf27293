"""From a network to ONNX graphs of free size."""

import io
import warnings

import onnx
import torch
from torch import Tensor, nn

from edgesr.export.graphs import IR_VERSION, OPSET, PORTS
from edgesr.networks.cbjscc import CBJSCC
from edgesr.networks.widths import Network


class _Encoder(nn.Module):
    def __init__(self, codec: CBJSCC) -> None:
        super().__init__()
        self.codec = codec

    def forward(self, picture: Tensor) -> Tensor:
        return self.codec.encode(picture)


class _Decoder(_Encoder):
    def forward(self, symbols: Tensor) -> Tensor:
        return self.codec.decode(symbols).clamp(0, 1)


def sides_of(network: Network) -> dict[str, nn.Module]:
    """What each graph computes, in the order that a picture passes through them."""
    if isinstance(network, CBJSCC):
        return {"encoder": _Encoder(network), "decoder": _Decoder(network)}
    return {"model": network}


@torch.no_grad()
def trace(network: Network) -> dict[str, onnx.ModelProto]:
    graphs, example = {}, torch.full((1, 3, 40, 56), 0.5)
    for name, side in sides_of(network).items():
        source, result = PORTS[name]
        axes = {port: {2: f"{port}_height", 3: f"{port}_width"} for port in (source, result)}
        stream = io.BytesIO()
        with warnings.catch_warnings():
            # The newer exporter cannot reach opset 13, and the older one says it is deprecated.
            warnings.simplefilter("ignore")
            torch.onnx.export(
                side.eval(),
                (example,),
                stream,  # type: ignore[arg-type]
                dynamo=False,
                opset_version=OPSET,
                input_names=[source],
                output_names=[result],
                dynamic_axes=axes,
            )
        graph = graphs[name] = onnx.load_from_string(stream.getvalue())
        example = side(example)
        graph.ir_version = IR_VERSION
        for axis in (0, 1):  # the tracer loses these in reshapes
            graph.graph.output[0].type.tensor_type.shape.dim[axis].dim_value = example.shape[axis]
    return graphs
