"""Whether a model fits a budget, on a target board or on this machine."""

from functools import partial
from typing import Any, Callable, Dict, List, NamedTuple, Optional

from ..bundle import Bundle
from ..common.errors import EdgesrError
from ..common.sizes import Size
from ..common.versions import is_older
from .boards import BOARDS, find_board, this_board
from .estimate import estimate_ms, nearest_timings, work_of

Report = Dict[str, Any]
MAX_FPS = 10_000
WIDTH_STEP = 16
SPARE = 1.02
"""Of a smaller frame's area: strided layers round their sides up, so cost falls a little slower."""


class Budget(NamedTuple):
    target: Optional[str] = None
    """None for this machine."""
    fps: Optional[float] = None
    """Each graph's p95 must be shorter than one frame."""
    max_params: Optional[int] = None
    """Over all graphs."""

    @property
    def is_estimated(self) -> bool:
        return self.target not in (None, this_board())


def choose_budget(
    target: Optional[str] = None, fps: Optional[float] = None, max_params: Optional[int] = None
) -> Budget:
    """The target board's budget, with any limit that is given in place of the board's."""
    if fps is not None and not 0 < fps <= MAX_FPS:
        raise EdgesrError(f"--fps: {fps} is not a frame rate. Give one above 0, up to {MAX_FPS}.")
    if max_params is not None and max_params < 1:
        raise EdgesrError(f"--max-params: {max_params} allows no model. Give at least 1.")
    if target is None:
        return Budget(None, fps, max_params)
    board = find_board(target)
    return Budget(target, fps or board.fps, max_params or board.max_params)


def require_checkable(bundle: Bundle, size: Size, budget: Budget) -> None:
    """Refuse a budget that could not be judged, before any time goes into measuring."""
    uncounted = not all(work_of(graph, size) for graph in bundle.graphs.values())
    if (budget.max_params and bundle.params is None) or (budget.is_estimated and uncounted):
        raise EdgesrError(
            f"This budget needs the parameters and costs of {bundle.name}, which are not recorded. "
            "Give a bundle from `edgesr export`, or run `edgesr bench` on a workstation."
        )


def judge(report: Report, bundle: Bundle, size: Size, budget: Budget) -> Report:
    """The verdict on the times in `report`, with the checks behind it."""
    checks, largest, timings, estimated = [], None, [], budget.is_estimated
    if budget.max_params:
        params = report["params"]
        checks.append(_check("parameters", params, budget.max_params, params <= budget.max_params))
    if budget.target and is_older(BOARDS[budget.target].tensorrt, bundle.tensorrt):
        needed, newest = float(bundle.tensorrt), float(BOARDS[budget.target].tensorrt)
        checks.append(_check("TensorRT version", needed, newest, False))
    if budget.fps:
        limit, times = 1000 / budget.fps, partial(_times_ms, report, bundle, size, budget)
        checks += [_check(name, ms, limit, ms < limit) for name, ms in times(1).items()]
        if max(times(1).values()) >= limit:
            largest = _largest(size, lambda area: max(times(area).values()) < limit)
    if estimated:
        gmacs = max(graph["gmacs"] for graph in report["graphs"].values())
        timings = nearest_timings(BOARDS[str(budget.target)], gmacs)
    outcome = "pass" if all(check["ok"] for check in checks) else "fail"
    return {
        "target": budget.target,
        "budget": {"fps": budget.fps, "max_params": budget.max_params},
        "checks": checks,
        "verdict": ("estimated-" * estimated + outcome) if checks else None,
        "largest_size": largest,
        "published": timings,
    }


def _times_ms(
    report: Report, bundle: Bundle, size: Size, budget: Budget, area: float
) -> Dict[str, float]:
    """What must each be done within one frame, for a frame of `area` times the pixels."""
    times = {}
    for name, graph in report["graphs"].items():
        work = work_of(bundle.graphs[name], size)
        if not (budget.is_estimated and work):
            times[f"{name} p95 ms"] = graph["latency_ms"]["p95"] * area
            continue
        times[f"{name} estimated ms"] = estimate_ms(BOARDS[str(budget.target)], work.scaled(area))[
            1
        ]
        if graph["flow_estimate_ms"]:  # The CPU can find it while the GPU has the frame before.
            times["flow estimated ms"] = graph["flow_estimate_ms"] * area
    return times


def _check(name: str, value: float, limit: float, ok: bool) -> Report:
    return {"name": name, "value": value, "limit": limit, "ok": ok}


def _largest(size: Size, fits: Callable[[float], bool]) -> Optional[List[int]]:
    """The largest smaller frame of the same shape whose share of the area `fits`."""
    for width in reversed(range(WIDTH_STEP, size[0], WIDTH_STEP)):
        height = max(1, round(size[1] * width / size[0]))
        if fits(SPARE * width * height / (size[0] * size[1])):
            return [width, height]
    return None
