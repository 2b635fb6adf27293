"""ONNX Runtime, on CUDA or the CPU."""

import ctypes
import logging
from pathlib import Path
from typing import Any, List, Optional

import numpy as np

from ..bundle import Graph
from ..errors import EdgesrError
from .base import Backend, Lap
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
    """`device` is "cpu", "cuda" or "auto". Inputs are padded to a multiple of `multiple` pixels."""

    def __init__(self, graph: Graph, device: str, threads: Optional[int], multiple: int) -> None:
        super().__init__(graph)
        ort = import_onnxruntime()
        use_cuda = device != "cpu" and CUDA in ort.get_available_providers() and has_cuda_device()
        self._session = open_session(graph.onnx, [CUDA, CPU] if use_cuda else [CPU], threads)
        self._session.disable_fallback()  # It would move to the CPU in mid-stream, unannounced.
        self._dtype = DTYPES[self._session.get_inputs()[0].type]
        self._multiple = multiple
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

    def _run(self, array: np.ndarray, bgr_in: bool, bgr_out: bool, lap: Lap) -> np.ndarray:
        tensor = picture_to_tensor(array) if bgr_in else array
        height, width = tensor.shape[2:]
        below, right = -height % self._multiple, -width % self._multiple
        if below or right:
            tensor = np.pad(tensor, ((0, 0), (0, 0), (0, below), (0, right)), mode="reflect")
        lap("prepare")
        output = self._compute(tensor.astype(self._dtype, copy=False))
        lap("compute")
        if below or right:
            scale = output.shape[2] // tensor.shape[2]
            output = output[:, :, : height * scale, : width * scale]
        output = np.ascontiguousarray(output, np.float32)
        if not all_finite(output):
            raise self._non_finite()
        result = tensor_to_picture(output) if bgr_out else output
        lap("finish")
        return result

    def _compute(self, tensor: np.ndarray) -> np.ndarray:
        run = self._session.run
        try:
            return run([self.graph.output.name], {self.graph.input.name: tensor})[0]
        except Exception as error:
            raise EdgesrError(
                f"{self.graph.onnx} failed on NCHW {list(tensor.shape)}: {str(error).strip()} "
                "Try a smaller or rounder --size."
            ) from error
