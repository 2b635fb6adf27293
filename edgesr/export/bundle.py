"""`export`: writing a checked bundle."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from edgesr.catalog import StrPath, find_weights, shipped
from edgesr.export.checks import check_numbers
from edgesr.export.folders import staged_bundle
from edgesr.export.graphs import fix_sizes, save_graph
from edgesr.export.half import sensitive_nodes, to_mixed_precision
from edgesr.export.locate import is_weights
from edgesr.export.rules import broken_rules
from edgesr.export.tracing import trace
from edgesr.export.zipapp import add_runtime
from edgesr.networks.model_file import Model, load_model
from edgesr.networks.picture_only import PictureOnly
from edgesr.networks.widths import count_params
from edgesr.runtime.backends.tensorrt.engines import TensorRTMissing, build_engines
from edgesr.runtime.bundle import Bundle, Graph, write_manifest
from edgesr.runtime.common.errors import EdgesrError
from edgesr.runtime.common.limits import check_size
from edgesr.runtime.common.loss import black_is_lost
from edgesr.runtime.common.sizes import Size
from edgesr.runtime.inference.foreign import read_bundle
from edgesr.tasks import task_of

log = logging.getLogger(__name__)

MAX_ENGINE_OUTPUT_PIXELS = 3840 * 2160


def write_dynamic_bundle(model: Model, folder: Path) -> None:
    """A bundle of dynamic shape, which only ONNX Runtime runs."""
    graphs = {name: save_graph(folder, name, each) for name, each in trace(model.network).items()}
    write_manifest(_described(model, folder, None, graphs))


def check_export_size(size: Size, scale: int) -> None:
    check_size(*size, "--size")
    if size[0] * size[1] * scale**2 > MAX_ENGINE_OUTPUT_PIXELS:
        raise EdgesrError(
            f"--size {size[0]}x{size[1]} gives an output past the limit of 3840x2160 pixels. "
            "Export a smaller size: larger pictures are tiled."
        )


def export_model(
    model: StrPath,
    out: StrPath,
    size: Size | None = None,
    trt: bool = False,
    force: bool = False,
    picture_only: bool = False,
    lost: str | None = None,
) -> dict[str, Any]:
    """Write a checked bundle for inputs of (width, height). `lost` implies `picture_only`."""
    if not is_weights(model) and model not in shipped(".toml"):
        raise EdgesrError(f"{model} has no weights to export. Give a name or a .safetensors file.")
    loaded = load_model(find_weights(model))
    if black_is_lost(lost) or picture_only:
        loaded.network = PictureOnly(loaded.network, black_is_lost(lost))
    size = size or task_of(loaded.network).default_size
    return export_bundle(loaded, size, Path(out), trt, force)


def export_bundle(
    model: Model, size: Size, out: Path, trt: bool = False, force: bool = False
) -> dict[str, Any]:
    """Write the bundle for inputs of (width, height); return what the checks found and built."""
    network = model.network
    check_export_size(size, network.scale)
    with staged_bundle(out, force) as folder:
        graphs = fix_sizes(trace(network), size)
        for name, graph in graphs.items():
            onnx.checker.check_model(graph.model)
            if problems := broken_rules(graph.model):
                raise EdgesrError(f"TensorRT 8.2 cannot build the {name}: {'; '.join(problems)}.")
        pinned = {n: sensitive_nodes(g.model, network.fp32_scopes) for n, g in graphs.items()}
        mixed = {n: to_mixed_precision(g.model, pinned[n]) for n, g in graphs.items()}
        checked, saved = check_numbers(task_of(network), graphs, mixed, size), {}
        for name, graph in graphs.items():
            half, reference = folder / f"{name}.fp16.onnx", folder / f"{name}.reference.npz"
            onnx.save(mixed[name], half)
            np.savez(reference, allow_pickle=False, **checked.references[name])
            entry = save_graph(folder, name, graph)
            saved[name] = entry._replace(
                files=entry.files | {"FP16": half},
                fp32_nodes=tuple(pinned[name]),
                reference=reference,
            )
        write_manifest(_described(model, folder, size, saved))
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


def _described(model: Model, folder: Path, size: Size | None, graphs: dict[str, Graph]) -> Bundle:
    network = model.network
    return Bundle(
        folder=folder,
        task=network.task,
        family=network.config.family,
        name=model.name,
        model_id=model.model_id,
        params=count_params(network),
        size=size,
        scale=network.scale,
        stride=network.stride,
        graphs=graphs,
        **task_of(network).manifest_fields(),
    )
