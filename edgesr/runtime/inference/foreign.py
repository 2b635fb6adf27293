"""Opening a bundle folder, or anyone's ONNX file, whose size and scale are found by trying it."""

from pathlib import Path
from typing import Any, Optional, Tuple

import cv2
import numpy as np

from ..backends.ort import DTYPES, import_onnxruntime, open_session
from ..bundle import RESTORATION, Bundle, Graph, Port, read_manifest
from ..common.errors import EdgesrError
from ..common.files import sha256_of
from ..common.limits import MAX_SCALE, check_size, check_tensor
from ..common.probing import (
    MEMORY_BYTES,
    UNIT,
    find_ranges,
    is_out_of_memory,
    probe_options,
    range_text,
)

PROBE_SIDE = 64


def read_bundle(path: Path) -> Bundle:
    """Read a bundle folder, or anyone's picture-to-picture `.onnx` file."""
    path = Path(path)
    if path.is_file() and path.suffix.lower() == ".onnx":
        return describe_onnx(path)
    return read_manifest(path)


def describe_onnx(path: Path) -> Bundle:
    session = _open(path)
    inputs, outputs = session.get_inputs(), session.get_outputs()
    if [each.name for each in inputs[1:]] not in ([], ["lost"]):
        raise _not_a_picture_model(path, f"it has {len(inputs)} inputs")
    source, result = inputs[0], outputs[0]
    axes = [axis if isinstance(axis, int) and axis > 0 else None for axis in source.shape]
    if source.type not in DTYPES or len(axes) != 4 or (axes[0] or 1, axes[1] or 3) != (1, 3):
        raise _not_a_picture_model(path, f"its input is {source.type} of shape {source.shape}")
    if (axes[2] is None) != (axes[3] is None):
        raise _not_a_picture_model(path, "only one side of its input is dynamic")

    height, width = axes[2] or PROBE_SIDE, axes[3] or PROBE_SIDE
    size = (width, height) if axes[2] else None
    check_size(width, height, str(path))
    check_tensor(tuple(result.shape), str(path))
    scale = _scale_at(path, session, width, height)
    if scale is None:
        raise _not_a_picture_model(
            path, f"a {width}x{height} picture does not give one of 1 to {MAX_SCALE} times the size"
        )

    if len(inputs) == 1:
        _check_ranges(path, session, width, height, scale)

    def shape(times: int) -> Tuple[Any, ...]:
        return (1, 3, height * times, width * times) if size else (1, 3, None, None)

    digest, stride = sha256_of(path), 1 if size else _stride(path, session, scale)
    graph = Graph(
        "model",
        {"FP32": path},
        digest,
        (Port(source.name, shape(1), True), Port("lost", (1, 1, *shape(1)[2:])))[: len(inputs)],
        (Port(result.name, shape(scale), True, scale),),
        multiple=stride,
    )
    return Bundle(
        folder=path.parent,
        task=RESTORATION,
        family="onnx",
        name=path.stem,
        model_id=digest[:16],
        params=None,
        size=size,
        scale=scale,
        stride=stride,
        graphs={"model": graph},
    )


def _open(path: Path) -> Any:
    ort, providers = import_onnxruntime(), ["CPUExecutionProvider"]
    try:
        return ort.InferenceSession(str(path), probe_options(ort), providers=providers)
    except Exception:  # ONNX Runtime's errors share no narrower base class.
        open_session(path, providers, threads=1)  # which fails too, and explains
        raise


def _not_a_picture_model(path: Path, reason: str) -> EdgesrError:
    return EdgesrError(
        f"{path} is not a picture model of the standard form, 1x3xHxW RGB in 0..1: {reason}. "
        "On a workstation, `edgesr export` makes a bundle of luma, NHWC and other models."
    )


def _infer(session: Any, picture: np.ndarray) -> np.ndarray:
    source, *masks = session.get_inputs()
    picture = picture.astype(DTYPES[source.type])
    feed = {source.name: picture, **{each.name: 0 * picture[:, :1] for each in masks}}
    return session.run(None, feed)[0]


def _scale_at(path: Path, session: Any, width: int, height: int) -> Optional[int]:
    """How much larger the output is, or None if the model fails or gives no picture."""
    try:
        output = _infer(session, np.full((1, 3, height, width), 0.5, np.float32))
        scale = int(output.shape[3]) // width
    except Exception as error:
        if is_out_of_memory(error):
            raise EdgesrError(
                f"{path} is past the limit of {MEMORY_BYTES / 1e9:g} GB of inner tensors on a "
                f"{width}x{height} picture. Use a smaller model."
            ) from error
        return None
    fits = output.dtype.kind == "f" and output.shape == (1, 3, height * scale, width * scale)
    return scale if fits and 1 <= scale <= MAX_SCALE else None


def _check_ranges(path: Path, session: Any, width: int, height: int, scale: int) -> None:
    """Refuse a model that plainly works in another range. An untrained one may still be timed."""
    patches = np.random.RandomState(0).uniform(0.1, 0.9, (3, height // 8 + 1, width // 8 + 1))
    size = width * scale, height * scale
    target = np.stack([cv2.resize(plane.astype(np.float32), size) for plane in patches])[None]

    def found(*choices: Any) -> Any:
        return find_ranges(lambda picture: _infer(session, picture), target, scale, *choices)

    ranges = None if found([UNIT], [UNIT]) else found()
    if ranges:
        raise _not_a_picture_model(
            path, "it takes {} and gives {}".format(*map(range_text, ranges))
        )


def _stride(path: Path, session: Any, scale: int) -> int:
    """U-shaped and windowed networks only take sides that are a multiple of a power of two."""
    for stride in (1, 2, 4, 8, 16, 32):
        if _scale_at(path, session, PROBE_SIDE + stride, PROBE_SIDE + stride) == scale:
            return stride
    return PROBE_SIDE
