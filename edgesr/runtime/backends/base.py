"""What every backend offers."""

from abc import ABC, abstractmethod
from typing import Any, Callable, Dict, Optional

import numpy as np

from ..bundle import Graph, Port
from ..common.closing import Closing
from ..common.errors import EdgesrError

STAGES = ("prepare", "copy_in", "compute", "copy_out", "finish")
Lap = Callable[[str], None]
Arrays = Dict[str, np.ndarray]
State = Dict[str, Any]
"""One stream's state, in whatever form and memory its backend keeps it."""


class NonFiniteOutput(EdgesrError):
    """The model gave NaN or infinity, which an 8-bit picture would show as black."""


def no_lap(stage: str) -> None:
    """Stands in for the stopwatch when nobody is timing."""


class Backend(Closing, ABC):
    """Runs one graph. Any thread may call it, one at a time. Results are the caller's to keep."""

    description: str
    """What really runs, for people."""
    kind: str
    """What really runs: "tensorrt", "cuda" or "cpu"."""
    precision = "FP32"

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._results = [port for port in graph.outputs if port.name not in graph.state.values()]

    def run(
        self, inputs: Arrays, state: Optional[State] = None, raw: bool = False, lap: Lap = no_lap
    ) -> Arrays:
        """Run the graph from named inputs to named outputs. An input that is left out is zero.

        Pictures are uint8 BGR HWC unless `raw`, and all else is float32 NCHW. `state` carries the
        graph's state from one frame of a stream to the next, and starts empty. `lap` is called
        with the name of each of STAGES that this backend has, once that is complete.
        """
        ports = {port.name: port for port in self.graph.inputs}
        checked = {name: self._checked(ports[name], array, raw) for name, array in inputs.items()}
        try:
            return self._run(checked, state, raw, lap)
        except NonFiniteOutput:
            self.reset(state or {})  # or every later frame would inherit the NaN
            raise

    def infer(self, array: np.ndarray, **options: Any) -> np.ndarray:
        """`run`, from the first input to the first output."""
        return self.run({self.graph.input.name: array}, **options)[self.graph.output.name]

    def infer_tensor(self, tensor: np.ndarray) -> np.ndarray:
        """From float32 NCHW to float32 NCHW, with no rounding or clipping."""
        return self.infer(tensor, raw=True)

    def facts(self) -> Dict[str, Any]:
        """How it has been running, for the report of `bench`."""
        return {"precision": self.precision}

    def reset(self, state: State) -> None:
        """Make a stream start anew, and release what its state holds."""
        state.clear()

    @abstractmethod
    def _run(self, inputs: Arrays, state: Optional[State], raw: bool, lap: Lap) -> Arrays:
        """`run`, on inputs that have been checked."""

    def _checked(self, port: Port, array: np.ndarray, raw: bool) -> np.ndarray:
        shape = array.shape
        if raw or not port.is_picture:
            array = np.ascontiguousarray(array, np.float32)
        elif array.dtype != np.uint8 or array.ndim != 3:
            raise EdgesrError(f"Expected a uint8 HxWx3 picture, not {array.dtype} {shape}.")
        else:
            shape = (1, shape[2], *shape[:2])
        if len(shape) != len(port.shape) or any(
            got != axis if isinstance(axis, int) else got < 1
            for got, axis in zip(shape, port.shape)
        ):
            raise EdgesrError(
                f"{self.graph.onnx} takes NCHW {list(port.shape)}, not {list(shape)}. "
                "Resize the input, or export the model with another --size."
            )
        return array

    def _non_finite(self) -> NonFiniteOutput:
        return NonFiniteOutput(
            f"{self.graph.onnx} gave NaN or infinity on {self.description}. "
            "On TensorRT, try `build --fp32`; otherwise the model or its input is at fault."
        )
