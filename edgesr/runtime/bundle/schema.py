"""What is known about a bundle. The manifest stores these fields, under these names."""

import math
from pathlib import Path
from typing import Callable, Dict, NamedTuple, Optional, Tuple, Union

from ..common.errors import EdgesrError
from ..common.files import sha256_of
from ..common.sizes import Size

RESTORATION, CODEC = "restoration", "codec"
GRAPHS_OF_TASK = {RESTORATION: ("model",), CODEC: ("encoder", "decoder")}
CPU_INT8 = "INT8-CPU"
PRECISIONS = {"FP32": "onnx", "FP16": "fp16_onnx", "INT8": "int8_onnx", CPU_INT8: "int8_cpu_onnx"}
"""The manifest's key for a graph's file in each precision. TensorRT and CPUs want INT8 apart."""
OLDEST_TENSORRT = "8.2"
MOST_HALVINGS = 3
COPY_AGAIN = "Copy the whole bundle again, or export it again."


def least_channels(channels: int, ordered: bool, adaptive: bool) -> int:
    """How many of a codec's channels every position sends. The last of them is its pilot."""
    return channels >> (MOST_HALVINGS * ordered + adaptive)


class Port(NamedTuple):
    """A named input or output of a graph: a float32 NCHW tensor."""

    name: str
    shape: Tuple[Union[int, str, None], ...]
    """A dynamic axis is a name or None."""
    is_picture: bool = False
    """RGB in 0..1, which backends take and give as uint8 BGR."""
    scale: float = 1
    """Its rows for each row of the input picture, rounded up; likewise its columns."""
    state_from: Optional[str] = None
    """For an input that is state: the output whose value it takes in the next frame."""

    def shape_at(self, size: Size) -> Tuple[int, ...]:
        """The shape for an input picture of (width, height)."""
        rows, columns = (math.ceil(side * self.scale) for side in reversed(size))
        return 1, int(self.shape[1] or 0), rows, columns


class Graph(NamedTuple):
    """One computation, stored as an ONNX file for each precision."""

    name: str
    files: Dict[str, Path]
    """By precision. There is always an FP32 one."""
    sha256: str
    """Of the FP32 file."""
    inputs: Tuple[Port, ...]
    """The first is the data. Any other is zero unless the caller or the last frame gives it."""
    outputs: Tuple[Port, ...]
    """The first is the result."""
    fp32_nodes: Tuple[str, ...] = ()
    reference: Optional[Path] = None
    macs: Optional[int] = None
    traffic_bytes: Optional[int] = None
    multiple: int = 1
    """What the sides of a dynamic input must be a multiple of. The backend pads to that."""
    layers: Optional[int] = None
    """Its computing nodes: all but constants and those that only rename or reshape."""
    other_sha256: Optional[Dict[str, str]] = None
    """Of the other files, by precision."""

    @property
    def onnx(self) -> Path:
        return self.files["FP32"]

    @property
    def input(self) -> Port:
        return self.inputs[0]

    @property
    def output(self) -> Port:
        return self.outputs[0]

    @property
    def state(self) -> Dict[str, str]:
        """For each input that is state, the output that feeds it."""
        return {port.name: port.state_from for port in self.inputs if port.state_from}

    def verify(self) -> None:
        """Refuse an ONNX file that is not the one that was exported."""
        digests = {**(self.other_sha256 or {}), "FP32": self.sha256}
        for precision, path in self.files.items():
            if precision in digests and sha256_of(path) != digests[precision]:
                raise EdgesrError(f"{path} is truncated or was changed. {COPY_AGAIN}")


class Bundle(NamedTuple):
    folder: Path
    task: str
    """RESTORATION or CODEC, which decides its graphs."""
    family: str
    """For people: the kind of network, or "onnx" for anyone's model."""
    name: str
    model_id: str
    params: Optional[int]
    """None for a bare ONNX file, whose costs have not been counted either."""
    size: Optional[Size]
    """Of the input picture. None if the graphs' shapes are dynamic."""
    scale: int
    stride: int
    """The coarsest stride; for a codec, the pixels a symbol position."""
    graphs: Dict[str, Graph]
    symbol_channels: Optional[int] = None
    pilot: bool = False
    """Whether one channel of a codec has a fixed mean until its power is normalised."""
    ordered: bool = False
    """Whether a codec's first half, quarter or eighth of the channels decodes without the rest."""
    adaptive: bool = False
    """Whether an ordered codec shares a lower ratio's symbols by the picture's content."""
    tensorrt: str = OLDEST_TENSORRT
    """The oldest version that can build its graphs."""

    @property
    def least_channels(self) -> int:
        return least_channels(self.symbol_channels or 0, self.ordered, self.adaptive)

    def graph(self, name: str) -> Graph:
        """The graph of that name, or an error that says what this kind of model is for."""
        if name in self.graphs:
            return self.graphs[name]
        if self.task == CODEC:
            raise EdgesrError(
                f"{self.name} is a radio codec. Use it with `send` and `receive`, "
                "or give a picture model such as casr-nano."
            )
        raise EdgesrError(f"{self.name} is a picture model. Give a codec such as cbjscc-nano.")


Locate = Callable[[str, Optional[Size]], Bundle]
"""From what the user calls MODEL to a bundle; given a size, one that knows its costs there."""
