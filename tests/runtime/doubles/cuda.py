"""pycuda on the CPU. Kernels are the real source, compiled by g++.

It is as unforgiving as a GPU: every call needs the context to be current in its thread, and queued
work is not done until the stream is synchronised.
"""

import ctypes
import re
import subprocess
import tempfile
import threading
from functools import lru_cache
from pathlib import Path
from types import ModuleType, SimpleNamespace

import numpy as np

from .driver import make_driver

PRELUDE = """
#include <math.h>
#define __global__ extern "C"
static struct { int x; } blockIdx, blockDim, threadIdx;
#define GRID(blocks, threads) for (blockDim.x = threads, blockIdx.x = 0; blockIdx.x < blocks; \\
    ++blockIdx.x) for (threadIdx.x = 0; threadIdx.x < threads; ++threadIdx.x)
"""
GUARD_BYTES = 4096


class Error(Exception):
    pass


class Queue(list):
    """A stream's waiting work."""

    recorded, spoilt, blocking = None, False, True


class Machine:
    """The state of the stand-in GPU, for tests to set and to inspect."""

    def __init__(self):
        self.name, self.capability, self.memory_bytes = "NVIDIA Tegra X1", (5, 3), 4 * 10**9
        self.has_gpu = True
        self.faults, self.during_build = set(), lambda: None
        self.memory, self.streams, self.builds = {}, {}, []
        self.allocations = self.retained = self.copied_bytes = 0
        self.violations = []
        self.graphs, self.replays, self.enqueues, self.device_copies = {}, 0, 0, 0
        self.driver = make_driver(self)
        self._thread = threading.local()

    @property
    def pushed(self):
        return vars(self._thread).setdefault("stack", [])

    def need_context(self):
        if not self.pushed:
            raise Error("invalid device context")

    def view(self, address, dtype=np.uint8):
        return self.memory[int(address)][:-GUARD_BYTES].view(dtype)

    def submit(self, handle, work, recordable=True):
        """Queue work on a stream, or record it if the stream is being captured."""
        self.need_context()
        stream = self.streams[handle]
        if stream.recorded is None:
            stream.append(work)
        elif recordable and not stream.spoilt:
            stream.recorded.append(work)
        else:
            stream.spoilt = True
            raise Error("operation not permitted when stream is capturing")

    def released(self, what):
        if not self.pushed:
            self.violations.append(f"{what} was destroyed with no context current")


@lru_cache(maxsize=None)  # noqa: UP033 (Python 3.6)
def compile_for_cpu(source):
    launchers = ""
    for name, parameters in re.findall(r"__global__ void (\w+)\((.*?)\)", source, re.DOTALL):
        names = ", ".join(re.findall(r"(\w+)\s*(?:,|$)", parameters))
        launchers += (
            f"__global__ void launch_{name}(int blocks, int threads, {parameters})"
            f"{{ GRID(blocks, threads) {name}({names}); }}\n"
        )
    with tempfile.TemporaryDirectory() as folder:
        library = str(Path(folder, "kernels.so"))
        command = ["g++", "-shared", "-fPIC", "-x", "c++", "-", "-o", library]
        subprocess.run(command, input=(PRELUDE + source + launchers).encode(), check=True)
        return ctypes.CDLL(library)


def module(name, **members):
    made = ModuleType(name)
    vars(made).update(members)
    return made


def make_pycuda(machine):
    class Context:
        valid = True

        def __init__(self):
            self.thread = threading.current_thread()

        def push(self):
            assert self.valid
            machine.pushed.append(self)

        def pop(self):
            assert machine.pushed.pop() is self

        def detach(self):
            self.valid = False
            if self.thread is threading.current_thread():
                machine.retained -= 1
                if self not in machine.pushed:
                    machine.violations.append("detach left the context pushed")

    def retain_primary_context():
        machine.retained += 1
        return Context()

    def device(index):
        assert index == 0
        return SimpleNamespace(
            name=lambda: machine.name,
            compute_capability=lambda: machine.capability,
            total_memory=lambda: machine.memory_bytes,
            retain_primary_context=retain_primary_context,
        )

    def init():
        if not machine.has_gpu:
            raise Error("cuInit failed: no CUDA-capable device is detected")

    class Allocation:
        def __init__(self, size):
            machine.need_context()
            assert type(size) is int  # pycuda refuses numpy's integers.
            if "mem_alloc" in machine.faults:
                raise Error("cuMemAlloc failed: out of memory")
            block = np.full(size + GUARD_BYTES, 0xFF, np.uint8)
            self.address = block.ctypes.data
            machine.memory[self.address] = block
            machine.allocations += 1

        def __int__(self):
            return self.address

        def free(self):
            machine.need_context()
            assert (machine.memory.pop(self.address)[-GUARD_BYTES:] == 0xFF).all(), "overrun"

    class Stream:
        def __init__(self, flags=0):
            machine.need_context()
            self.handle = 2**40 + len(machine.streams)
            self.queue = machine.streams[self.handle] = Queue()
            self.queue.blocking = not flags & 1

        def synchronize(self):
            machine.submit(self.handle, lambda: None, recordable=False)
            while self.queue:
                self.queue.pop(0)()

        def __del__(self):
            machine.released("a stream")

    def queue_copy(target, source, stream, on_device=False):
        assert target.size == source.size
        machine.copied_bytes += 0 if on_device else source.size
        machine.submit(stream.handle, lambda: np.copyto(target, source), recordable=on_device)

    def host_bytes(array):
        assert array.flags.c_contiguous
        return array.reshape(-1).view(np.uint8)

    def memcpy_dtod_async(target, source, size, stream):
        def copy():  # By address: a replay must not outlive its buffers.
            machine.view(target)[:size] = machine.view(source)[:size]
            machine.device_copies += 1

        machine.submit(stream.handle, copy)

    def memset_d32_async(target, value, count, stream):
        values = host_bytes(np.full(count, value, np.uint32))
        queue_copy(machine.view(target), values, stream, on_device=True)

    def source_module(source, nvcc="nvcc"):
        machine.need_context()
        library = compile_for_cpu(source)

        def get_function(name):
            def launch(*arguments, block, grid, stream):
                machine.need_context()
                assert block[0] <= 1024 and block[1:] == (1, 1) and grid[1:] == (1,)
                assert all(isinstance(a, (Allocation, np.int32)) for a in arguments)
                values = [
                    ctypes.c_void_p(int(a)) if isinstance(a, Allocation) else ctypes.c_int(a)
                    for a in arguments
                ]
                kernel = library[f"launch_{name}"]
                machine.submit(stream.handle, lambda: kernel(grid[0], block[0], *values))

            return launch

        return SimpleNamespace(get_function=get_function)

    driver = module(
        "pycuda.driver",
        Error=Error,
        init=init,
        Device=device,
        Stream=Stream,
        mem_alloc=Allocation,
        memcpy_dtod_async=memcpy_dtod_async,
        memset_d32_async=memset_d32_async,
        memcpy_htod_async=lambda to, a, stream: queue_copy(machine.view(to), host_bytes(a), stream),
        memcpy_dtoh_async=lambda a, of, stream: queue_copy(host_bytes(a), machine.view(of), stream),
    )
    compiler = module("pycuda.compiler", SourceModule=source_module)
    return {"pycuda": module("pycuda"), "pycuda.driver": driver, "pycuda.compiler": compiler}
