"""The ways to run a graph, and the choice between them."""

import logging
from typing import Optional

from ..bundle import Bundle
from ..common.errors import EdgesrError
from ..common.machine import board_name
from .base import STAGES, Arrays, Backend, NonFiniteOutput, State
from .ort import OrtBackend
from .tensorrt.engines import open_engine
from .tensorrt.gpu import TensorRTMissing, require_tensorrt

__all__ = ["BACKENDS", "STAGES", "Arrays", "Backend", "NonFiniteOutput", "State", "open_backend"]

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
        return open_engine(bundle, chosen)
    return OrtBackend(chosen, backend, threads)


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
