"""Checking a new engine against outputs that were computed elsewhere."""

import zipfile
import zlib
from typing import Tuple

import numpy as np

from ...bundle import COPY_AGAIN, Graph
from ...common.errors import EdgesrError
from ..base import Arrays, Backend
from ..ort import OrtBackend

MIN_PICTURE_DB = 40.0
"""PSNR against the reference. A wrong layer or an overflow gives far less than FP16 rounding."""
MIN_SYMBOL_DB = 30.0
"""Signal over error, for symbols of unit power: well above the best link that a codec meets."""
INT8_ALLOWANCE_DB = 6.0
"""INT8's own rounding, which export has checked, comes close to those limits."""


def reference_pair(graph: Graph) -> Tuple[Arrays, np.ndarray]:
    """Float32 inputs and their right output: the bundle's, or else ONNX Runtime's on the CPU."""
    if graph.reference is None:
        example = np.random.RandomState(0).random_sample(np.array(graph.input.shape).tolist())
        with OrtBackend(graph, "cpu", None) as cpu:
            return {graph.input.name: example}, cpu.infer_tensor(example)
    try:
        with zipfile.ZipFile(graph.reference) as archive:
            inputs = {graph.input.name: _read_array(archive, "input", graph.input.shape)}
            for port in graph.inputs[1:]:
                if f"{port.name}.npy" in archive.namelist():
                    inputs[port.name] = _read_array(archive, port.name, port.shape)
            return inputs, _read_array(archive, "output", graph.output.shape)
    except (ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise EdgesrError(f"{graph.reference} is damaged: {error}. {COPY_AGAIN}") from error


def _read_array(archive: zipfile.ZipFile, name: str, shape: tuple) -> np.ndarray:
    with archive.open(f"{name}.npy") as stream:
        np.lib.format.read_magic(stream)
        stored_shape, _, dtype = np.lib.format.read_array_header_1_0(stream)
    if stored_shape != shape or dtype.kind != "f":  # Before anything that large is allocated.
        raise ValueError(f"its {name} is {dtype} {list(stored_shape)}, not float {list(shape)}")
    with archive.open(f"{name}.npy") as stream:
        return np.lib.format.read_array(stream).astype(np.float32)


def agreement_db(actual: np.ndarray, expected: np.ndarray) -> float:
    """Unit power over the mean squared difference; for pictures in 0..1 that is PSNR."""
    error = np.mean(np.square(actual - expected), dtype=np.float64)
    return float(-10 * np.log10(max(error, 1e-12)))


def check_backend(backend: Backend, inputs: Arrays, expected: np.ndarray) -> float:
    """Return the agreement in dB. Raises if that is too low, or if a hard frame overflows."""
    graph, example = backend.graph, inputs[backend.graph.input.name]
    agreement = agreement_db(backend.run(inputs, raw=True)[graph.output.name], expected)
    needed = MIN_PICTURE_DB if graph.output.is_picture else MIN_SYMBOL_DB
    is_int8 = backend.precision == "INT8"
    needed -= INT8_ALLOWANCE_DB * is_int8
    if not agreement >= needed:
        raise EdgesrError(
            f"The engine for {graph.onnx} is wrong: it matches its reference to "
            f"{agreement:.1f} dB, not {needed:.0f}. It was not kept. "
            f"Try `build {'--fp16' if is_int8 else '--fp32'}`."
        )
    # FP16 overflow depends on the content, and flat frames provoke it most.
    for level in (0, 1):
        backend.infer_tensor(np.full_like(example, level))
    backend.infer_tensor(np.random.RandomState(0).randint(0, 2, example.shape))
    return agreement
