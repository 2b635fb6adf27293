"""Whether a model fits a target board."""

from typing import Any, Dict, List, NamedTuple, Optional, Tuple

from ..bundle import Bundle
from ..common.errors import EdgesrError
from .telemetry import is_original_nano


class Budget(NamedTuple):
    params: int
    """At most this many, over all graphs."""
    p95_ms: float
    """Under this, for each graph."""


TARGETS = {"jetson-nano": Budget(params=2_100_000, p95_ms=50.0)}


def require_checkable(bundle: Bundle, target: Optional[str]) -> None:
    """Refuse a target that could not be judged, before any time goes into measuring."""
    if target is None:
        return
    if target not in TARGETS:
        raise EdgesrError(f"--target: {target!r} is unknown. Choose from {', '.join(TARGETS)}.")
    costs = [cost for g in bundle.graphs.values() for cost in (g.macs, g.traffic_bytes)]
    if bundle.params is None or None in costs:
        raise EdgesrError(
            f"--target needs the parameters and costs of {bundle.name}, which are not recorded. "
            "Give a bundle from `edgesr export`, or run `edgesr bench` on a workstation."
        )


def judge(report: Dict[str, Any], target: str) -> Tuple[str, List[Dict[str, Any]]]:
    """The verdict on a report of `measure`, and the checks behind it."""
    budget, on_board = TARGETS[target], is_original_nano()
    params = report["params"]
    checks = [_check("parameters", params, budget.params, params <= budget.params)]
    for name, graph in report["graphs"].items():
        if on_board:
            what, ms = f"{name} p95 ms", graph["latency_ms"]["p95"]
        else:
            what, ms = f"{name} estimated ms", graph["nano_estimate_ms"][1]
        checks.append(_check(what, ms, budget.p95_ms, ms < budget.p95_ms))
    outcome = "pass" if all(check["ok"] for check in checks) else "fail"
    return outcome if on_board else f"estimated-{outcome}", checks


def _check(name: str, value: float, limit: float, ok: bool) -> Dict[str, Any]:
    return {"name": name, "value": value, "limit": limit, "ok": ok}
