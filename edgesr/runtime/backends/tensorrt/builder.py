"""From an ONNX file to a serialized engine, on any TensorRT from 8.2 to 11 and TensorRT for RTX.

The generations differ in which names they offer, so the code asks for names, not for versions.
"""

import logging
from pathlib import Path
from typing import Any, Optional, Tuple

from ...bundle import Graph
from ...common.errors import EdgesrError
from ...common.files import write_atomically
from .gpu import tensorrt_logger
from .progress import reporting

log = logging.getLogger(__name__)

GIB = 2**30
LIBRARIES = ("CUBLAS", "CUBLAS_LT", "CUDNN")


def workspace_bytes(gpu_memory_bytes: int) -> int:
    """A 4 GB board shares its memory with the system, and kills a build that takes much more."""
    return GIB // 4 if gpu_memory_bytes <= 4 * GIB else GIB


def build_plan(
    trt: Any, graph: Graph, precision: str, workspace: int, timing_cache: Optional[Path]
) -> Tuple[bytes, str]:
    """Return the engine, and its precision: FP32 if that is all that TensorRT can get here."""
    # Up to TensorRT 10 a flag permits FP16; from 11 the types in the file decide. The mixed file
    # is no use to the older parsers, which misread some of its constants.
    by_flag = hasattr(trt.BuilderFlag, "FP16")
    if not by_flag and precision not in graph.files:
        precision = "FP32"
    source = graph.onnx if by_flag and precision == "FP16" else graph.files[precision]

    builder = trt.Builder(tensorrt_logger(trt))
    flags = trt.NetworkDefinitionCreationFlag
    network = builder.create_network(
        1 << int(flags.EXPLICIT_BATCH) if hasattr(flags, "EXPLICIT_BATCH") else 0
    )
    parser = trt.OnnxParser(network, tensorrt_logger(trt))
    if not parser.parse_from_file(str(source)):
        errors = "; ".join(str(parser.get_error(index)) for index in range(parser.num_errors))
        raise EdgesrError(
            f"TensorRT {trt.__version__} cannot parse {source}: {errors or 'the file is damaged'}. "
            "Export it again, or run it with --backend cuda or --backend cpu."
        )

    config = builder.create_builder_config()
    if hasattr(config, "set_memory_pool_limit"):
        config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, workspace)
    else:
        config.max_workspace_size = workspace
    if precision == "INT8" and by_flag:
        config.set_flag(trt.BuilderFlag.INT8)
    if precision != "FP32" and by_flag:  # Of an INT8 graph, the layers that were left in float.
        config.set_flag(trt.BuilderFlag.FP16)
        config.set_flag(trt.BuilderFlag.OBEY_PRECISION_CONSTRAINTS)
        _pin_to_fp32(trt, network, graph)
    cache = _attach_cache(config, timing_cache) if timing_cache else None

    with reporting(trt, config):
        plan = _build_lean(trt, builder, network, config)
    if plan is None:
        raise EdgesrError(
            f"TensorRT {trt.__version__} failed to build {source}; its own message is above. "
            "If memory ran out, stop the desktop and other programs, or export a smaller --size."
        )
    if timing_cache and cache is not None:
        write_atomically(timing_cache, bytes(config.get_timing_cache().serialize()))
    return bytes(plan), precision


def _build_lean(trt: Any, builder: Any, network: Any, config: Any) -> Any:
    """Leave out cuBLAS and cuDNN unless a layer needs them: they load 400 MiB on a Nano."""
    usual, sources = config.get_tactic_sources(), trt.TacticSource
    libraries = sum(
        1 << int(getattr(sources, name)) for name in LIBRARIES if hasattr(sources, name)
    )
    if usual & libraries:  # From TensorRT 10 they are off already.
        config.set_tactic_sources(usual & ~libraries)
        plan = builder.build_serialized_network(network, config)
        if plan is not None:
            return plan
        log.info("Building again, with cuBLAS and cuDNN.")
        config.set_tactic_sources(usual)
    return builder.build_serialized_network(network, config)


def _pin_to_fp32(trt: Any, network: Any, graph: Graph) -> None:
    """Keep the layers that would overflow in FP32. The parser names layers after ONNX nodes."""
    wanted, pinned = set(graph.fp32_nodes), 0
    for layer in map(network.get_layer, range(network.num_layers)):
        if layer.name not in wanted or layer.type in (trt.LayerType.CONSTANT, trt.LayerType.SHAPE):
            continue
        outputs = range(layer.num_outputs)
        if all(layer.get_output(index).dtype == trt.float32 for index in outputs):
            layer.precision = trt.float32
            for index in outputs:
                layer.set_output_type(index, trt.float32)
            pinned += 1
    if wanted and not pinned:
        log.warning("TensorRT names none of the layers that must stay FP32 in %s.", graph.onnx)


def _attach_cache(config: Any, path: Path) -> Any:
    """Return the cache, which must outlive the build. One that TensorRT refuses is started anew."""
    for stored in (path.read_bytes() if path.is_file() else b"", b""):
        cache = config.create_timing_cache(stored)
        if cache is not None and config.set_timing_cache(cache, False):
            return cache
    return None
