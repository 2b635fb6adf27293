"""Timing one open graph, frame by frame and stage by stage."""

import time
from collections import defaultdict
from itertools import cycle
from typing import Any, Dict, List, Optional, Sequence

import cv2
import numpy as np

from ..backends import STAGES, Backend, State
from ..backends.base import Lap, no_lap
from ..bundle import Graph
from ..common.machine import board_name
from ..common.sizes import Size
from ..inference.flow import Motion, find_motion
from .boards import CPU_SLOWDOWN
from .estimate import cost_report

FLOW = "flow"
"""The input that takes optical flow, and the stage that computes it."""
Report = Dict[str, Any]


class Trial:
    """One open graph, its input, and the times that it has taken, in seconds."""

    def __init__(self, backend: Backend, size: Size) -> None:
        self.backend, self._size = backend, size
        self._has_flow = any(port.name == FLOW for port in backend.graph.inputs)
        self._frames = cycle(_moving(size) if self._has_flow else [_example(backend.graph, size)])
        self._motion: Optional[Motion] = None
        self._state: State = {}
        self.whole: List[float] = []
        self.stages: Dict[str, List[float]] = defaultdict(list)
        self.watts: Optional[float] = None
        # Timing a queue stage by stage stalls it, so there the stages get frames of their own.
        self.queues_work = backend.kind == "tensorrt"

    def infer(self, lap: Lap = no_lap) -> None:
        frame = next(self._frames)
        inputs = {self.backend.graph.input.name: frame}
        if self._has_flow:
            self._motion = find_motion(self._motion, frame, None)
            inputs[FLOW] = self._motion.flow[None]
            lap(FLOW)
        self.backend.run(inputs, self._state, lap=lap)

    def time_frame(self) -> None:
        if self.queues_work:
            start = time.perf_counter()
            self.infer()
            self.whole.append(time.perf_counter() - start)
        else:
            self.whole.append(self.time_stages())

    def time_stages(self) -> float:
        """Record one frame's stages, and return its whole time."""
        marks = [("", time.perf_counter())]
        self.infer(lambda stage: marks.append((stage, time.perf_counter())))
        whole = time.perf_counter() - marks[0][1]
        spent: Dict[str, float] = defaultdict(float)
        for (_, start), (stage, end) in zip(marks, marks[1:]):
            spent[stage] += end - start
        for stage, seconds in spent.items():
            self.stages[stage].append(seconds)
        return whole

    def report(self) -> Report:
        graph, whole = self.backend.graph, summarise(self.whole)
        stages = {s: summarise(self.stages[s]) for s in (FLOW, *STAGES) if s in self.stages}
        flow_ms = None
        if self._has_flow and board_name() is None:  # The best frame, which no other job slowed.
            flow_ms = CPU_SLOWDOWN * 1000 * min(self.stages[FLOW])
        return {
            "latency_ms": whole,
            "fps": 1000 / whole["mean"],
            "stages_ms": stages,
            "flow_estimate_ms": flow_ms,
            **(cost_report(graph, self._size) or {"gmacs": None, "nano_estimate_ms": None}),
            "onnx_sha256": graph.sha256,
            **self.backend.facts(),
            "watts": self.watts,
            "joules_per_frame": self.watts and self.watts * whole["mean"] / 1000,
        }


def summarise(seconds: Sequence[float]) -> Dict[str, float]:
    """Percentiles and mean in milliseconds."""
    ms = 1000 * np.array(seconds)
    percentiles = {f"p{rank}": float(np.percentile(ms, rank)) for rank in (50, 95, 99)}
    return {**percentiles, "mean": float(ms.mean())}


def _example(graph: Graph, size: Size) -> np.ndarray:
    random = np.random.RandomState(0)
    if graph.input.is_picture:
        return random.randint(0, 256, (size[1], size[0], 3), dtype=np.uint8)
    return random.normal(0, 0.5**0.5, graph.input.shape_at(size)).astype(np.float32)


def _moving(size: Size) -> List[np.ndarray]:
    """Two views of one texture, two pixels apart. On noise the flow would give up early."""
    width, height = size
    coarse = np.random.RandomState(0).randint(
        0, 256, (height // 4 + 1, width // 4 + 1, 3), np.uint8
    )
    texture = cv2.resize(coarse, (width + 2, height), interpolation=cv2.INTER_CUBIC)
    return [np.ascontiguousarray(texture[:, left : left + width]) for left in (0, 2)]
