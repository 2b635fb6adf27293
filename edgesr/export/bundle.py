"""`export`: writing a checked bundle."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from edgesr.export.checks import check_numbers
from edgesr.export.folders import staged_bundle
from edgesr.export.graphs import fix_sizes
from edgesr.export.half import mixed_twin, sensitive_nodes
from edgesr.export.manifest import write_manifest
from edgesr.export.rules import broken_rules
from edgesr.export.tracing import trace
from edgesr.export.zipapp import add_runtime
from edgesr.networks.model_file import Model
from edgesr.networks.widths import count_params
from edgesr.runtime.bundle import read_bundle
from edgesr.runtime.engines import TensorRTMissing, build_engines
from edgesr.runtime.errors import EdgesrError
from edgesr.runtime.limits import check_size

log = logging.getLogger(__name__)

MAX_OUTPUT_PIXELS = 3840 * 2160


def write_free_bundle(model: Model, folder: Path) -> None:
    """A bundle of free size, which only ONNX Runtime runs."""
    write_manifest(folder, _facts(model), None, trace(model.network))


def check_export_size(size: tuple[int, int], scale: int) -> None:
    check_size(*size, "--size")
    if size[0] * size[1] * scale**2 > MAX_OUTPUT_PIXELS:
        raise EdgesrError(
            f"--size {size[0]}x{size[1]} gives an output past the limit of 3840x2160 pixels. "
            "Export a smaller size: larger pictures are tiled."
        )


def export_bundle(
    model: Model, size: tuple[int, int], out: Path, trt: bool = False, force: bool = False
) -> dict[str, Any]:
    """Write the bundle for inputs of (width, height); return what the checks found and built."""
    check_export_size(size, model.network.scale)
    with staged_bundle(out, force) as folder:
        graphs = fix_sizes(trace(model.network), size)
        for name, graph in graphs.items():
            onnx.checker.check_model(graph)
            if problems := broken_rules(graph):
                raise EdgesrError(f"TensorRT 8.2 cannot build the {name}: {'; '.join(problems)}.")
        pinned = {name: sensitive_nodes(graph) for name, graph in graphs.items()}
        twins = {name: mixed_twin(graph, pinned[name]) for name, graph in graphs.items()}
        checked = check_numbers(model.network, graphs, twins, size)
        extras = {}
        for name, twin in twins.items():
            extras[name] = {"fp16_onnx": f"{name}.fp16.onnx", "reference": f"{name}.reference.npz"}
            onnx.save(twin, folder / extras[name]["fp16_onnx"])
            reference = checked.references[name]
            np.savez(
                folder / extras[name]["reference"],
                input=reference["input"],
                output=reference["output"],
            )
        write_manifest(
            folder,
            _facts(model),
            size,
            graphs,
            {n: {**extras[n], "fp32_nodes": pinned[n]} for n in graphs},
        )
        add_runtime(folder)
        engines = _build(folder, out) if trt else []
    return {
        "bundle": str(out),
        "size": list(size),
        "torch_disagreement": checked.disagreement,
        "fp16_cost_db": checked.fp16_cost_db,
        "engines": engines,
    }


def _build(folder: Path, out: Path) -> list[dict[str, Any]]:
    try:
        reports = build_engines(read_bundle(folder), allow_rtx=True)
    except TensorRTMissing:
        log.warning(
            "No TensorRT here, so no engine was built. Copy %s to the device and run in it:\n"
            "  sudo sh setup.sh && python3 edgesr.pyz build .",
            out,
        )
        return []
    placed = [report._replace(path=out / report.path.name) for report in reports]
    return [{**each._asdict(), "path": str(each.path), "summary": str(each)} for each in placed]


def _facts(model: Model) -> dict[str, Any]:
    network = model.network
    return {
        "family": network.config.family,
        "name": model.name,
        "model_id": model.model_id,
        "params": count_params(network),
        "scale": network.scale,
        "stride": network.stride,
        "symbol_channels": getattr(network, "symbol_channels", None),
        "pilot": getattr(network, "pilot", False),
    }
