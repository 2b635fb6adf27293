"""`info`: a model's size and cost, from weights, a recipe, a bundle or an ONNX file."""

from pathlib import Path
from typing import Any

from edgesr.export.graphs import Cost, cost_of, fix_sizes
from edgesr.export.locate import locate
from edgesr.export.tracing import trace
from edgesr.networks.model_file import Model
from edgesr.networks.widths import count_params, widths_of
from edgesr.runtime.bench.estimate import estimate_nano_ms
from edgesr.tasks import TASKS, task_of


def describe_model(model: Model, size: tuple[int, int] | None = None) -> dict[str, Any]:
    network = model.network
    size = size or task_of(network).default_size
    costs = {name: cost_of(graph.model) for name, graph in fix_sizes(trace(network), size).items()}
    return {
        **_report(
            model.name, network.config.family, network.scale, count_params(network), size, costs
        ),
        "model_id": model.model_id if model.lineage else None,
        "widths": {name: outputs for name, (_, outputs) in widths_of(network).items()},
        "lineage": model.lineage,
        "recipe": model.recipe,
    }


def describe_bundle(path: str | Path, size: tuple[int, int] | None = None) -> dict[str, Any]:
    """A bundle or ONNX file of fixed size is described at that size."""
    bundle = locate(path, size or TASKS[locate(path).task].default_size)
    assert bundle.size is not None
    costs = {
        name: None if graph.macs is None else Cost(graph.macs, graph.traffic_bytes or 0)
        for name, graph in bundle.graphs.items()
    }
    report = _report(bundle.name, bundle.family, bundle.scale, bundle.params, bundle.size, costs)
    return {**report, "model_id": bundle.model_id}


def _report(
    name: str,
    family: str,
    scale: int,
    params: int | None,
    size: tuple[int, int],
    costs: dict[str, Cost | None],
) -> dict[str, Any]:
    graphs = {
        graph: {
            "gmacs": cost.macs / 1e9,
            "traffic_mb": cost.traffic_bytes / 1e6,
            "nano_estimate_ms": list(estimate_nano_ms(*cost)),
        }
        for graph, cost in costs.items()
        if cost
    }
    gmacs = sum(cost.macs for cost in costs.values() if cost) / 1e9 if graphs else None
    report = {"model": name, "family": family, "scale": scale, "params": params}
    return {**report, "size": list(size), "gmacs": gmacs, "graphs": graphs}
