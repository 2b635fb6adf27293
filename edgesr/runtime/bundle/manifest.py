"""Writing, reading and checking manifest.json, in every version so far."""

import json
import re
from pathlib import Path
from typing import Any, Dict, Optional

from ..common.errors import EdgesrError
from ..common.limits import MAX_MANIFEST_BYTES, MAX_SCALE, check_size, check_tensor
from .schema import (
    CODEC,
    COPY_AGAIN,
    GRAPHS_OF_TASK,
    MOST_HALVINGS,
    OLDEST_TENSORRT,
    PRECISIONS,
    RESTORATION,
    Bundle,
    Graph,
    Port,
)

FORMAT = "edgesr-bundle"
VERSION = 3
MANIFEST = "manifest.json"
Fields = Dict[str, Any]


def write_manifest(bundle: Bundle) -> None:
    """Describe `bundle` in its folder, which must hold all of its files."""
    fields = {"format": FORMAT, "version": VERSION, **bundle._asdict()}
    del fields["folder"]
    fields["pictures"] = "float32 NCHW RGB in 0..1"
    fields["graphs"] = {name: _graph_fields(graph) for name, graph in bundle.graphs.items()}
    text = json.dumps(fields, indent=1, default=lambda path: path.name)
    (bundle.folder / MANIFEST).write_text(f"{text}\n")


def _graph_fields(graph: Graph) -> Fields:
    fields = {PRECISIONS[precision]: path for precision, path in graph.files.items()}
    ports = {key: [port._asdict() for port in getattr(graph, key)] for key in ("inputs", "outputs")}
    rest = {key: value for key, value in graph._asdict().items() if key not in ("name", "files")}
    return {**fields, **rest, **ports}


def read_manifest(folder: Path) -> Bundle:
    manifest = folder / MANIFEST
    if not manifest.is_file():
        problem = f"is not a bundle: it has no {MANIFEST}" if folder.exists() else "does not exist"
        raise EdgesrError(
            f"{folder} {problem}. Give a folder written by `edgesr export`, or an .onnx file."
        )
    try:
        _require(manifest.stat().st_size <= MAX_MANIFEST_BYTES, "it is too large")
        return _parse(json.loads(manifest.read_bytes()), manifest)
    except KeyError as error:
        raise EdgesrError(f"{manifest} is damaged: it lacks {error}. {COPY_AGAIN}") from error
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise EdgesrError(f"{manifest} is damaged: {error}. {COPY_AGAIN}") from error


def _require(condition: bool, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


def _whole(value: Any, key: str, low: int = 1, high: int = 2**62) -> int:
    _require(type(value) is int and low <= value <= high, f"{key} cannot be {value!r}")
    return int(value)


def _count(fields: Fields, key: str) -> Optional[int]:
    return None if fields.get(key) is None else _whole(fields[key], key, low=0)


def _from_version_1(fields: Fields) -> None:
    """There the family stood for the task, and each graph had one input and one output."""
    _require(fields["family"] in ("casr", "onnx", "cbjscc"), "its family is unknown")
    fields["task"] = CODEC if fields["family"] == "cbjscc" else RESTORATION
    picture: Fields = {"is_picture": True, "scale": 1}
    symbols: Fields = {"is_picture": False, "scale": 1 / _whole(fields["stride"], "stride")}
    ends = {
        "model": (picture, {**picture, "scale": fields["scale"]}),
        "encoder": (picture, symbols),
        "decoder": (symbols, picture),
    }
    for name in GRAPHS_OF_TASK[fields["task"]]:
        graph, (source, result) = fields["graphs"][name], ends[name]
        graph["inputs"] = [{**graph["input"], **source}]
        graph["outputs"] = [{**graph["output"], **result}]


def _parse(fields: Fields, manifest: Path) -> Bundle:
    _require(fields["format"] == FORMAT, f"its format is not {FORMAT}")
    if _whole(fields["version"], "version") > VERSION:
        raise EdgesrError(
            f"{manifest} is version {fields['version']}, and this edgesr reads version {VERSION}. "
            "Upgrade edgesr, or run the bundle's own edgesr.pyz."
        )
    if fields["version"] == 1:
        _from_version_1(fields)
    task, size, channels = fields["task"], None, None
    _require(task in GRAPHS_OF_TASK, f"task cannot be {task!r}")
    if fields["size"] is not None:
        width, height = (_whole(side, "size") for side in fields["size"])
        check_size(width, height, str(manifest))
        size = width, height
    if task == CODEC:
        channels = _whole(fields["symbol_channels"], "symbol_channels", 2, 4096)
        unit = 2 << MOST_HALVINGS if fields.get("ordered") is True else 2  # I and Q stay together
        _require(channels % unit == 0, f"symbol_channels is no multiple of {unit}")
    bundle = Bundle(
        folder=manifest.parent,
        task=task,
        family=str(fields["family"]),
        name=str(fields["name"]),
        model_id=str(fields["model_id"]),
        params=_count(fields, "params"),
        size=size,
        scale=_whole(fields["scale"], "scale", high=MAX_SCALE),
        stride=_whole(fields["stride"], "stride", high=256),
        symbol_channels=channels,
        pilot=fields.get("pilot") is True,
        ordered=fields.get("ordered") is True,
        adaptive=fields.get("ordered") is True and fields.get("adaptive") is True,
        tensorrt=str(fields.get("tensorrt", OLDEST_TENSORRT)),
        graphs={
            name: _parse_graph(name, fields["graphs"][name], manifest.parent)
            for name in GRAPHS_OF_TASK[task]
        },
    )
    _require(bool(re.fullmatch(r"[0-9]+\.[0-9]+", bundle.tensorrt)), "tensorrt is no version")
    _check_shapes(bundle)
    return bundle


def _parse_graph(name: str, fields: Fields, folder: Path) -> Graph:
    def file(key: str) -> Path:
        _require(Path(fields[key]).name == fields[key], f"{key} must name a file in the bundle")
        path = folder / str(fields[key])
        if not path.is_file():
            raise EdgesrError(f"{path} is missing. {COPY_AGAIN}")
        return path

    def port(entry: Fields) -> Port:
        shape, scale = tuple(entry["shape"]), entry["scale"]
        check_tensor(shape, str(folder / MANIFEST))
        _require(len(shape) == 4 and type(shape[1]) is int, f"a shape cannot be {list(shape)}")
        _require(0 < scale <= MAX_SCALE, f"a scale cannot be {scale!r}")
        is_picture = entry["is_picture"] is True
        return Port(str(entry["name"]), shape, is_picture, scale, entry.get("state_from"))

    graph = Graph(
        name=name,
        files={
            precision: file(key)
            for precision, key in PRECISIONS.items()
            if precision == "FP32" or fields.get(key)
        },
        sha256=str(fields["sha256"]),
        inputs=tuple(map(port, fields["inputs"])),
        outputs=tuple(map(port, fields["outputs"])),
        fp32_nodes=tuple(str(node) for node in fields.get("fp32_nodes") or ()),
        reference=file("reference") if fields.get("reference") else None,
        macs=_count(fields, "macs"),
        traffic_bytes=_count(fields, "traffic_bytes"),
        layers=_count(fields, "layers"),
        other_sha256=dict(fields.get("other_sha256") or {}) or None,
        multiple=_whole(fields.get("multiple", 1), "multiple", high=256),
    )
    _require(bool(graph.inputs and graph.outputs), f"{name} lacks an input or an output")
    outputs = {each.name for each in graph.outputs}
    _require(outputs.issuperset(graph.state.values()), f"the state of {name} has no source")
    return graph


def _check_shapes(bundle: Bundle) -> None:
    for graph in bundle.graphs.values():
        for port in graph.inputs + graph.outputs:
            fits = bundle.size is None or port.shape == port.shape_at(bundle.size)
            _require(fits, f"the shape of {port.name} does not fit its size")
            _require(port.shape[1] == 3 or not port.is_picture, f"{port.name} is not RGB")
        _require(graph.output.scale == bundle.scale or not graph.output.is_picture, "wrong scale")
