"""The ways to run a graph, and the choice between them."""

from typing import Optional

from ..bundle import Bundle
from ..errors import EdgesrError
from .base import STAGES, Backend, NonFiniteOutput
from .ort import OrtBackend

__all__ = ["BACKENDS", "STAGES", "Backend", "NonFiniteOutput", "open_backend"]

BACKENDS = ("auto", "tensorrt", "cuda", "cpu")


def open_backend(
    bundle: Bundle, graph: str = "model", backend: str = "auto", threads: Optional[int] = None
) -> Backend:
    """Open one of the bundle's graphs. "auto" takes the fastest backend that works here.

    `threads` is for ONNX Runtime on the CPU; None uses every core.
    """
    if backend not in BACKENDS:
        raise EdgesrError(f"--backend: {backend!r} is not one of {', '.join(BACKENDS)}.")
    chosen = bundle.graph(graph)
    chosen.verify()
    multiple = bundle.stride if bundle.family == "onnx" and bundle.size is None else 1
    return OrtBackend(chosen, backend, threads, multiple)
