"""From anyone's ONNX graph to the standard form."""

import logging
from typing import NamedTuple

import numpy as np
import onnx
import onnx.inliner
from onnx import ModelProto, TensorProto

from edgesr.folding import OPSET, folded
from edgesr.networks.imported import conventions
from edgesr.networks.imported.conventions import Geometry, Layout, probe_photo
from edgesr.networks.imported.graph import (
    Builder,
    Runner,
    copied,
    declare,
    gap,
    opset_of,
    wrap,
)
from edgesr.networks.imported.lowering import (
    OTHER_FLOATS,
    dequantised,
    is_quantised,
    lowered,
    widened,
)
from edgesr.runtime.common.errors import EdgesrError
from edgesr.runtime.common.probing import UNIT, USUAL_RANGES, Range, Ranges, find_ranges, range_text
from edgesr.runtime.common.sizes import Size

log = logging.getLogger(__name__)

MAX_GAP = 2e-3
MAX_ROUNDED_GAP = {"FP16": 0.03, "INT8": 0.25}
"""The original rounds inside, and the rewritten graph does not."""


class Standard(NamedTuple):
    model: ModelProto
    scale: int
    size: Size | None
    """Set if the graph takes no other."""
    declared_size: Size | None
    changes: list[str]
    """The conventions that were folded in, in words."""
    rewrites: list[str]
    """Changes that ONNX Runtime could have done without."""


def standardise(
    original: ModelProto, input_range: Range | None = None, output_range: Range | None = None
) -> Standard:
    """Ranges that are not given are found. Errors speak of the model as "it"."""
    original, layout = _made_dynamic(original)
    plain, rewrites = _plain(original)
    low, doubtful = lowered(plain)
    # ONNX Runtime may be older than the file. Then only an exact rewriting can be trusted.
    run = Runner(original)
    run(conventions.as_given(probe_photo(layout.size or (64, 64), layout.channels), layout))
    if not run.loaded and not doubtful:
        run = Runner(low)
    geometry = conventions.find_geometry(run, layout)
    picture = conventions.as_given(probe_photo(geometry.tried, layout.channels), layout)
    expected = run(picture)
    assert expected is not None
    allowed = max([MAX_GAP, *(MAX_ROUNDED_GAP[kind] for kind in rewrites)])
    rewrites = [f"{kind} weights made FP32" for kind in rewrites]
    if gap(Runner(low)(picture), expected) <= allowed or not np.isfinite(expected).all():
        model = low
        rewrites += [f"opset {opset_of(plain)} made {OPSET}"] * (opset_of(plain) != OPSET)
    elif gap(Runner(plain)(picture), expected) <= allowed:
        model = plain
        log.info("Opset %d stays, for %s.", opset_of(plain), ", ".join(doubtful) or "some node")
    else:
        raise EdgesrError("it gives another picture in FP32. Give the model's FP32 original.")

    result_last = conventions.gives_channels_last(expected, layout)
    changes = _fold_shapes(model, layout, result_last, geometry)
    size = geometry.size and (
        geometry.size[0] - 2 * geometry.margin,
        geometry.size[1] - 2 * geometry.margin,
    )
    ranges = _ranges(model, layout, geometry.scale, size, input_range, output_range)
    if ranges != (UNIT, UNIT):
        conventions.fold_ranges(model, *ranges)
        changes.append("takes {} and gives {}".format(*map(range_text, ranges)))
    if layout.channels == 1:
        conventions.fold_luma(model, geometry.scale)
        changes.append("restores luma only, so colour is interpolated")
    if geometry.multiple > 1:
        rewrites.append(f"sides padded to multiples of {geometry.multiple}")
    finished = _finished(model, geometry.scale, size)
    return Standard(finished, geometry.scale, size, size or layout.size, changes, rewrites)


def _made_dynamic(original: ModelProto) -> tuple[ModelProto, Layout]:
    """A copy with one input and one output, of any size."""
    model = (
        onnx.inliner.inline_local_functions(original) if original.functions else copied(original)
    )
    graph = model.graph
    weights = {tensor.name for tensor in graph.initializer}
    for port in [port for port in graph.input if port.name in weights]:
        graph.input.remove(port)
    model.ir_version = max(model.ir_version, 4)  # before that, weights had to be inputs too
    if len(graph.input) != 1 or not graph.output:
        names = ", ".join(port.name for port in graph.input) or "none"
        raise EdgesrError(
            f"its inputs are {names}. Give a model whose only input is the picture; "
            "for one of edgesr's own, give its .safetensors file."
        )
    kind = graph.input[0].type.tensor_type.elem_type
    if kind not in (TensorProto.FLOAT, *OTHER_FLOATS):
        raise EdgesrError(
            f"its input is {TensorProto.DataType.Name(kind)}. Export it with a float input."
        )
    layout = conventions.find_layout(model)
    del graph.output[1:], graph.value_info[:]
    _declare_input(model, layout.channels, layout.channels_last)
    graph.output[0].type.tensor_type.ClearField("shape")
    return model, layout


def _declare_input(model: ModelProto, channels: int, last: bool = False) -> None:
    shape = [1, "height", "width", channels] if last else [1, channels, "height", "width"]
    declare(model.graph.input[0], shape, model.graph.input[0].type.tensor_type.elem_type)


def _plain(original: ModelProto) -> tuple[ModelProto, list[str]]:
    """In FP32, and the precisions that it had."""
    graph, model = original.graph, widened(original)
    kinds = {graph.input[0].type.tensor_type.elem_type, *(t.data_type for t in graph.initializer)}
    had = ["FP16"] if kinds & {TensorProto.FLOAT16, TensorProto.BFLOAT16} else []
    return (dequantised(model), [*had, "INT8"]) if is_quantised(model) else (model, had)


def _fold_shapes(
    model: ModelProto, layout: Layout, result_last: bool, geometry: Geometry
) -> list[str]:
    changes = []
    if layout.channels_last or result_last:
        conventions.fold_layout(model, layout.channels_last, result_last)
        _declare_input(model, layout.channels)
        changes.append("is NHWC")
    if geometry.trim or geometry.multiple > 1:
        conventions.fold_geometry(model, geometry)
    if geometry.trim:
        changes.append(f"trims {geometry.trim} px from each edge of its output")
    return changes


def _ranges(
    model: ModelProto,
    layout: Layout,
    scale: int,
    size: Size | None,
    source: Range | None,
    result: Range | None,
) -> Ranges:
    if source and result:
        return source, result
    (width, height), runner = size or (64, 64), Runner(model)

    def run(picture: np.ndarray) -> np.ndarray:
        if (output := runner(picture)) is None:
            raise EdgesrError(f"it fails on a {width}x{height} picture: {runner.error}")
        return output

    target = probe_photo((width * scale, height * scale), layout.channels)
    choices = ([given] if given else USUAL_RANGES for given in (source, result))
    if found := find_ranges(run, target, scale, *choices):
        return found
    raise EdgesrError(
        "its range of values cannot be told: it gives nothing like a test photo back with "
        f"{', '.join(map(range_text, USUAL_RANGES))}. If it is trained, say what black and white "
        "are, as in `edgesr import MODEL --input-range 0..255 --output-range 0..1 --out NEW.onnx`."
    )


def _finished(model: ModelProto, scale: int, size: Size | None) -> ModelProto:
    """With the standard ports, and a name of its own for every node."""
    wrap(model, lambda add, picture, inner: add("Identity", inner(add("Identity", picture))))
    graph = model.graph
    graph.input[0].name = "picture"
    graph.output[0].name = "restored"
    for node in graph.node:  # these names may be in use inside
        for names in (node.input, node.output):
            names[:] = [f"{n}_inside" if n in ("picture", "restored") else n for n in names]
    graph.node[0].input[0], graph.node[-1].output[0] = "picture", "restored"
    for port, times in ((graph.input[0], 1), (graph.output[0], scale)):
        dynamic = f"{port.name}_height", f"{port.name}_width"
        declare(port, [1, 3, *((size[1] * times, size[0] * times) if size else dynamic)])
    model = folded(model)
    add, seen = Builder(model), {""}
    for node in model.graph.node:
        node.name = add.name(node.op_type) if node.name in seen else node.name
        seen.add(node.name)
    return model
