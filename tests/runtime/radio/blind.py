"""A lossless codec that, like the real one, normalises power and carries its own scale."""

import hashlib

import numpy as np

from edgesr.runtime.inference.foreign import read_bundle
from tests.runtime.bundles import edit_manifest, node, save_onnx, tiny_codec

CHANNELS = 16  # 2x2 pixels in three colours, and four constants
LEVEL = 0.25


def blind_codec(folder, size=None, **manifest):
    """`manifest` overrides fields such as name and model_id."""
    graphs = tiny_codec(folder, size).graphs
    basis = np.eye(CHANNELS, 12, dtype=np.float32).reshape(CHANNELS, 3, 2, 2)
    is_level = np.arange(CHANNELS) >= 12
    window = {"kernel_shape": [2, 2], "strides": [2, 2]}
    odd = [size[1] % 2, size[0] % 2] if size else [0, 0]
    encoder = [
        node("Conv", ["picture", "basis", "bias"], "raw", pads=[0, 0, 1, 1], **window),
        node("Mul", ["raw", "raw"], "squares"),
        node("ReduceMean", ["squares"], "mean"),
        node("Add", ["mean", "mean"], "power"),
        node("Sqrt", ["power"], "rms"),
        node("Div", ["raw", "rms"], "symbols"),
    ]
    decoder = [
        node("Mul", ["symbols", "pick"], "levels"),
        node("ReduceMean", ["levels"], "scale"),
        node("Div", ["symbols", "scale"], "raw"),
        node("ConvTranspose", ["raw", "basis", "grey"], "decoded", pads=[0, 0, *odd], **window),
    ]
    constants = {
        "basis": basis,
        "bias": np.where(is_level, LEVEL, -0.5).astype(np.float32),
        "pick": (is_level * CHANNELS / 4 / LEVEL).astype(np.float32)[:, None, None],
        "grey": np.full(3, 0.5, np.float32),
    }

    def change(fields):
        fields.update(symbol_channels=CHANNELS, **manifest)
        for name, nodes in ("encoder", encoder), ("decoder", decoder):
            entry = fields["graphs"][name]
            entry["output" if name == "encoder" else "input"]["shape"][1] = CHANNELS
            ends = ((entry[end]["name"], entry[end]["shape"]) for end in ("input", "output"))
            path = save_onnx(graphs[name].onnx, nodes, *ends, constants)
            entry["sha256"] = hashlib.sha256(path.read_bytes()).hexdigest()

    edit_manifest(folder, change)
    return read_bundle(folder)


def psnr(first, second):
    assert first.shape == second.shape
    return 10 * np.log10(255**2 / (np.mean((first.astype(float) - second) ** 2) + 1e-9))
