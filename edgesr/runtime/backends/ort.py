"""ONNX Runtime, on CUDA or the CPU."""

import ctypes
import logging
import os
from contextlib import suppress
from pathlib import Path
from typing import Any, Dict, List, Optional

import numpy as np

from ..bundle import CPU_INT8, Graph
from ..common.errors import EdgesrError
from .base import Arrays, Backend, Lap, State
from .convert import all_finite, picture_to_tensor, tensor_to_picture

log = logging.getLogger(__name__)

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
DTYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16}
FATAL_ONLY = 4  # Errors arrive as exceptions; the log would print each of them again.
STREAM_FRAMES = 8
"""This many inputs of one size in a row are taken for a stream, which will go on at that size."""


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


def usable_cores() -> int:
    """Left to count them itself, ONNX Runtime pins its threads, even to cores that are offline."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def open_session(
    path: Path, providers: List[str], threads: Optional[int], axes: Optional[Dict[str, int]] = None
) -> Any:
    """`axes` fixes the lengths of dynamic axes, by name."""
    ort = import_onnxruntime()
    options = ort.SessionOptions()
    options.log_severity_level = FATAL_ONLY
    options.intra_op_num_threads = threads or usable_cores()
    for name, length in (axes or {}).items():
        options.add_free_dimension_override_by_name(name, length)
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
        self._threads = threads
        self._session = open_session(graph.onnx, [CUDA, CPU] if use_cuda else [CPU], threads)
        self._session.disable_fallback()  # It would move to the CPU in mid-stream, unannounced.
        self._dtype = DTYPES[self._session.get_inputs()[0].type]
        self.kind = "cuda" if CUDA in self._session.get_providers() else "cpu"
        is_int8 = self.kind == "cpu" and CPU_INT8 in graph.files
        if is_int8:
            self._session = open_session(graph.files[CPU_INT8], [CPU], threads)
            self.precision = "INT8"
        self.description = (
            f"ONNX Runtime {ort.__version__}{' INT8' * is_int8} on {self.kind.upper()}"
        )
        self._declared = {each.name: each.shape for each in self._session.get_inputs()}
        self._output_axes = {
            axis for each in self._session.get_outputs() for axis in each.shape[2:]
        }
        self._last_axes: Dict[str, int] = {}
        self._repeats = 0
        self._fixed: Any = None
        self._fixed_axes: Optional[Dict[str, int]] = None
        if self.kind == "cpu" and device == "cuda":
            raise EdgesrError(
                "--backend cuda: ONNX Runtime cannot use a GPU here. It needs an NVIDIA driver, "
                "onnxruntime-gpu, CUDA and cuDNN. Install them, or pass --backend cpu."
            )
        if self.kind == "cpu" and use_cuda:
            log.warning("ONNX Runtime could not load CUDA or cuDNN, so the GPU stays unused.")

    def close(self) -> None:
        self._session = self._fixed = None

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
            return dict(zip(names, self._session_for(feed).run(names, feed)))
        except Exception as error:
            shape = list(feed[self.graph.input.name].shape)
            raise EdgesrError(
                f"{self.graph.onnx} failed on NCHW {shape}: {str(error).strip()} "
                "Try a smaller or rounder --size."
            ) from error

    def _session_for(self, feed: Arrays) -> Any:
        """A stream gets a session for its one size, which differs only by float rounding.

        With free axes, ONNX Runtime computes shapes in every frame, and takes tensors out of its
        blocked layout for each resize and crop. That costs casr-nano 7%.
        """
        axes = self._free_axes(feed)
        self._repeats = self._repeats + 1 if axes == self._last_axes else 1
        self._last_axes = axes
        if axes and self._repeats == STREAM_FRAMES and axes != self._fixed_axes:
            self._session = None  # Its working memory is as large as the new one's.
            with suppress(EdgesrError):  # A file's declared shapes may contradict each other.
                self._fixed = open_session(self.graph.onnx, [CPU], self._threads, axes)
                self._fixed_axes = axes
        if axes == self._fixed_axes:
            return self._fixed
        if self._session is None:
            self._session = open_session(self.graph.onnx, [CPU], self._threads)
        return self._session

    def _free_axes(self, feed: Arrays) -> Dict[str, int]:
        """Their lengths by name; none if the file gives one name to axes that may differ."""
        named = {
            (axis, length)
            for name, array in feed.items()
            for axis, length in zip(self._declared[name], array.shape)
            if isinstance(axis, str)
        }
        axes = dict(named)
        is_clear = len(axes) == len(named) and self._output_axes.isdisjoint(axes)
        return axes if is_clear and self.kind == "cpu" else {}
