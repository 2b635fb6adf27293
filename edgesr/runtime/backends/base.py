"""What every backend offers."""

from abc import ABC, abstractmethod
from typing import Any, Callable, Optional

import numpy as np

from ..bundle import Graph
from ..errors import EdgesrError

STAGES = ("prepare", "copy_in", "compute", "copy_out", "finish")
Lap = Callable[[str], None]


class NonFiniteOutput(EdgesrError):
    """The model gave NaN or infinity, which an 8-bit picture would show as black."""


def no_lap(stage: str) -> None:
    """Stands in for the stopwatch when nobody is timing."""


class Backend(ABC):
    """Runs one graph. Any thread may call it, one at a time. Results are the caller's to keep."""

    description: str
    """What really runs, for people."""
    kind: str
    """What really runs: "tensorrt", "cuda" or "cpu"."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    def infer(self, array: np.ndarray, lap: Optional[Lap] = None) -> np.ndarray:
        """Run the graph. A picture is uint8 BGR HWC; symbols are float32 [1, C, h, w].

        `lap` is called with the name of each of STAGES that this backend has, once it is complete.
        """
        pictures = self.graph.input.is_picture
        if not pictures:
            array = self._checked(array)
        elif array.dtype != np.uint8 or array.ndim != 3:
            raise EdgesrError(f"Expected a uint8 HxWx3 picture, not {array.dtype} {array.shape}.")
        else:
            self._check_shape((1, array.shape[2], *array.shape[:2]))
        return self._run(array, pictures, self.graph.output.is_picture, lap or no_lap)

    def infer_tensor(self, tensor: np.ndarray) -> np.ndarray:
        """Run the graph from float32 NCHW to float32 NCHW, with no rounding or clipping."""
        return self._run(self._checked(tensor), False, False, no_lap)

    @abstractmethod
    def close(self) -> None:
        """Release the model and its memory. Safe to call twice."""

    @abstractmethod
    def _run(self, array: np.ndarray, bgr_in: bool, bgr_out: bool, lap: Lap) -> np.ndarray:
        """Run on a checked array; each end is an 8-bit picture or a float tensor, as flagged."""

    def _checked(self, tensor: np.ndarray) -> np.ndarray:
        self._check_shape(tensor.shape)
        return np.ascontiguousarray(tensor, np.float32)

    def _check_shape(self, shape: tuple) -> None:
        expected = self.graph.input.shape
        if len(shape) != len(expected) or any(
            got != axis if isinstance(axis, int) else got < 1 for got, axis in zip(shape, expected)
        ):
            raise EdgesrError(
                f"{self.graph.onnx} takes NCHW {list(expected)}, not {list(shape)}. "
                "Resize the input, or export the model with another --size."
            )

    def _non_finite(self) -> NonFiniteOutput:
        return NonFiniteOutput(
            f"{self.graph.onnx} gave NaN or infinity on {self.description}. "
            "On TensorRT, try `build --fp32`; otherwise the model or its input is at fault."
        )

    def __enter__(self) -> "Backend":
        return self

    def __exit__(self, *exception: Any) -> None:
        self.close()
