"""Reading a bundle: the folder that `edgesr export` writes and the device runs."""

import hashlib
import json
from pathlib import Path
from typing import Any, Dict, NamedTuple, Optional, Tuple, Union

from .errors import EdgesrError
from .limits import MAX_MANIFEST_BYTES, MAX_SCALE, MAX_TENSOR_VALUES, check_size

FORMAT = "edgesr-bundle"
VERSION = 1
MANIFEST = "manifest.json"
GRAPHS_OF_FAMILY = {"casr": ("model",), "onnx": ("model",), "cbjscc": ("encoder", "decoder")}
COPY_AGAIN = "Copy the whole bundle again, or export it again."


class Port(NamedTuple):
    """One end of a graph: an NCHW tensor. A free axis is a name or None."""

    name: str
    shape: Tuple[Union[int, str, None], ...]
    is_picture: bool
    """RGB in 0..1 if true; otherwise a codec's symbols."""


class Graph(NamedTuple):
    """One ONNX file, and what is known about it."""

    name: str
    onnx: Path
    sha256: str
    input: Port
    output: Port
    fp16_onnx: Optional[Path] = None
    fp32_nodes: Tuple[str, ...] = ()
    reference: Optional[Path] = None
    macs: Optional[int] = None
    traffic_bytes: Optional[int] = None

    def verify(self) -> None:
        """Refuse an ONNX file that is not the one that was exported."""
        if sha256_of(self.onnx) != self.sha256:
            raise EdgesrError(f"{self.onnx} is truncated or was changed. {COPY_AGAIN}")


class Bundle(NamedTuple):
    folder: Path
    family: str
    """One of "casr", "cbjscc", or "onnx" for anyone's picture-to-picture model."""
    name: str
    model_id: str
    params: Optional[int]
    size: Optional[Tuple[int, int]]
    """Width and height of the input picture. None if the graphs take any size."""
    scale: int
    stride: int
    """CASR-Net: the coarsest stride. Codec: pixels per symbol position. Anyone's model: what its
    sides must be a multiple of; the backend pads to that."""
    symbol_channels: Optional[int]
    graphs: Dict[str, Graph]
    pilot: bool = False
    """Whether a codec's last channel has a fixed mean until its power is normalised."""

    def graph(self, name: str) -> Graph:
        """The graph of that name, or an error that says what this kind of model is for."""
        if name in self.graphs:
            return self.graphs[name]
        if self.family == "cbjscc":
            raise EdgesrError(
                f"{self.name} is a radio codec. Use it with `send` and `receive`, "
                "or give a picture model such as casr-nano."
            )
        raise EdgesrError(f"{self.name} is a picture model. Give a codec such as cbjscc-nano.")


def sha256_of(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as stream:
        for chunk in iter(lambda: stream.read(2**20), b""):
            digest.update(chunk)
    return digest.hexdigest()


def read_bundle(path: Path) -> Bundle:
    """Read a bundle folder, or anyone's picture-to-picture `.onnx` file."""
    path = Path(path)
    if path.is_file() and path.suffix.lower() == ".onnx":
        from .foreign import describe_onnx

        return describe_onnx(path)
    manifest = path / MANIFEST
    if not manifest.is_file():
        problem = f"is not a bundle: it has no {MANIFEST}" if path.exists() else "does not exist"
        raise EdgesrError(
            f"{path} {problem}. Give a folder written by `edgesr export`, or an .onnx file."
        )
    try:
        _require(manifest.stat().st_size <= MAX_MANIFEST_BYTES, "it is too large")
        return _parse(json.loads(manifest.read_bytes()), manifest)
    except KeyError as error:
        raise EdgesrError(f"{manifest} is damaged: it lacks {error}. {COPY_AGAIN}") from error
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise EdgesrError(f"{manifest} is damaged: {error}. {COPY_AGAIN}") from error


def check_tensor(shape: Tuple[Any, ...], what: str) -> None:
    """Refuse a graph's input or output that is past the limit."""
    values = 1
    for axis in shape:
        values *= axis if isinstance(axis, int) else 1
    if values > MAX_TENSOR_VALUES:
        raise EdgesrError(
            f"{what}: a tensor of shape {list(shape)} is past the limit of "
            f"{MAX_TENSOR_VALUES:,} values. Use a smaller size."
        )


def _require(condition: bool, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


def _whole(value: Any, key: str, low: int = 1, high: int = 2**62) -> int:
    _require(type(value) is int and low <= value <= high, f"{key} cannot be {value!r}")
    return int(value)


def _count(fields: Dict[str, Any], key: str) -> Optional[int]:
    return None if fields.get(key) is None else _whole(fields[key], key, low=0)


def _parse(fields: Dict[str, Any], manifest: Path) -> Bundle:
    _require(fields["format"] == FORMAT, f"its format is not {FORMAT}")
    if _whole(fields["version"], "version") > VERSION:
        raise EdgesrError(
            f"{manifest} is version {fields['version']}, and this edgesr reads version {VERSION}. "
            "Upgrade edgesr, or run the bundle's own edgesr.pyz."
        )
    family = fields["family"]
    _require(family in GRAPHS_OF_FAMILY, f"family cannot be {family!r}")
    size = None
    if fields["size"] is not None:
        width, height = (_whole(side, "size") for side in fields["size"])
        check_size(width, height, str(manifest))
        size = width, height
    channels = None
    if family == "cbjscc":
        channels = _whole(fields["symbol_channels"], "symbol_channels", 2, 4096)
        _require(channels % 2 == 0, "symbol_channels is odd")
    bundle = Bundle(
        folder=manifest.parent,
        family=family,
        name=str(fields["name"]),
        model_id=str(fields["model_id"]),
        params=_count(fields, "params"),
        size=size,
        scale=_whole(fields["scale"], "scale", high=MAX_SCALE),
        stride=_whole(fields["stride"], "stride", high=256),
        symbol_channels=channels,
        pilot=fields.get("pilot") is True,
        graphs={
            name: _parse_graph(name, fields["graphs"][name], manifest.parent)
            for name in GRAPHS_OF_FAMILY[family]
        },
    )
    if size:
        _check_shapes(bundle, *size)
    return bundle


def _parse_graph(name: str, fields: Dict[str, Any], folder: Path) -> Graph:
    def file(key: str) -> Path:
        _require(Path(fields[key]).name == fields[key], f"{key} must name a file in the bundle")
        path = folder / str(fields[key])
        if not path.is_file():
            raise EdgesrError(f"{path} is missing. {COPY_AGAIN}")
        return path

    def port(key: str, is_picture: bool) -> Port:
        shape = tuple(fields[key]["shape"])
        check_tensor(shape, str(folder / MANIFEST))
        return Port(str(fields[key]["name"]), shape, is_picture)

    return Graph(
        name=name,
        onnx=file("onnx"),
        sha256=str(fields["sha256"]),
        input=port("input", is_picture=name != "decoder"),
        output=port("output", is_picture=name != "encoder"),
        fp16_onnx=file("fp16_onnx") if fields.get("fp16_onnx") else None,
        fp32_nodes=tuple(str(node) for node in fields.get("fp32_nodes") or ()),
        reference=file("reference") if fields.get("reference") else None,
        macs=_count(fields, "macs"),
        traffic_bytes=_count(fields, "traffic_bytes"),
    )


def _check_shapes(bundle: Bundle, width: int, height: int) -> None:
    symbols = (1, bundle.symbol_channels, -(-height // bundle.stride), -(-width // bundle.stride))
    for graph in bundle.graphs.values():
        for port, scale in ((graph.input, 1), (graph.output, bundle.scale)):
            expected = (1, 3, height * scale, width * scale) if port.is_picture else symbols
            _require(port.shape == expected, f"the shape of {port.name} does not fit its size")
