"""TensorRT through pycuda. Pictures cross to the GPU as 8-bit BGR and are converted there.

Host arrays are ordinary memory. Page-locked memory is uncached on the Nano, where reading it
back costs several times the copy that it saves.
"""

import pkgutil
import statistics
import time
from collections import deque
from typing import Any, Deque, Dict, List, Optional, Tuple

import numpy as np

from ...bundle import Graph, Port
from ...common.errors import EdgesrError
from ..base import Arrays, Backend, Lap, State, no_lap
from ..convert import all_finite
from .gpu import CUDA_BIN, find_nvcc, import_gpu_module, open_gpu, tensorrt_logger
from .replay import Replay

THREADS_PER_BLOCK = 256
NON_FINITE = ("", "flag")
NON_BLOCKING = 1
"""A stream that does not wait for the default one, whose use would spoil a recording."""


class EngineRejected(EdgesrError):
    """TensorRT cannot load these bytes, or they are not an engine for this graph."""


class TrtBackend(Backend):
    """Runs `plan`, a serialized engine for `graph`. `precision` is what it was built in."""

    kind = "tensorrt"

    def __init__(self, trt: Any, graph: Graph, plan: bytes, precision: str) -> None:
        super().__init__(graph)
        self._gpu = open_gpu()
        self._closed, self.precision = False, precision
        self._ports = graph.inputs + graph.outputs
        self._buffers: Dict[Any, Any] = {}
        """By a port's name; (name, "bgr") for its 8-bit form; (name, id) for a parked state."""
        self._pictures = [port for port in self._ports if port.is_picture]
        self._stateful = [port for port in graph.inputs if port.state_from]
        self._resident: State = {}
        """The state of the stream that ran last, which is still in the engine's own inputs."""
        self._replay: Any = None
        self._enqueue_seconds: Deque[float] = deque(maxlen=100)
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
            if self._replay:
                self._replay.close()
            self._replay = None
            self._execution: Any = None
            self._engine: Any = None
            self._runtime: Any = None
            self._kernels: Dict[str, Any] = {}
            self._stream: Any = None
            while self._buffers:
                self._buffers.popitem()[1].free()

    def _allocate(self) -> None:
        cuda = self._gpu.cuda
        self._stream = cuda.Stream(NON_BLOCKING)
        self._replay = Replay(self._stream, lambda: self._queue_frame(self._pictures, no_lap))
        self._buffers[NON_FINITE] = cuda.mem_alloc(4)
        for port in self._ports:
            self._buffers[port.name] = cuda.mem_alloc(4 * _values(port))
            if port.is_picture:
                self._buffers[port.name, "bgr"] = cuda.mem_alloc(_values(port))

    def _load(self, trt: Any, plan: bytes) -> None:
        self._runtime = trt.Runtime(tensorrt_logger(trt))
        self._engine = self._runtime.deserialize_cuda_engine(plan)
        if self._engine is None:
            raise EngineRejected(f"TensorRT cannot load the engine for {self.graph.onnx}.")
        tensors = _tensors_of(self._engine)
        expected = {port.name: (port.shape, trt.float32) for port in self._ports}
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
        addresses = {port.name: int(self._buffers[port.name]) for port in self._ports}
        self._bindings = [addresses[name] for name in tensors]  # in the engine's order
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

    def facts(self) -> Dict[str, Any]:
        return {
            **super().facts(),
            "cuda_graph": self._replay.is_recorded,
            "engine_layers": self._engine.num_layers,
            "enqueue_ms": 1000 * statistics.median(self._enqueue_seconds or [0]),
        }

    def reset(self, state: State) -> None:
        with self._gpu.current():
            while state:
                parked = self._buffers.pop(state.popitem()[1], None)
                if parked is not None:
                    parked.free()

    def _run(self, inputs: Arrays, state: Optional[State], raw: bool, lap: Lap) -> Arrays:
        cuda, buffers = self._gpu.cuda, self._buffers
        converted = [
            port
            for port in self._pictures
            if not raw and (port.name in inputs or port in self._results)
        ]
        results = {port.name: _empty(port, port in converted) for port in self._results}
        inputs = {name: np.ascontiguousarray(array) for name, array in inputs.items()}
        non_finite = np.zeros(1, np.int32)

        def host_side(port: Port) -> Any:
            return buffers[(port.name, "bgr") if port in converted else port.name]

        def done(stage: str) -> None:
            if lap is not no_lap:  # Work is only queued until the stream is synchronised.
                self._stream.synchronize()
                lap(stage)

        with self._gpu.current():
            self._switch_to({} if state is None else state)
            # Copies to and from ordinary host memory cannot be replayed, so they stay outside.
            for port in self.graph.inputs:
                if port.name in inputs:
                    cuda.memcpy_htod_async(host_side(port), inputs[port.name], self._stream)
                elif not (state and port.name in state):
                    cuda.memset_d32_async(buffers[port.name], 0, _values(port), self._stream)
            done("copy_in")
            if lap is no_lap and converted == self._pictures:
                self._replay()
            else:
                self._queue_frame(converted, done)
            if state is not None:
                state.update({port.name: (port.name, id(state)) for port in self._stateful})
            if any(port in converted for port in self._results):
                cuda.memcpy_dtoh_async(non_finite, buffers[NON_FINITE], self._stream)
            for port in self._results:
                cuda.memcpy_dtoh_async(results[port.name], host_side(port), self._stream)
            self._stream.synchronize()
            lap("copy_out")
        tensors = [results[port.name] for port in self._results if port not in converted]
        if non_finite[0] or not all(map(all_finite, tensors)):
            raise self._non_finite()
        lap("finish")
        return results

    def _queue_frame(self, converted: List[Port], done: Lap) -> None:
        """All of a frame's work on the GPU. It leaves the new state in the engine's inputs."""
        for port in converted:
            if port in self.graph.inputs:
                self._launch("picture_to_tensor", port, (port.name, "bgr"), port.name)
        done("prepare")
        started = time.perf_counter()
        self._enqueue()
        self._enqueue_seconds.append(time.perf_counter() - started)
        for port in self._stateful:
            self._copy(port, port.name, port.state_from)
        done("compute")
        pictures = [port for port in self._results if port in converted]
        if pictures:
            self._gpu.cuda.memset_d32_async(self._buffers[NON_FINITE], 0, 1, self._stream)
            for port in pictures:
                self._launch("tensor_to_picture", port, port.name, (port.name, "bgr"), NON_FINITE)
            done("finish")

    def _switch_to(self, state: State) -> None:
        """Park the last stream's state and bring in this one's, all on the GPU."""
        if state is self._resident:
            return
        for port in self._stateful:
            if port.name in self._resident:
                key = self._resident[port.name]
                if key not in self._buffers:
                    self._buffers[key] = self._gpu.cuda.mem_alloc(4 * _values(port))
                self._copy(port, key, port.name)
        for port in self._stateful:
            if port.name in state:
                self._copy(port, port.name, state[port.name])
        self._resident = state

    def _copy(self, port: Port, target: Any, source: Any) -> None:
        self._gpu.cuda.memcpy_dtod_async(
            self._buffers[target], self._buffers[source], 4 * _values(port), self._stream
        )

    def _launch(self, kernel: str, port: Port, *buffers: Any) -> None:
        pixels = _values(port) // 3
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


def _empty(port: Port, as_picture: bool) -> np.ndarray:
    shape: Any = port.shape
    return np.empty((*shape[2:], 3), np.uint8) if as_picture else np.empty(shape, np.float32)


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
