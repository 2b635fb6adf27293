"""Finding TensorRT and pycuda, and owning the CUDA context."""

import importlib
import os
import shutil
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, Iterator, Optional

from ...common.errors import EdgesrError

OLDEST_TENSORRT = (8, 2)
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
    if tuple(int(part) for part in trt.__version__.split(".")[:2]) < OLDEST_TENSORRT:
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
            f"CUDA finds no GPU ({error}); on a Jetson, the user must be in the video group"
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
    """The first GPU's primary context, which TensorRT shares.

    It is current only inside `current()`: pycuda's contexts belong to one thread at a time, and
    one that is still pushed at exit aborts the process.
    """

    def __init__(self) -> None:
        self.cuda = import_cuda()
        device = self.cuda.Device(0)
        self.name = "{} (sm_{}{})".format(device.name(), *device.compute_capability())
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

    def close(self) -> None:
        self._context.detach()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except self.cuda.Error as error:
            raise EdgesrError(
                f"CUDA failed on {self.name}: {error}. If memory ran out, close other programs or "
                "export a smaller --size; otherwise run `doctor`."
            ) from error
