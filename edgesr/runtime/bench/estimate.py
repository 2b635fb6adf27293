"""What a graph should take on a board at full power. Not a measurement.

The rates come from published latencies of other networks; docs/jetson.md shows the comparison.
"""

import math
from typing import Any, Dict, List, NamedTuple, Optional, Tuple

from ..bundle import Graph
from ..common.sizes import Size
from .boards import BOARDS, Board

NEAREST_TIMINGS = 3


class Work(NamedTuple):
    """What one frame asks of a GPU."""

    macs: float
    traffic_bytes: float = 0
    """FP16 activations that the layers read and write."""
    launches: int = 0
    copied_bytes: float = 0
    """Between the host and the GPU."""
    moved_bytes: float = 0
    """Read and written on the GPU, to convert pictures and to keep state."""
    int8: bool = False

    def scaled(self, area: float) -> "Work":
        """For a frame of `area` times the pixels."""
        growing = ("macs", "traffic_bytes", "copied_bytes", "moved_bytes")
        return self._replace(**{name: getattr(self, name) * area for name in growing})


def work_of(graph: Graph, size: Size) -> Optional[Work]:
    """None if the graph's costs have not been counted. They must have been counted at `size`."""
    if graph.macs is None or graph.traffic_bytes is None:
        return None
    copied = moved = 0
    for port in graph.inputs + graph.outputs:
        _, channels, rows, columns = port.shape_at(size)
        values = channels * rows * columns
        if port.state_from or port.name in graph.state.values():
            moved += 4 * values
        elif port.is_picture:  # It crosses as bytes, and the engine has it as floats.
            copied, moved = copied + values, moved + 5 * values
        else:
            copied += 4 * values
    launches = (graph.layers or 0) + len(graph.inputs + graph.outputs)
    return Work(graph.macs, graph.traffic_bytes, launches, copied, moved, "INT8" in graph.files)


def terms_ms(board: Board, work: Work) -> Dict[str, float]:
    """The parts of the estimate."""
    mmacs = work.macs / 1e6 / ((work.int8 and board.int8_speedup) or 1)
    memory_bytes_per_ms = board.memory_gb_per_s * 1e6
    return {
        "wide": mmacs / board.wide_gmacs_per_s,
        "narrow": mmacs / board.narrow_gmacs_per_s,
        "memory": mmacs / board.fitted_gmacs_per_s + work.traffic_bytes / memory_bytes_per_ms,
        "launches": work.launches * board.launch_us / 1000,
        "copies": work.copied_bytes / (board.copy_gb_per_s * 1e6)
        + work.moved_bytes / memory_bytes_per_ms,
    }


def estimate_ms(board: Board, work: Work) -> Tuple[float, float]:
    """The fast and the slow end of the range. Launching overlaps the GPU's work: it is a floor."""
    terms = terms_ms(board, work)
    slow = max(terms["narrow"], terms["memory"], terms["launches"])
    return terms["wide"] + terms["copies"], slow + terms["copies"]


def cost_report(graph: Graph, size: Size) -> Optional[Dict[str, Any]]:
    """A graph's costs and its estimate for each board, as `bench` and `info` report them."""
    work = work_of(graph, size)
    if work is None:
        return None
    estimates = {target: list(estimate_ms(board, work)) for target, board in BOARDS.items()}
    return {
        "gmacs": work.macs / 1e9,
        "traffic_mb": work.traffic_bytes / 1e6,
        "layers": graph.layers,
        "copied_mb": work.copied_bytes / 1e6,
        "nano_estimate_ms": estimates["jetson-nano"],
        "estimates_ms": estimates,
        "estimate_terms_ms": {target: terms_ms(board, work) for target, board in BOARDS.items()},
    }


def nearest_timings(board: Board, gmacs: float) -> List[Dict[str, Any]]:
    """The published timings of the networks nearest in MACs, each with what its MACs predict."""
    nearest = sorted(board.timings, key=lambda t: abs(math.log(t.gmacs / max(gmacs, 1e-9))))
    return [
        {**timing._asdict(), "estimate_ms": list(estimate_ms(board, Work(timing.gmacs * 1e9)))}
        for timing in nearest[:NEAREST_TIMINGS]
    ]
