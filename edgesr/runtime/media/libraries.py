"""Which library codes video: PyAV, or GStreamer on JetPack 4 and for a Jetson's hardware."""

from importlib.util import find_spec
from typing import Any

from ..common.machine import board_name
from ..common.sizes import Size


def has_pyav() -> bool:
    return find_spec("av") is not None


def software() -> Any:
    if not has_pyav():
        return hardware()
    from . import libav

    return libav


def hardware() -> Any:
    from . import gstreamer

    return gstreamer


def for_h264(size: Size) -> Any:
    """The library that reaches the board's encoder, if it has one that takes this size."""
    if board_name() and find_spec("gi") and hardware().encodes_in_hardware(size):
        return hardware()
    return software()
