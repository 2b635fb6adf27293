"""CUDA graphs: recording a frame's launches once, and replaying them with one call.

pycuda cannot record a stream, so these few calls go straight to the driver. Memory, streams and
the context stay pycuda's, and the context must be current for every call.
"""

import ctypes
import logging
from typing import Any, Callable, Optional

log = logging.getLogger(__name__)

THREAD_LOCAL = 1
"""The capture mode in which other threads may go on using the GPU."""


class Refused(Exception):
    """The driver does not allow it. Launching directly still works."""


def load_driver() -> Any:
    return ctypes.CDLL("libcuda.so.1")


class Replay:
    """Queues the same work on a stream for each frame: as a CUDA graph, once there is one.

    `queue` must always launch the same things on the same buffers, and never wait for the stream.
    """

    def __init__(self, stream: Any, queue: Callable[[], None]) -> None:
        self._stream, self._queue = stream, queue
        self._driver: Any = None
        self._executable: Optional[ctypes.c_void_p] = None
        self._tried = False

    @property
    def is_recorded(self) -> bool:
        return self._executable is not None

    def __call__(self) -> None:
        if self._executable is not None:
            try:
                return self._call("cuGraphLaunch", self._executable, self._handle())
            except Refused as error:
                self._give_up(error)
        self._queue()
        if not self._tried:
            self._tried = True
            # TensorRT does its deferred set-up in a first run, which could not be recorded.
            self._stream.synchronize()
            try:
                self._record()
            except (Refused, OSError, AttributeError) as error:  # No driver, or too old a one.
                self._give_up(error)

    def close(self) -> None:
        if self._executable is not None:
            self._driver.cuGraphExecDestroy(self._executable)
            self._executable = None

    def _record(self) -> None:
        self._driver = load_driver()
        graph, executable = ctypes.c_void_p(), ctypes.c_void_p()
        self._call("cuStreamBeginCapture_v2", self._handle(), THREAD_LOCAL)
        try:
            try:
                self._queue()
            except Exception as error:  # It has just worked, so the recording is the cause.
                raise Refused(error) from error
            finally:
                self._call("cuStreamEndCapture", self._handle(), ctypes.pointer(graph))
            made = ctypes.pointer(executable)
            if hasattr(self._driver, "cuGraphInstantiateWithFlags"):  # from CUDA 11.4
                self._call("cuGraphInstantiateWithFlags", made, graph, ctypes.c_ulonglong(0))
            else:
                self._call("cuGraphInstantiate", made, graph, None, None, ctypes.c_size_t(0))
            self._executable = executable
        finally:
            if graph:
                self._driver.cuGraphDestroy(graph)

    def _handle(self) -> ctypes.c_void_p:
        return ctypes.c_void_p(self._stream.handle)  # A bare int would be cut to 32 bits.

    def _call(self, name: str, *arguments: Any) -> None:
        status = getattr(self._driver, name)(*arguments)
        if status:
            raise Refused(f"{name} gave error {status}")

    def _give_up(self, error: Exception) -> None:
        log.info("CUDA graphs do not work here (%s), so each layer is launched by itself.", error)
        self.close()
