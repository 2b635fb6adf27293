"""Writing graphs and the manifest that describes them."""

import json
from pathlib import Path
from typing import Any

import onnx

from edgesr.export.graphs import cost_of
from edgesr.runtime.bundle import FORMAT, MANIFEST, VERSION, sha256_of


def _port(port: onnx.ValueInfoProto) -> dict[str, Any]:
    axes = port.type.tensor_type.shape.dim
    return {"name": port.name, "shape": [axis.dim_value or axis.dim_param for axis in axes]}


def write_manifest(
    folder: Path,
    facts: dict[str, Any],
    size: tuple[int, int] | None,
    graphs: dict[str, onnx.ModelProto],
    extras: dict[str, dict[str, Any]] | None = None,
) -> None:
    """`facts` describe the model, and `extras` add to each graph's entry."""
    entries = {}
    for name, graph in graphs.items():
        path = folder / f"{name}.onnx"
        onnx.save(graph, path)
        cost = cost_of(graph) if size else None
        entries[name] = {
            "onnx": path.name,
            "sha256": sha256_of(path),
            "input": _port(graph.graph.input[0]),
            "output": _port(graph.graph.output[0]),
            **(cost._asdict() if cost else {}),
            **(extras[name] if extras else {}),
        }
    pictures = "float32 NCHW RGB in 0..1"
    manifest = {"format": FORMAT, "version": VERSION, **facts, "size": size, "pictures": pictures}
    (folder / MANIFEST).write_text(json.dumps({**manifest, "graphs": entries}, indent=1) + "\n")
