"""Tiny bundles with closed-form outputs. `size` is (width, height), or None for a dynamic shape."""

import hashlib
import json
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper, parser

from edgesr.runtime.bundle import RESTORATION, Bundle, Graph, Port, write_manifest
from edgesr.runtime.common.files import sha256_of
from edgesr.runtime.inference.foreign import read_bundle

CODEC_STRIDE = 2
CODEC_CHANNELS = 12
CODEC_GAIN = 2.5
"""symbols = (picture - 0.5) * gain, which gives uniform noise a symbol power near 1."""
SUM = """<ir_version: 7, opset_import: ["": 13]>
g (float[1,3,32,48] frame, float[1,3,32,48] offset, float[1,3,32,48] before)
    => (float[1,3,32,48] shown, float[1,3,32,48] after)
{ after = Add(frame, before) shown = Add(after, offset) }"""


def save_onnx(path, nodes, source, result, constants=None, dtype=TensorProto.FLOAT):
    """Write a graph at opset 13. `source` and `result` are (name, shape)."""
    graph = helper.make_graph(
        nodes,
        path.stem,
        [helper.make_tensor_value_info(source[0], dtype, source[1])],
        [helper.make_tensor_value_info(result[0], dtype, result[1])],
        [numpy_helper.from_array(np.asarray(v), name) for name, v in (constants or {}).items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=7)
    onnx.save(model, path)
    return path


def node(op, inputs, output, **attributes):
    return helper.make_node(op, inputs, [output], name=f"/{output}/{op}", **attributes)


def tiny_casr(folder, size=None, scale=2, gain=1.0):
    """Repeats each pixel `scale` times each way, times `gain`. Returns the Bundle."""
    weight = np.repeat(np.eye(3, dtype=np.float32), scale * scale, axis=0)[:, :, None, None]

    def nodes(source, result):
        return [
            node("Conv", [source, "weight"], "wide", kernel_shape=[1, 1]),
            node("Mul", ["wide", "gain"], "gained"),
            node("DepthToSpace", ["gained"], result, blocksize=scale, mode="CRD"),
        ]

    def closed_form(x):
        return x.repeat(scale, 2).repeat(scale, 3) * gain

    ends = ("picture", _picture(size)), ("restored", _picture(size, scale, "out_"))
    constants = {"weight": weight, "gain": np.float32(gain)}
    graph = _graph(folder, "model", nodes, *ends, constants, closed_form)
    return _bundle(folder, "casr", size, scale, 8, None, {"model": graph})


def tiny_codec(folder, size=None):
    """A lossless linear codec: 2x2 pixels become 6 complex symbols. Returns the Bundle.

    It does not normalise power; see CODEC_GAIN.
    """
    basis = np.eye(CODEC_CHANNELS, dtype=np.float32).reshape(CODEC_CHANNELS, 3, 2, 2)
    grid = [-(-size[1] // 2), -(-size[0] // 2)] if size else ["rows", "columns"]
    symbols = ("symbols", [1, CODEC_CHANNELS, *grid])
    odd = [size[1] % 2, size[0] % 2] if size else [0, 0]
    window = {"kernel_shape": [2, 2], "strides": [2, 2]}

    def encoder(source, result):
        return [
            node("Sub", [source, "half"], "centred"),
            node("Conv", ["centred", "weight"], result, pads=[0, 0, 1, 1], **window),
        ]

    def decoder(source, result):
        return [
            node("ConvTranspose", [source, "weight"], "centred", pads=[0, 0, *odd], **window),
            node("Add", ["centred", "half"], result),
        ]

    def encode(x):
        x = np.pad(x - 0.5, ((0, 0), (0, 0), (0, odd[0]), (0, odd[1]))) * CODEC_GAIN
        return x.reshape(3, grid[0], 2, grid[1], 2).transpose(0, 2, 4, 1, 3).reshape(symbols[1])

    def decode(z):
        x = z.reshape(3, 2, 2, *grid).transpose(0, 3, 1, 4, 2).reshape(1, 3, 2 * grid[0], -1)
        return x[:, :, : size[1], : size[0]] / CODEC_GAIN + 0.5

    half = np.float32(0.5)
    forward = {"weight": basis * CODEC_GAIN, "half": half}
    inverse = {"weight": basis / CODEC_GAIN, "half": half}
    picture, decoded = ("picture", _picture(size)), ("decoded", _picture(size))
    graphs = {
        "encoder": _graph(folder, "encoder", encoder, picture, symbols, forward, encode),
        "decoder": _graph(folder, "decoder", decoder, symbols, decoded, inverse, decode),
    }
    return _bundle(folder, "cbjscc", size, 1, CODEC_STRIDE, CODEC_CHANNELS, graphs)


def running_sum(folder, offset="offset"):
    """Shows the sum of all its 48x32 frames, plus an offset that is not remembered."""
    path, shape = folder / "model.onnx", (1, 3, 32, 48)
    onnx.save(parser.parse_model(SUM.replace("offset", offset)), path)
    inputs = Port("frame", shape, True), Port(offset, shape)
    inputs += (Port("before", shape, state_from="after"),)
    outputs = Port("shown", shape, True), Port("after", shape)
    graphs = {"model": Graph("model", {"FP32": path}, sha256_of(path), inputs, outputs)}
    bundle = Bundle(folder, RESTORATION, "sum", "sum", "0", 0, (48, 32), 1, 1, graphs)
    write_manifest(bundle)
    return bundle


def flat(level, size=(48, 32)):
    return np.full((size[1], size[0], 3), level, np.uint8)


def noise_picture(size):
    """A seeded uint8 picture of (width, height) whose colours all differ."""
    return np.random.default_rng(1).integers(0, 256, (size[1], size[0], 3), np.uint8)


def edit_manifest(folder, change):
    """Apply `change` to the manifest's dictionary in place, and save it."""
    path = Path(folder) / "manifest.json"
    manifest = json.loads(path.read_text())
    change(manifest)
    path.write_text(json.dumps(manifest))


def _picture(size, scale=1, prefix=""):
    if size is None:
        return [1, 3, f"{prefix}height", f"{prefix}width"]
    return [1, 3, size[1] * scale, size[0] * scale]


def _graph(folder, name, nodes, source, result, constants, closed_form):
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    plain = nodes(source[0], result[0])
    path = save_onnx(folder / f"{name}.onnx", plain, source, result, constants)
    entry = {
        "onnx": path.name,
        "sha256": hashlib.sha256(path.read_bytes()).hexdigest(),
        "input": {"name": source[0], "shape": source[1]},
        "output": {"name": result[0], "shape": result[1]},
        "fp32_nodes": [plain[1].name],
    }
    if isinstance(source[1][2], str):
        return entry
    mixed = [
        node("Cast", [source[0]], "half_in", to=TensorProto.FLOAT16),
        *nodes("half_in", "half_out"),
        node("Cast", ["half_out"], result[0], to=TensorProto.FLOAT),
    ]
    halves = {key: np.asarray(value, np.float16) for key, value in constants.items()}
    save_onnx(folder / f"{name}.fp16.onnx", mixed, source, result, halves)
    example = np.random.default_rng(0).random(source[1]).astype(np.float16)
    expected = closed_form(example.astype(np.float32)).astype(np.float16)
    np.savez(folder / f"{name}.reference.npz", input=example, output=expected)
    return {
        **entry,
        "fp16_onnx": f"{name}.fp16.onnx",
        "reference": f"{name}.reference.npz",
        "macs": 3 * int(np.prod(result[1])),
        "traffic_bytes": 2 * int(np.prod(source[1]) + np.prod(result[1])),
    }


def _bundle(folder, family, size, scale, stride, symbol_channels, graphs):
    manifest = {
        "format": "edgesr-bundle",
        "version": 1,
        "family": family,
        "name": f"tiny-{family}",
        "model_id": hashlib.sha256(f"{family}{scale}".encode()).hexdigest()[:16],
        "params": 288 if symbol_channels else 9 * scale * scale,
        "size": size and list(size),
        "scale": scale,
        "stride": stride,
        "symbol_channels": symbol_channels,
        "graphs": graphs,
    }
    (Path(folder) / "manifest.json").write_text(json.dumps(manifest, indent=2))
    return read_bundle(Path(folder))
