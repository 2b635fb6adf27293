"""From whatever the user calls MODEL to a bundle, exporting at first use.

Later uses import neither torch nor onnx.
"""

import logging
from pathlib import Path

from edgesr.catalog import find_weights, shipped
from edgesr.export.cache import cached
from edgesr.runtime.bundle import MANIFEST, Bundle, write_manifest
from edgesr.runtime.common.files import sha256_of
from edgesr.runtime.inference.foreign import read_bundle

log = logging.getLogger(__name__)


def is_weights(model: str | Path) -> bool:
    """Whether MODEL stands for a model file, not for a bundle or an ONNX file."""
    path = Path(model)
    if str(model) in shipped(".toml"):
        return not (path / MANIFEST).is_file()
    return not (path.is_dir() or path.suffix.lower() == ".onnx")


def locate(model: str | Path, size: tuple[int, int] | None = None) -> Bundle:
    """A bundle that runs `model`; given a (width, height), one that knows its costs there."""
    if is_weights(model):
        path = find_weights(model)
        bundle = cached(sha256_of(path), lambda folder: _export(path, folder))
    else:
        bundle = read_bundle(Path(model))
    if bundle.size and bundle.params is not None:
        return bundle
    size = size and (bundle.size or size)
    if size is None:
        return bundle
    key = f"{bundle.name} {[graph.sha256 for graph in bundle.graphs.values()]} {size}"
    return cached(key, lambda folder: _fix(bundle, size, folder))


def _export(path: Path, folder: Path) -> None:
    from edgesr.export.bundle import write_dynamic_bundle
    from edgesr.networks.model_file import load_model

    model = load_model(path)
    log.info("Exporting %s to ONNX; later runs reuse it.", model.name)
    write_dynamic_bundle(model, folder)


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
