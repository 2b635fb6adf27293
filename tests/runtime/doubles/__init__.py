"""Strict stand-ins for TensorRT and pycuda. They compute real outputs, and run on Python 3.6."""

from .cuda import Machine, make_pycuda
from .tensorrt import make_tensorrt

VERSIONS = ("8.2.1.8", "8.5.2.2", "8.6.2.3", "10.3.0", "11.4.1")


def make_modules(version):
    """Return a Machine, and the entries for sys.modules that make it this process's GPU."""
    machine = Machine()
    return machine, {"tensorrt": make_tensorrt(machine, version), **make_pycuda(machine)}
