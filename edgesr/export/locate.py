"""From whatever the user calls MODEL to a bundle, exporting at first use.

Later uses import neither torch nor onnx.
"""

import hashlib
import logging
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from edgesr.catalog import AnyModel, find_weights, is_imported, shipped
from edgesr.export.cache import cached
from edgesr.runtime.bundle import MANIFEST, Bundle, write_manifest
from edgesr.runtime.common.errors import EdgesrError
from edgesr.runtime.common.files import sha256_of
from edgesr.runtime.common.probing import UNIT
from edgesr.runtime.common.sizes import Size
from edgesr.runtime.inference.foreign import read_bundle

if TYPE_CHECKING:
    from edgesr.networks.model_file import Model

log = logging.getLogger(__name__)

AS_IT_IS = "as-it-is"
"""A file in the cache that says: the model's own ONNX file can run unchanged."""


def is_weights(model: str | Path) -> bool:
    """Whether MODEL stands for a model file, not for a bundle or an ONNX file."""
    path = Path(model)
    if str(model) in shipped(".toml"):
        return not (path / MANIFEST).is_file()
    return not (path.is_dir() or path.suffix.lower() == ".onnx")


def locate(model: AnyModel, size: Size | None = None, for_timing: bool = False) -> Bundle:
    """A bundle that runs `model`; given a (width, height), one that knows its costs there.

    `for_timing` lets an untrained network pass, whose pictures would be garbage.
    """
    if not isinstance(model, str | Path):
        bundle = _of_module(model, size, for_timing)
    elif is_weights(model):
        bundle = _of_file(find_weights(model), for_timing)
    elif Path(model).is_file():
        bundle = _of_onnx(Path(model), for_timing)
    else:
        bundle = read_bundle(Path(model))
    if bundle.size and bundle.params is not None:
        return bundle
    size = size and (bundle.size or size)
    if size is None:
        return bundle
    key = f"{bundle.name} {[graph.sha256 for graph in bundle.graphs.values()]} {size}"
    return cached(key, lambda folder: _fix(bundle, size, folder))


def _of_onnx(path: Path, for_timing: bool) -> Bundle:
    plain = None
    with suppress(EdgesrError):  # importing it either mends that, or says more
        plain = read_bundle(path)
    if plain and (for_timing or len(plain.graph("model").inputs) > 1):  # ours, with its mask
        return plain
    imported = _of_file(path, for_timing)
    return plain if plain and (imported.folder / AS_IT_IS).exists() else imported


def _of_file(path: Path, for_timing: bool) -> Bundle:
    key = sha256_of(path)
    if is_imported(path):  # ONNX may keep the weights in a second file
        data = path.with_name(f"{path.name}.data")
        key += f" {path.stem} {for_timing} {data.is_file() and sha256_of(data)}"
    return cached(key, lambda folder: _export(_open(path, None, for_timing), folder))


def _of_module(module: AnyModel, size: Size | None, for_timing: bool) -> Bundle:
    from edgesr.export.tracing import trace

    model = _open(module, size, for_timing)
    graphs = b"".join(graph.model.SerializeToString() for graph in trace(model.network).values())
    key = f"{model.name} {hashlib.sha256(graphs).hexdigest()}"
    return cached(key, lambda folder: _export(model, folder))


def _open(model: AnyModel, size: Size | None, for_timing: bool) -> "Model":
    from edgesr.opening import open_model

    return open_model(model, size, *[UNIT, UNIT] * for_timing)


def _export(model: "Model", folder: Path) -> None:
    from edgesr.export.bundle import write_dynamic_bundle
    from edgesr.export.tracing import only_size

    log.info("Exporting %s to ONNX; later runs reuse it.", model.name)
    write_dynamic_bundle(model, folder)
    if size := only_size(model.network):
        _fix(read_bundle(folder), size, folder)
    if changes := getattr(model.network.config, "changes", None):
        log.info("%s %s.", model.name, "; it ".join(changes))
    else:
        (folder / AS_IT_IS).touch()


def _fix(bundle: Bundle, size: tuple[int, int], folder: Path) -> None:
    import onnx

    from edgesr.export.graphs import OnnxGraph, count_weights, fix_sizes, save_graph

    graphs = {
        n: OnnxGraph(onnx.load(g.onnx), g.inputs, g.outputs) for n, g in bundle.graphs.items()
    }
    if bundle.params is None:
        multiple = bundle.graph("model").multiple
        width, height = (-(-side // multiple) * multiple for side in size)
        bundle, size = bundle._replace(params=count_weights(graphs["model"].model)), (width, height)
    saved = {n: save_graph(folder, n, graph) for n, graph in fix_sizes(graphs, size).items()}
    write_manifest(bundle._replace(folder=folder, size=size, graphs=saved))
