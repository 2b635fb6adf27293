"""`export`: writing a checked bundle."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from edgesr.catalog import AnyModel, StrPath
from edgesr.evaluation.batch import pictures_in
from edgesr.export.checks import check_against_torch, check_frames, checked_half
from edgesr.export.folders import staged_bundle
from edgesr.export.frames import Chain
from edgesr.export.graphs import OnnxGraph, fix_sizes, save_graph
from edgesr.export.half import sensitive_nodes
from edgesr.export.int8.search import calibration_photos, quantise
from edgesr.export.rules import broken_rules
from edgesr.export.tracing import own_size, trace
from edgesr.export.zipapp import add_runtime
from edgesr.networks.model_file import Model
from edgesr.networks.picture_only import PictureOnly
from edgesr.networks.widths import count_params
from edgesr.opening import open_model
from edgesr.runtime.backends import Arrays
from edgesr.runtime.backends.tensorrt.engines import TensorRTMissing, build_engines
from edgesr.runtime.bench.boards import BOARDS, find_board
from edgesr.runtime.bundle import OLDEST_TENSORRT, Bundle, Graph, write_manifest
from edgesr.runtime.common.errors import EdgesrError
from edgesr.runtime.common.files import sha256_of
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
    model: AnyModel,
    out: StrPath,
    size: Size | None = None,
    trt: bool = False,
    force: bool = False,
    picture_only: bool = False,
    lost: str | None = None,
    *,
    target: str | None = None,
    int8: bool = False,
    data: StrPath | None = None,
    fp32: bool = False,
) -> dict[str, Any]:
    """Write a checked bundle for inputs of (width, height). `lost` implies `picture_only`.

    `target` names the board whose TensorRT must take it, and `data` the photos to calibrate on.
    """
    if data is not None and not int8:
        raise EdgesrError(
            "--data gives the photos that calibrate INT8. Add --int8, or leave it out."
        )
    if int8 and fp32:
        raise EdgesrError("--int8 and --fp32 exclude each other. Give one of them.")
    tensorrt = find_board(target).tensorrt if target else OLDEST_TENSORRT
    photos = calibration_photos(None if data is None else pictures_in(Path(data))) if int8 else None
    loaded = open_model(model, size)
    size = size or own_size(loaded.network)
    # An imported network has no mask to leave out.
    if (black_is_lost(lost) or picture_only) and loaded.network.trained_on_link:
        loaded.network = PictureOnly(loaded.network, black_is_lost(lost))
    return export_bundle(loaded, size, Path(out), trt, force, tensorrt, photos, fp32)


def export_bundle(
    model: Model,
    size: Size,
    out: Path,
    trt: bool = False,
    force: bool = False,
    tensorrt: str = OLDEST_TENSORRT,
    int8_photos: list[Path] | None = None,
    fp32: bool = False,
) -> dict[str, Any]:
    """Write the bundle for inputs of (width, height); return what the checks found and built."""
    network = model.network
    check_export_size(size, network.scale)
    with staged_bundle(out, force) as folder:
        graphs = fix_sizes(trace(network, size), size)
        needed = _oldest_tensorrt(graphs, tensorrt)
        chain = Chain(task_of(network), graphs, size)
        frames = check_frames(chain)
        disagreement, references = check_against_torch(chain, frames)
        pinned = {n: sensitive_nodes(g.model, network.fp32_scopes) for n, g in graphs.items()}
        half = None if fp32 else checked_half(chain, frames, pinned)
        pinned = half.pinned if half else pinned
        int8 = quantise(chain, pinned, int8_photos) if int8_photos else {}
        forms = {"FP16": half.models if half else {}} | {f: q.models for f, q in int8.items()}
        saved = {}
        for name, graph in graphs.items():
            others = {form: models[name] for form, models in forms.items() if name in models}
            entry = _with_files(save_graph(folder, name, graph), others, references[name])
            saved[name] = entry._replace(fp32_nodes=tuple(pinned[name]))
        write_manifest(_described(model, folder, size, saved)._replace(tensorrt=needed))
        add_runtime(folder)
        engines = _build(folder, out) if trt else []
    return {
        "bundle": str(out),
        "size": list(size),
        "tensorrt": needed,
        "torch_disagreement": disagreement,
        "fp16_cost_db": half and half.cost_db,
        "int8": {form: {"share": q.share, "cost_db": q.cost_db} for form, q in int8.items()},
        "engines": engines,
    }


def _oldest_tensorrt(graphs: dict[str, OnnxGraph], allowed: str) -> str:
    """The version that the bundle will ask for: 8.2 if its graphs allow, else `allowed`."""

    def problems(version: str) -> list[str]:
        found = {name: broken_rules(graph.model, version) for name, graph in graphs.items()}
        return [f"the {name}: {_first_few(lines)}" for name, lines in found.items() if lines]

    for graph in graphs.values():
        onnx.checker.check_model(graph.model)
    for version in (OLDEST_TENSORRT, allowed):
        if not problems(version):
            return version
    boards = [target for target, board in BOARDS.items() if not problems(board.tensorrt)]
    way_out = (
        f"A newer board can: pass --target {boards[0]}."
        if boards
        else "Replace those layers, or run the model as it is, with ONNX Runtime."
    )
    raise EdgesrError(f"TensorRT {allowed} cannot build {problems(allowed)[0]}. {way_out}")


def _first_few(lines: list[str]) -> str:
    return "; ".join(lines[:3]) + (f"; and {len(lines) - 3} more" if len(lines) > 3 else "")


def _with_files(graph: Graph, others: dict[str, onnx.ModelProto], reference: Arrays) -> Graph:
    """Write a graph's other precisions and its reference beside it."""
    files = {form: graph.onnx.with_suffix(f".{form.lower()}.onnx") for form in others}
    for form, path in files.items():
        onnx.save(others[form], path)
    digests = {form: sha256_of(path) for form, path in files.items()}
    stored = graph.onnx.with_suffix(".reference.npz")
    np.savez(stored, allow_pickle=False, **reference)
    return graph._replace(files=graph.files | files, other_sha256=digests or None, reference=stored)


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
