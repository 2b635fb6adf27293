"""ONNX Runtime, on CUDA or the CPU."""

import ctypes
import logging
from pathlib import Path
from typing import Any, List, Optional

import numpy as np

from ..bundle import Graph
from ..common.errors import EdgesrError
from .base import Arrays, Backend, Lap, State
from .convert import all_finite, picture_to_tensor, tensor_to_picture

log = logging.getLogger(__name__)

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
DTYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16}
FATAL_ONLY = 4  # Errors arrive as exceptions; the log would print each of them again.


def import_onnxruntime() -> Any:
    try:
        import onnxruntime
    except ImportError as error:
        raise EdgesrError(
            f"ONNX Runtime cannot be imported ({error}). Run `pip install onnxruntime`, "
            "or on a Jetson the bundle's setup.sh; `doctor` shows what is missing."
        ) from error
    onnxruntime.set_default_logger_severity(FATAL_ONLY)
    return onnxruntime


def has_cuda_device() -> bool:
    """Ask the driver: onnxruntime-gpu lists CUDA as available on any machine."""
    try:
        return bool(ctypes.CDLL("libcuda.so.1").cuInit(0) == 0)
    except OSError:
        return False


def open_session(path: Path, providers: List[str], threads: Optional[int]) -> Any:
    ort = import_onnxruntime()
    options = ort.SessionOptions()
    options.log_severity_level = FATAL_ONLY
    options.intra_op_num_threads = threads or 0
    # Idle threads would spin, taking the cores from capture, encoding and the other network.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if CUDA in providers and hasattr(ort, "preload_dlls"):
        ort.preload_dlls()  # Finds the CUDA libraries that pip installed.
    try:
        return ort.InferenceSession(str(path), options, providers=providers)
    except Exception as error:  # ONNX Runtime's errors share no narrower base class.
        raise EdgesrError(
            f"ONNX Runtime {ort.__version__} cannot load {path}: {str(error).strip()} "
            "Copy the file again, or export it again at opset 13."
        ) from error


class OrtBackend(Backend):
    """`device` is "cpu", "cuda" or "auto"."""

    def __init__(self, graph: Graph, device: str, threads: Optional[int]) -> None:
        super().__init__(graph)
        ort = import_onnxruntime()
        use_cuda = device != "cpu" and CUDA in ort.get_available_providers() and has_cuda_device()
        self._session = open_session(graph.onnx, [CUDA, CPU] if use_cuda else [CPU], threads)
        self._session.disable_fallback()  # It would move to the CPU in mid-stream, unannounced.
        self._dtype = DTYPES[self._session.get_inputs()[0].type]
        self.kind = "cuda" if CUDA in self._session.get_providers() else "cpu"
        self.description = f"ONNX Runtime {ort.__version__} on {self.kind.upper()}"
        if self.kind == "cpu" and device == "cuda":
            raise EdgesrError(
                "--backend cuda: ONNX Runtime cannot use a GPU here. It needs an NVIDIA driver, "
                "onnxruntime-gpu, CUDA and cuDNN. Install them, or pass --backend cpu."
            )
        if self.kind == "cpu" and use_cuda:
            log.warning("ONNX Runtime could not load CUDA or cuDNN, so the GPU stays unused.")

    def close(self) -> None:
        self._session = None

    def _run(self, inputs: Arrays, state: Optional[State], raw: bool, lap: Lap) -> Arrays:
        graph, feed = self.graph, dict(state or {})
        for port in graph.inputs:
            if port.name in inputs:
                array = inputs[port.name]
                feed[port.name] = picture_to_tensor(array) if port.is_picture and not raw else array
        height, width = (round(n / graph.input.scale) for n in feed[graph.input.name].shape[2:])
        below, right = -height % graph.multiple, -width % graph.multiple
        for port in graph.inputs:
            if port.name not in feed:
                feed[port.name] = np.zeros(port.shape_at((width, height)), np.float32)
            if below or right:
                feed[port.name] = np.pad(
                    feed[port.name], ((0, 0), (0, 0), (0, below), (0, right)), mode="reflect"
                )
        lap("prepare")
        outputs = self._compute({n: x.astype(self._dtype, copy=False) for n, x in feed.items()})
        lap("compute")
        for port in graph.outputs:
            rows, columns = port.shape_at((width, height))[2:]
            tensor = outputs[port.name][:, :, :rows, :columns]
            outputs[port.name] = np.ascontiguousarray(tensor, np.float32)
            if not all_finite(outputs[port.name]):
                raise self._non_finite()
        if state is not None:
            state.update({name: outputs[source] for name, source in graph.state.items()})
        results = {
            port.name: tensor_to_picture(outputs[port.name])
            if port.is_picture and not raw
            else outputs[port.name]
            for port in self._results
        }
        lap("finish")
        return results

    def _compute(self, feed: Arrays) -> Arrays:
        names = [port.name for port in self.graph.outputs]
        try:
            return dict(zip(names, self._session.run(names, feed)))
        except Exception as error:
            shape = list(feed[self.graph.input.name].shape)
            raise EdgesrError(
                f"{self.graph.onnx} failed on NCHW {shape}: {str(error).strip()} "
                "Try a smaller or rounder --size."
            ) from error
