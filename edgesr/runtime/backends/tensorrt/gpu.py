"""Finding TensorRT and pycuda, and owning the CUDA context."""

import importlib
import os
import shutil
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, Iterator, Optional

from ...bundle import OLDEST_TENSORRT
from ...common.errors import EdgesrError
from ...common.versions import is_older

CUDA_BIN = "/usr/local/cuda/bin"  # JetPack leaves it off PATH.


class TensorRTMissing(EdgesrError):
    """This machine cannot build or run engines."""

    def __init__(self, problem: str) -> None:
        super().__init__(
            f"{problem}. On the Jetson, in the bundle's folder, run `sudo sh setup.sh` once and "
            "then `python3 edgesr.pyz build .`"
        )
        self.problem = problem


def import_gpu_module(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except (ImportError, OSError) as error:  # OSError: a shared library that it loads is absent.
        raise TensorRTMissing(f"{name} cannot be imported ({error})") from error


def import_tensorrt() -> Any:
    trt = import_gpu_module("tensorrt")
    if is_older(trt.__version__, OLDEST_TENSORRT):
        raise TensorRTMissing(
            f"TensorRT {trt.__version__} is older than 8.2: upgrade to JetPack 4.6.1 or later"
        )
    return trt


def import_cuda() -> Any:
    """`pycuda.driver`, initialised, on a machine that has a GPU."""
    cuda = import_gpu_module("pycuda.driver")
    try:
        cuda.init()
        cuda.Device(0)
    except cuda.Error as error:
        raise TensorRTMissing(
            f"CUDA finds no GPU ({error}); on a Jetson, the user must be in the video group, "
            "and in render if there is one"
        ) from error
    return cuda


def require_tensorrt() -> Any:
    """The `tensorrt` module, if this machine can also run what it builds."""
    trt = import_tensorrt()
    import_cuda()
    return trt


@lru_cache(maxsize=None)
def tensorrt_logger(trt: Any) -> Any:
    """TensorRT keeps the first logger that it is given, so there is one for the process."""
    return trt.Logger(trt.Logger.ERROR)


def find_nvcc() -> Optional[str]:
    return shutil.which("nvcc", path=os.pathsep.join([*os.get_exec_path(), CUDA_BIN]))


class Gpu:
    """The first GPU's primary context, which TensorRT shares. Get it from `open_gpu`.

    It is current only inside `current()`: pycuda's contexts belong to one thread at a time, and
    one that is still pushed at exit aborts the process.
    """

    def __init__(self, cuda: Any) -> None:
        self.cuda = cuda
        device = cuda.Device(0)
        capability = tuple(device.compute_capability())
        self.name = "{} (sm_{}{})".format(device.name(), *capability)
        self.has_int8 = capability >= (7, 0) or capability == (6, 1)  # Not the Nano or the TX2.
        self.memory_bytes = int(device.total_memory())
        with self._explained():
            self._context = device.retain_primary_context()

    @contextmanager
    def current(self) -> Iterator[None]:
        with self._explained():
            self._context.push()
            try:
                yield
            finally:
                self._context.pop()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except self.cuda.Error as error:
            raise EdgesrError(
                f"CUDA failed on {self.name}: {error}. If memory ran out, close other programs or "
                "export a smaller --size; otherwise run `doctor`."
            ) from error


def open_gpu() -> Gpu:
    """The process's one Gpu, which is never released.

    pycuda's `detach` leaves a primary context pushed, and from another thread does nothing.
    """
    return _gpu_of(import_cuda())


_gpu_of = lru_cache(maxsize=None)(Gpu)
