"""TensorRT through pycuda. Pictures cross to the GPU as 8-bit BGR and are converted there.

Host arrays are ordinary memory. Page-locked memory is uncached on the Nano, where reading it
back costs several times the copy that it saves.
"""

import pkgutil
from typing import Any, Dict, Tuple

import numpy as np

from ..bundle import Graph, Port
from ..errors import EdgesrError
from .base import Backend, Lap, no_lap
from .convert import all_finite
from .gpu import CUDA_BIN, Gpu, find_nvcc, import_gpu_module, tensorrt_logger

THREADS_PER_BLOCK = 256


class EngineRejected(EdgesrError):
    """TensorRT cannot load these bytes, or they are not an engine for this graph."""


class TrtBackend(Backend):
    """Runs `plan`, a serialized engine for `graph`. `precision` is only for the description."""

    kind = "tensorrt"

    def __init__(self, trt: Any, graph: Graph, plan: bytes, precision: str) -> None:
        super().__init__(graph)
        self._gpu = Gpu()
        self._closed = False
        self._buffers: Dict[str, Any] = {}
        self.description = f"TensorRT {trt.__version__} {precision} on {self._gpu.name}"
        try:
            with self._gpu.current():
                self._allocate()
                self._load(trt, plan)
                self._compile_kernels()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        with self._gpu.current():
            # In this order, and while the context is current: each depends on the next.
            self._execution: Any = None
            self._engine: Any = None
            self._runtime: Any = None
            self._kernels: Dict[str, Any] = {}
            self._stream: Any = None
            while self._buffers:
                self._buffers.popitem()[1].free()
        self._gpu.close()

    def _allocate(self) -> None:
        cuda = self._gpu.cuda
        self._stream = cuda.Stream()
        self._buffers["non_finite"] = cuda.mem_alloc(4)
        for end, port in self._ports():
            self._buffers[end] = cuda.mem_alloc(4 * _values(port))
            if port.is_picture:
                self._buffers[f"{end}_bgr"] = cuda.mem_alloc(_values(port))

    def _load(self, trt: Any, plan: bytes) -> None:
        self._runtime = trt.Runtime(tensorrt_logger(trt))
        self._engine = self._runtime.deserialize_cuda_engine(plan)
        if self._engine is None:
            raise EngineRejected(f"TensorRT cannot load the engine for {self.graph.onnx}.")
        tensors = _tensors_of(self._engine)
        expected = {port.name: (port.shape, trt.float32) for _, port in self._ports()}
        if tensors != expected:
            raise EngineRejected(
                f"The engine for {self.graph.onnx} has the inputs and outputs {tensors}, "
                f"not {expected}. Pass --backend cuda or --backend cpu."
            )
        self._execution = self._engine.create_execution_context()
        if self._execution is None:
            raise EdgesrError(
                f"There is not enough GPU memory for {self.graph.onnx}. "
                "Close other programs, or export a smaller --size."
            )
        addresses = {port.name: int(self._buffers[end]) for end, port in self._ports()}
        self._bindings = [
            addresses[name] for name in tensors
        ]  # The engine's order, not the file's.
        self._by_name = hasattr(self._execution, "execute_async_v3")
        if self._by_name and not all(
            self._execution.set_tensor_address(*binding) for binding in addresses.items()
        ):
            raise EngineRejected(f"TensorRT refused the buffers for {self.graph.onnx}.")

    def _compile_kernels(self) -> None:
        nvcc = find_nvcc()
        if nvcc is None:
            raise EdgesrError(
                f"nvcc is neither on PATH nor in {CUDA_BIN}, and the picture kernels need it. "
                "Install the CUDA toolkit (on a Jetson: `sudo apt install nvidia-jetpack`)."
            )
        source = (pkgutil.get_data(__name__, "convert.cu") or b"").decode()
        module = import_gpu_module("pycuda.compiler").SourceModule(source, nvcc=nvcc)
        self._kernels = {
            name: module.get_function(name) for name in ("picture_to_tensor", "tensor_to_picture")
        }

    def _ports(self) -> Tuple[Tuple[str, Port], ...]:
        return ("input", self.graph.input), ("output", self.graph.output)

    def _run(self, array: np.ndarray, bgr_in: bool, bgr_out: bool, lap: Lap) -> np.ndarray:
        cuda, buffers = self._gpu.cuda, self._buffers
        shape: Any = self.graph.output.shape
        result = np.empty((*shape[2:], 3), np.uint8) if bgr_out else np.empty(shape, np.float32)
        non_finite = np.zeros(1, np.int32)
        array = np.ascontiguousarray(array)

        def done(stage: str) -> None:
            if lap is not no_lap:  # Work is only queued until the stream is synchronised.
                self._stream.synchronize()
                lap(stage)

        with self._gpu.current():
            cuda.memcpy_htod_async(buffers["input_bgr" if bgr_in else "input"], array, self._stream)
            done("copy_in")
            if bgr_in:
                self._launch("picture_to_tensor", array, "input_bgr", "input")
            done("prepare")
            self._enqueue()
            done("compute")
            if bgr_out:
                cuda.memset_d32_async(buffers["non_finite"], 0, 1, self._stream)
                self._launch("tensor_to_picture", result, "output", "output_bgr", "non_finite")
                done("finish")
                cuda.memcpy_dtoh_async(non_finite, buffers["non_finite"], self._stream)
            cuda.memcpy_dtoh_async(
                result, buffers["output_bgr" if bgr_out else "output"], self._stream
            )
            self._stream.synchronize()
            lap("copy_out")
        if non_finite[0] or not (bgr_out or all_finite(result)):
            raise self._non_finite()
        lap("finish")
        return result

    def _launch(self, kernel: str, picture: np.ndarray, *buffers: str) -> None:
        pixels = picture.size // 3
        self._kernels[kernel](
            *(self._buffers[name] for name in buffers),
            np.int32(pixels),
            block=(THREADS_PER_BLOCK, 1, 1),
            grid=(-(-pixels // THREADS_PER_BLOCK), 1),
            stream=self._stream,
        )

    def _enqueue(self) -> None:
        if self._by_name:
            queued = self._execution.execute_async_v3(self._stream.handle)
        else:
            queued = self._execution.execute_async_v2(self._bindings, self._stream.handle)
        if not queued:
            raise EdgesrError(
                f"TensorRT failed to run {self.graph.onnx}; its own message is above. "
                "Try `build --force`."
            )


def _values(port: Port) -> int:
    return int(np.prod(np.array(port.shape)))


def _tensors_of(engine: Any) -> Dict[str, Tuple[Tuple[int, ...], Any]]:
    """Shape and type by name, in the engine's order."""
    if hasattr(engine, "num_io_tensors"):
        names = [engine.get_tensor_name(index) for index in range(engine.num_io_tensors)]
        return {n: (tuple(engine.get_tensor_shape(n)), engine.get_tensor_dtype(n)) for n in names}
    return {
        engine.get_binding_name(i): (
            tuple(engine.get_binding_shape(i)),
            engine.get_binding_dtype(i),
        )
        for i in range(engine.num_bindings)
    }
