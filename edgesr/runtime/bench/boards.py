"""The boards that a model can be judged for. To add one, add a row."""

from typing import NamedTuple, Optional, Tuple

from ..common.errors import EdgesrError
from ..common.machine import board_name, megabytes
from . import published

CPU_SLOWDOWN = 5
"""Of any board's processor against a workstation's: an assumption."""


class Board(NamedTuple):
    title: str
    device_name: str
    """What the model name in its device tree contains."""
    min_memory_mb: int
    """Tells it from a slower board of the same name."""
    full_power_mode: str
    """As nvpmodel names it. The rates are for this mode."""
    tensorrt: str
    """The version whose rules an export must keep."""
    fps: float
    max_params: Optional[int]
    """With `fps`, the default budget."""
    timings: Tuple[published.Timing, ...]
    wide_gmacs_per_s: float
    narrow_gmacs_per_s: float
    fitted_gmacs_per_s: float
    """The rate to which memory traffic is added."""
    memory_gb_per_s: float
    """Half the memory's peak: an assumption."""
    copy_gb_per_s: float
    launch_us: float
    int8_speedup: Optional[float]
    """Over FP16. None if it has no INT8."""


BOARDS = {
    "jetson-nano": Board(
        title="Jetson Nano",
        device_name="Jetson Nano",
        min_memory_mb=0,
        full_power_mode="MAXN",
        tensorrt="8.2",
        fps=20,
        max_params=2_100_000,
        timings=published.JETSON_NANO,
        wide_gmacs_per_s=160,
        narrow_gmacs_per_s=70,
        fitted_gmacs_per_s=148,
        memory_gb_per_s=12.8,
        copy_gb_per_s=10,
        launch_us=43,
        int8_speedup=None,
    ),
    "orin-nano": Board(
        title="Orin Nano 8 GB",
        device_name="Orin Nano",
        min_memory_mb=6000,
        full_power_mode="MAXN_SUPER",
        tensorrt="10.3",
        fps=30,
        max_params=None,
        timings=published.ORIN_NANO,
        wide_gmacs_per_s=1000,
        narrow_gmacs_per_s=600,
        fitted_gmacs_per_s=600,
        memory_gb_per_s=51,
        copy_gb_per_s=10,  # This and the next are the Nano's: none are published for an Orin.
        launch_us=43,
        int8_speedup=1.2,
    ),
}


def find_board(target: str) -> Board:
    if target not in BOARDS:
        raise EdgesrError(f"--target: {target!r} is unknown. Choose from {', '.join(BOARDS)}.")
    return BOARDS[target]


def this_board() -> Optional[str]:
    """This machine's key in BOARDS, if it has one."""
    name, memory_mb = board_name() or "", megabytes("MemTotal", "proc/meminfo") or 0
    matches = (
        target
        for target, board in BOARDS.items()
        if board.device_name in name and memory_mb >= board.min_memory_mb
    )
    return next(matches, None)
