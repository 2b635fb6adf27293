"""A bundle's TensorRT engines: building them, and noticing when one no longer fits.

`model.engine` is a plain engine that any TensorRT program can load. `model.engine.json` beside
it records what it was built from, with and for.
"""

import hashlib
import json
import logging
import os
from pathlib import Path
from typing import Any, Dict, List, NamedTuple, Optional

from ...bundle import Bundle, Graph
from ...common.errors import EdgesrError
from ...common.files import sha256_of, write_atomically
from ...common.versions import is_older
from .backend import EngineRejected, TrtBackend
from .builder import GIB, build_plan, workspace_bytes
from .gpu import Gpu, TensorRTMissing, import_gpu_module, open_gpu, require_tensorrt
from .verify import check_backend, reference_pair

log = logging.getLogger(__name__)

RECORD_FORMAT = "edgesr-engine"
RECORD_VERSION = 1
RTX_GPUS = "RTX GPUs from Ampere on, not a Jetson"


class EngineReport(NamedTuple):
    path: Path
    builder: str
    """Either "TensorRT" or "TensorRT for RTX"."""
    version: str
    gpus: str
    precision: str
    checked: bool
    """Whether the engine ran here and matched the reference."""
    agreement_db: Optional[float]
    reused: bool
    """Whether it was up to date already."""

    def __str__(self) -> str:
        check = "not run here"
        if self.checked:
            check = f"matches the reference to {self.agreement_db:.1f} dB"
        return (
            f"{self.path}: {'up to date' if self.reused else 'built'}, {self.precision}, "
            f"{self.builder} {self.version} for {self.gpus}; {check}"
        )


class Toolchain(NamedTuple):
    """What builds engines on this machine."""

    trt: Any
    builder: str
    gpus: str
    gpu: Optional[Gpu]
    """None if the engines cannot run here."""


def find_toolchain(allow_rtx: bool = False) -> Toolchain:
    try:
        trt = require_tensorrt()
    except TensorRTMissing as missing:
        if not allow_rtx:
            raise
        try:
            return Toolchain(import_gpu_module("tensorrt_rtx"), "TensorRT for RTX", RTX_GPUS, None)
        except TensorRTMissing:
            raise missing from None
    gpu = open_gpu()
    return Toolchain(trt, "TensorRT", gpu.name, gpu)


def engine_path(graph: Graph) -> Path:
    return graph.onnx.with_suffix(".engine")


def why_stale(graph: Graph, tools: Toolchain) -> Optional[str]:
    """Why the graph's engine must be built, or None if it is right for this machine."""
    if not engine_path(graph).is_file():
        return "there is none yet"
    record = _read_record(graph)
    if not record:
        return "its record is missing or damaged"
    for key, value in _identity(graph, tools).items():
        if record.get(key) != value:
            return f"its {key.replace('_', ' ')} is {record.get(key)}, not {value}"
    if record["engine_sha256"] != sha256_of(engine_path(graph)):
        return "the file is damaged or was replaced"
    return None


def build_engines(
    bundle: Bundle,
    allow_rtx: bool = False,
    force: bool = False,
    fp32: bool = False,
    fp16: bool = False,
) -> List[EngineReport]:
    """Bring each graph's engine up to date, in the fastest precision unless another is asked for.

    With `allow_rtx`, TensorRT for RTX may stand in.
    """
    tools = _toolchain_for(bundle, allow_rtx)
    asked, reports = {"fp32_asked": fp32, "fp16_asked": fp16}, []
    for graph in bundle.graphs.values():
        graph.verify()
        reason = "--force was given" if force else why_stale(graph, tools)
        if not reason and _asked(graph) != asked:
            reason = "another precision is wanted"
        if reason:
            _build(graph, tools, asked, reason)
        record = _read_record(graph)
        agreement = record["agreement_db"]
        reports.append(
            EngineReport(
                path=engine_path(graph),
                builder=tools.builder,
                version=tools.trt.__version__,
                gpus=tools.gpus,
                precision=record["precision"],
                checked=agreement is not None,
                agreement_db=agreement,
                reused=not reason,
            )
        )
    return reports


def open_engine(bundle: Bundle, graph: Graph) -> TrtBackend:
    """Load the graph's engine, building it first if it is missing, stale or refused."""
    tools = _toolchain_for(bundle)

    def load() -> TrtBackend:
        plan = engine_path(graph).read_bytes()
        return TrtBackend(tools.trt, graph, plan, _read_record(graph)["precision"])

    reason = why_stale(graph, tools)
    if not reason:
        try:
            return load()
        except EngineRejected:
            reason = "TensorRT refuses the one that is there"
    _build(graph, tools, _asked(graph), reason)
    return load()


def _toolchain_for(bundle: Bundle, allow_rtx: bool = False) -> Toolchain:
    if bundle.size is None:
        raise EdgesrError(
            f"{bundle.name} has no fixed size, and a TensorRT engine needs one. "
            "Make a bundle with `edgesr export MODEL --size 320x180 --out BUNDLE`."
        )
    tools = find_toolchain(allow_rtx)
    if tools.gpu and is_older(tools.trt.__version__, bundle.tensorrt):
        raise EdgesrError(
            f"{bundle.name} needs TensorRT {bundle.tensorrt} or later, and this is "
            f"{tools.trt.__version__}. Upgrade JetPack if this board can, or pass --backend cpu."
        )
    if (
        tools.gpu
        and not tools.gpu.has_int8
        and any("INT8" in g.files for g in bundle.graphs.values())
    ):
        log.info("%s has no INT8, so it takes this bundle in FP16.", tools.gpus)
    return tools


def _record_path(graph: Graph) -> Path:
    return graph.onnx.with_suffix(".engine.json")


def _read_record(graph: Graph) -> Dict[str, Any]:
    """The engine's record; empty if it is missing or damaged, since it can be made again."""
    try:
        record = json.loads(_record_path(graph).read_bytes())
        complete = {"engine_sha256", "precision", "fp32_asked", "agreement_db"} <= record.keys()
    except (OSError, ValueError, AttributeError):
        return {}
    return record if complete else {}


def _asked(graph: Graph) -> Dict[str, bool]:
    """The options of the `build` that made its engine."""
    return {key: bool(_read_record(graph).get(key)) for key in ("fp32_asked", "fp16_asked")}


def _precision(graph: Graph, tools: Toolchain, asked: Dict[str, bool]) -> str:
    # An export leaves FP16 out only for a model that cannot bear it. A bare file has no reference.
    if asked["fp32_asked"] or (graph.reference and "FP16" not in graph.files):
        return "FP32"
    has_int8 = "INT8" in graph.files and (tools.gpu is None or tools.gpu.has_int8)
    return "INT8" if has_int8 and not asked["fp16_asked"] else "FP16"


def _identity(graph: Graph, tools: Toolchain) -> Dict[str, Any]:
    """All that an engine is tied to."""
    return {
        "format": RECORD_FORMAT,
        "version": RECORD_VERSION,
        "builder": f"{tools.builder} {tools.trt.__version__}",
        "gpu": tools.gpus,
        "input_shape": list(graph.input.shape),
        "onnx_sha256": graph.sha256,
        "int8_sha256": (graph.other_sha256 or {}).get("INT8"),
    }


def _build(graph: Graph, tools: Toolchain, asked: Dict[str, bool], reason: str) -> None:
    path = engine_path(graph)
    if not os.access(path.parent, os.W_OK):
        raise EdgesrError(
            f"{path} must be built ({reason}), but its folder is read-only. "
            "Run `build` as the folder's owner."
        )
    log.info("Building %s (%s). On a Nano this takes minutes.", path.name, reason)
    identity = _identity(graph, tools)
    wanted, agreement = _precision(graph, tools, asked), None
    if tools.gpu:
        reference = reference_pair(graph)  # A damaged one should fail before the long build.
        machine = hashlib.sha256(f"{identity['builder']} {tools.gpus}".encode()).hexdigest()[:8]
        cache = path.with_name(f"timing-{machine}.cache")
        with tools.gpu.current():
            workspace = workspace_bytes(tools.gpu.memory_bytes)
            plan, precision = build_plan(tools.trt, graph, wanted, workspace, cache)
        with TrtBackend(tools.trt, graph, plan, precision) as backend:
            agreement = round(check_backend(backend, *reference), 1)
    else:
        plan, precision = build_plan(tools.trt, graph, wanted, GIB, None)
    record = {
        **identity,
        "engine_sha256": hashlib.sha256(plan).hexdigest(),
        "precision": precision,
        **asked,
        "agreement_db": agreement,
    }
    # A crash between the two leaves a record whose hash does not match, which is noticed.
    write_atomically(path, plan)
    write_atomically(_record_path(graph), json.dumps(record, indent=2).encode())
