"""The INT8 form of a graph for ONNX Runtime on a CPU. It uses only what the Nano's release has."""

from collections.abc import Collection, Sequence

import numpy as np
import onnx
from onnx import helper

from edgesr.export.int8.patterns import Shuffle, enlargement, shuffle_after
from edgesr.export.int8.writer import LEAST_SCALE, Writer, channel_scales, fields_of
from edgesr.export.ranges import Range

WEIGHT_PEAK = 64
"""Without VNNI, x86 adds two products in 16 bits and saturates. 2 x 255 x 64 still fits."""
MICROSOFT = "com.microsoft"


def for_cpus(
    model: onnx.ModelProto, layers: Collection[str], ranges: dict[str, Range]
) -> onnx.ModelProto:
    """The convolutions named in `layers` on unsigned bytes, with the channels last.

    Sums, enlargements and pixel shuffles that follow them stay in bytes. FusedConv would be
    quicker for a float sum, but the Nano's release computes that wrongly.
    """
    out = _ByteWriter(model, ranges)
    for node in model.graph.node:
        if node.output[0] in out.made:
            continue
        if node.name in layers:
            out.convolve(node)
        elif out.can_sum(node):
            out.sum(node)
        elif (scale := enlargement(out, node)) and node.input[0] in out.in_bytes:
            out.enlarge(node, scale)
        elif node.output[0] in out.shuffles:
            out.shuffle(out.shuffles[node.output[0]])
        else:
            out.nodes.append(node)
    quantised = out.finish()
    quantised.opset_import.append(helper.make_opsetid(MICROSOFT, 1))
    return quantised


class _ByteWriter(Writer):
    """Each result in bytes also gets a float form, which `finish` drops if nothing reads it."""

    def __init__(self, model: onnx.ModelProto, ranges: dict[str, Range]) -> None:
        super().__init__(model)
        self.ranges = dict(ranges)
        self.in_bytes: set[str] = set()
        self.made: set[str] = set()
        self.shuffles: dict[str, Shuffle] = {}

    def convolve(self, node: onnx.NodeProto) -> None:
        weights, biases = self.values(node.input[1]), [self.values(n) for n in node.input[2:]]
        step, scales = self._step(node.input[0]), channel_scales(weights, WEIGHT_PEAK)
        for bias in biases:  # It is added in 32 bits, even to a channel with no weights.
            scales = np.maximum(scales, np.abs(bias) / step / 2**30)
        name = self._result_of(node)
        inputs = [
            *self._operand(node.input[0]),
            self.constant(f"{node.name}/weights", np.rint(weights.T / scales).T.astype(np.int8)),
            *self.grid(f"{node.name}/weights", scales, np.zeros(len(scales), np.int8)),
            *self._grid(name),
            *(
                self.constant(f"{node.name}/bias", np.rint(b / step / scales).astype(np.int32))
                for b in biases
            ),
        ]
        fields = {"domain": MICROSOFT, "channels_last": 1, **fields_of(node)}
        self.add("QLinearConv", inputs, f"{name}/int8", node.name, **fields)
        self._offer(name)

    def can_sum(self, node: onnx.NodeProto) -> bool:
        """A float term is rounded only in the last sum, whose result will be 8 bits anyway."""
        if not self.is_skip_sum(node):
            return False
        shuffle = shuffle_after(self, self._result_of(node))
        is_last = shuffle is not None and all(
            reader.op_type == "Slice" for reader in self.readers[shuffle.output]
        )
        return len(self.in_bytes.intersection(node.input)) >= (1 if is_last else 2)

    def sum(self, node: onnx.NodeProto) -> None:
        name = self._result_of(node)
        if shuffle := shuffle_after(self, name):  # Under a ceiling of 1, it is rounded only once.
            self.ranges[name] = self.ranges[shuffle.output]
        inputs = [*self._operand(node.input[0]), *self._operand(node.input[1]), *self._grid(name)]
        self.add("QLinearAdd", inputs, f"{name}/int8", node.name, domain=MICROSOFT)
        self._offer(name)

    def enlarge(self, node: onnx.NodeProto, scale: int) -> None:
        source, name = node.input[0], node.output[0]
        self.ranges[name] = self.ranges[source]
        # Gather copies whole pixels, and then whole rows, where Resize would take each value.
        wide = self._repeat(f"{source}/int8", 2, self.shapes[source][3], scale, f"{name}/wide")
        self._repeat(wide, 1, self.shapes[source][2], scale, f"{name}/int8")
        self._offer(name)

    def shuffle(self, shuffle: Shuffle) -> None:
        """Moves bytes and not floats, and each row of subpixels as one word."""
        source, output, scale, ceiling = shuffle
        _, colours, rows, columns = shape = self.shapes[output]
        moved = f"{source}/int8"
        for layout, order in (
            ([-1, colours * scale, scale], [1, 0, 2]),
            ([colours, scale, rows // scale, columns], [0, 2, 1, 3]),
        ):
            moved = self.add("Transpose", [self._reshape(moved, layout)], f"{moved}/T", perm=order)
        inputs = [self._reshape(moved, shape), *self._grid(source)]
        floats = self.add("DequantizeLinear", inputs, f"{output}/free" if ceiling else output)
        if ceiling:
            factors = self.constant(f"{output}/factors", np.float32([1, 1, 1, scale]))
            wide = self.add("Resize", [ceiling, "", factors], f"{output}/wide")
            limit = self._repeat(wide, 2, rows // scale, scale, f"{output}/ceiling")
            self.add("Min", [floats, limit], output)

    def _repeat(self, source: str, axis: int, length: int, scale: int, name: str) -> str:
        places = self.constant(f"{name}/places", np.arange(length).repeat(scale))
        return self.add("Gather", [source, places], name, axis=axis)

    def _reshape(self, name: str, shape: Sequence[int]) -> str:
        return self.add("Reshape", [name, self.constant(f"{name}/shape", shape)], f"{name}/view")

    def _step(self, name: str) -> float:
        low, high = self.ranges[name]
        return max((max(high, 0) - min(low, 0)) / 255, LEAST_SCALE)

    def _grid(self, name: str) -> list[str]:
        zero = round(-min(self.ranges[name].low, 0) / self._step(name))
        return self.grid(name, self._step(name), np.uint8(zero))

    def _operand(self, name: str) -> list[str]:
        if name not in self.in_bytes:
            self.in_bytes.add(name)
            pixels = self.add("Transpose", [name], f"{name}/pixels", perm=[0, 2, 3, 1])
            self.add("QuantizeLinear", [pixels, *self._grid(name)], f"{name}/int8")
        return [f"{name}/int8", *self._grid(name)]

    def _result_of(self, node: onnx.NodeProto) -> str:
        """A ReLU that follows is free: rounding to its range clips at zero."""
        return (self.only_reader(node.output[0], "Relu") or node).output[0]

    def _offer(self, name: str) -> None:
        self.in_bytes.add(name)
        self.made.add(name)
        planes = self.add("Transpose", [f"{name}/int8"], f"{name}/planes", perm=[0, 3, 1, 2])
        self.add("DequantizeLinear", [planes, *self._grid(name)], name)
        if shuffle := shuffle_after(self, name):
            self.shuffles[shuffle.output] = shuffle
