"""Finds the steps of a graph that only move values about, which bytes can take as they are."""

from typing import NamedTuple

import onnx

from edgesr.export.int8.writer import Writer, fields_of

SHUFFLE = ["Reshape", "Transpose", "Reshape", "Transpose", "Reshape"]
"""As `layers.pixel_shuffle` writes it."""
REPEATING = {(b"asymmetric", b"floor"), (b"half_pixel", b"round_prefer_floor")}
"""The rules of torch and of ONNX, under which a nearest Resize repeats each pixel equally."""


class Shuffle(NamedTuple):
    source: str
    output: str
    scale: int
    ceiling: str | None
    """A one-channel map that the subpixels are limited to first."""


def enlargement(graph: Writer, node: onnx.NodeProto) -> int | None:
    """The factor, if all that the node does is to repeat each pixel."""
    if node.op_type != "Resize" or len(graph.shapes[node.input[0]]) != 4:
        return None
    fields = fields_of(node)
    rule = (
        fields.get("coordinate_transformation_mode", b"half_pixel"),
        fields.get("nearest_mode", b"round_prefer_floor"),
    )
    if fields.get("mode", b"nearest") != b"nearest" or rule not in REPEATING:
        return None
    batch, channels, height, width = graph.shapes[node.input[0]]
    scale = graph.shapes[node.output[0]][3] // width
    factors = {*graph.values(node.input[2])[2:]} if node.input[2] in graph.constants else {scale}
    is_whole = graph.shapes[node.output[0]] == (batch, channels, height * scale, width * scale)
    # A factor of 2.1 can give the same size as 2, with other pixels.
    return scale if is_whole and factors <= {scale} else None


def shuffle_after(graph: Writer, source: str) -> Shuffle | None:
    """The pixel shuffle that is the only use of a tensor, if there is one."""
    batch, channels, height, width = graph.shapes[source]
    name, ceiling = source, None
    if (limit := graph.only_reader(name, "Min")) and limit.input[0] == name:
        if [graph.shapes[other] for other in limit.input[1:]] != [(1, 1, height, width)]:
            return None
        name, ceiling = limit.output[0], limit.input[1]
    if node := graph.only_reader(name, "DepthToSpace"):
        fields = fields_of(node)
        is_torchs = batch == 1 and fields.get("mode") == b"CRD"
        return Shuffle(source, node.output[0], fields["blocksize"], ceiling) if is_torchs else None
    steps = []
    for op in SHUFFLE:
        if not (node := graph.only_reader(name, op)):
            return None
        name = node.output[0]
        steps.append(graph.shapes[name] if op == "Reshape" else fields_of(node).get("perm"))
    scale = graph.shapes[name][-1] // width or 1
    colours = channels // scale**2
    expected = [
        (colours * scale, scale, height * width),
        [0, 2, 1],
        (colours, scale, height, width * scale),
        [0, 2, 1, 3],
        (1, colours, height * scale, width * scale),
    ]
    return Shuffle(source, name, scale, ceiling) if steps == expected else None
