"""`info`: a model's size and cost, from weights, a recipe, a bundle or an ONNX file."""

from pathlib import Path
from typing import Any

from edgesr.export.graphs import counted, fix_sizes
from edgesr.export.locate import locate
from edgesr.export.tracing import own_size, trace
from edgesr.networks.model_file import Model
from edgesr.networks.widths import count_params, widths_of
from edgesr.runtime.bench.estimate import cost_report
from edgesr.runtime.bundle import Graph
from edgesr.tasks import TASKS


def describe_model(model: Model, size: tuple[int, int] | None = None) -> dict[str, Any]:
    network = model.network
    size = size or own_size(network)
    fixed = fix_sizes(trace(network, size), size)
    graphs = {name: counted(name, graph) for name, graph in fixed.items()}
    return {
        **_report(
            model.name, network.config.family, network.scale, count_params(network), size, graphs
        ),
        "model_id": model.model_id if model.lineage else None,
        "widths": {name: outputs for name, (_, outputs) in widths_of(network).items()},
        "conventions": getattr(network.config, "changes", []),
        "rewrites": getattr(network.config, "rewrites", []),
        "lineage": model.lineage,
        "recipe": model.recipe,
    }


def describe_bundle(path: str | Path, size: tuple[int, int] | None = None) -> dict[str, Any]:
    """A bundle or ONNX file of fixed size is described at that size."""
    size = size or TASKS[locate(path, for_timing=True).task].default_size
    bundle = locate(path, size, for_timing=True)
    assert bundle.size is not None
    facts = bundle.name, bundle.family, bundle.scale, bundle.params
    report = _report(*facts, bundle.size, bundle.graphs)
    return {**report, "model_id": bundle.model_id}


def _report(
    name: str,
    family: str,
    scale: int,
    params: int | None,
    size: tuple[int, int],
    graphs: dict[str, Graph],
) -> dict[str, Any]:
    costs = {key: cost for key, graph in graphs.items() if (cost := cost_report(graph, size))}
    gmacs = sum(cost["gmacs"] for cost in costs.values()) if costs else None
    report = {"model": name, "family": family, "scale": scale, "params": params}
    return {**report, "size": list(size), "gmacs": gmacs, "graphs": costs}
