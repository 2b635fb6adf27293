"""Trying anyone's ONNX model to learn what values it expects. Pictures are float NCHW in 0..1."""

from typing import Any, Callable, Dict, Optional, Sequence, Tuple

import cv2
import numpy as np

from .limits import MAX_TENSOR_VALUES

Range = Tuple[float, float]
Ranges = Tuple[Range, Range]
"""The values of black and white in a model's input, and in its output."""

UNIT: Range = (0, 1)
USUAL_RANGES: Sequence[Range] = (UNIT, (0, 255), (-1, 1))
MEMORY_BYTES = 6 * MAX_TENSOR_VALUES
NOISE = 15 / 255
"""Gives a denoiser something to do."""
PLAUSIBLE_DB = 6
"""Models that invent texture stay within this of bicubic, and a wrong range falls far outside."""


def probe_options(ort: Any) -> Any:
    """Options for a session that fails before it allocates more than MEMORY_BYTES."""
    memory = ort.OrtMemoryInfo(
        "Cpu", ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, ort.OrtMemType.DEFAULT
    )
    options = ort.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.add_session_config_entry("session.use_env_allocators", "1")
    if not hasattr(ort, "_edgesr_arena"):  # a process can register only one
        ort._edgesr_arena = ort.OrtArenaCfg(MEMORY_BYTES, 1, -1, -1)
        ort.create_and_register_allocator(memory, ort._edgesr_arena)
    return options


def is_out_of_memory(error: Exception) -> bool:
    return "Available memory" in str(error)


def range_text(bounds: Range) -> str:
    return "{:g}..{:g}".format(*bounds)


def find_ranges(
    run: Callable[[np.ndarray], np.ndarray],
    target: np.ndarray,
    scale: int,
    inputs: Sequence[Range] = USUAL_RANGES,
    outputs: Sequence[Range] = USUAL_RANGES,
) -> Optional[Ranges]:
    """The ranges with which `run` best restores `target`, or None if it does with none."""
    picture = _resized(target, 1 / scale, cv2.INTER_AREA)
    if scale == 1:
        noise = np.random.RandomState(0).normal(0, NOISE, target.shape)
        picture = (target + noise).clip(0, 1).astype(np.float32)

    def psnr_db(output: np.ndarray) -> float:
        error = np.square(np.nan_to_num(output).clip(0, 1) - target).mean()
        return float(-10 * np.log10(error + 1e-10))

    scores: Dict[Ranges, float] = {}
    for source in inputs:
        output = run(picture * (source[1] - source[0]) + source[0]).astype(np.float32)
        for low, high in outputs:
            scores[source, (low, high)] = psnr_db((output - low) / (high - low))
    bicubic_db = psnr_db(_resized(picture, scale, cv2.INTER_CUBIC))
    first, best = (inputs[0], outputs[0]), max(scores, key=scores.__getitem__)
    least_db = min(bicubic_db, 30) - PLAUSIBLE_DB
    # Many networks nearly work in any range, and a wrong one may silence all but their skip
    # connection. So a plausible first choice yields only to one that truly restores.
    is_beaten = scores[best] > max(scores[first] + 1, bicubic_db + 0.3)
    if scores[first] >= least_db and not is_beaten:
        return first
    return best if scores[best] >= least_db else None


def _resized(picture: np.ndarray, factor: float, how: int) -> np.ndarray:
    size = round(picture.shape[3] * factor), round(picture.shape[2] * factor)
    return np.stack([cv2.resize(plane, size, interpolation=how) for plane in picture[0]])[None]
