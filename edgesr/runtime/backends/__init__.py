"""The ways to run a graph, and the choice between them."""

import logging
from typing import Optional

from ..bundle import Bundle
from ..errors import EdgesrError
from ..telemetry import board_name
from .base import STAGES, Backend, NonFiniteOutput
from .gpu import TensorRTMissing, require_tensorrt
from .ort import OrtBackend

__all__ = ["BACKENDS", "STAGES", "Backend", "NonFiniteOutput", "open_backend"]

log = logging.getLogger(__name__)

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
    if backend == "tensorrt" or (backend == "auto" and _prefers_tensorrt(bundle)):
        from ..engines import open_engine

        return open_engine(bundle, chosen)
    multiple = bundle.stride if bundle.family == "onnx" and bundle.size is None else 1
    return OrtBackend(chosen, backend, threads, multiple)


def _prefers_tensorrt(bundle: Bundle) -> bool:
    if bundle.size is None:
        return False
    try:
        require_tensorrt()
    except TensorRTMissing as error:
        if board_name():
            log.warning("Falling back to ONNX Runtime, which is far slower here. %s", error)
        return False
    return True
