"""libcuda's calls for CUDA graphs, as ctypes offers them: a status of 0 is success."""

import ctypes
from itertools import count
from types import SimpleNamespace

INVALIDATED, NOT_SUPPORTED = 901, 801


def make_driver(machine):
    """Returns a function from a CUDA version to the library, which has that version's names."""
    handles = count(2**41)

    def address(handle):
        machine.need_context()
        assert isinstance(handle, ctypes.c_void_p), "ctypes would cut an int to 32 bits"
        return handle.value

    def create(pointer, work):
        pointer.contents.value = next(handles)
        machine.graphs[pointer.contents.value] = work
        return 0

    def begin(stream, mode):
        queue = machine.streams[address(stream)]
        assert mode == 1 and not queue.blocking, "another thread's work would spoil the capture"
        assert queue.recorded is None and not queue
        if "begin_capture" in machine.faults:
            return NOT_SUPPORTED
        queue.recorded, queue.spoilt = [], False
        return 0

    def end(stream, graph):
        queue = machine.streams[address(stream)]
        work, queue.recorded = queue.recorded, None
        return INVALIDATED if queue.spoilt else create(graph, work)

    def instantiate(executable, graph, size_or_flags):
        assert ctypes.sizeof(size_or_flags) == 8
        if "instantiate" in machine.faults:
            return NOT_SUPPORTED
        return create(executable, machine.graphs[address(graph)])

    def launch(executable, stream):
        if "launch_graph" in machine.faults:
            return NOT_SUPPORTED
        machine.streams[address(stream)].extend(machine.graphs[address(executable)])
        machine.replays += 1
        return 0

    def destroy(graph):
        del machine.graphs[address(graph)]
        return 0

    def load(version):
        if "no_driver" in machine.faults:
            raise OSError("libcuda.so.1: cannot open shared object file")
        return SimpleNamespace(
            cuStreamBeginCapture_v2=begin,
            cuStreamEndCapture=end,
            cuGraphInstantiate=lambda made, graph, node, log, size: instantiate(made, graph, size),
            cuGraphLaunch=launch,
            cuGraphDestroy=destroy,
            cuGraphExecDestroy=destroy,
            **({"cuGraphInstantiateWithFlags": instantiate} if version >= (11, 4) else {}),
        )

    return load
