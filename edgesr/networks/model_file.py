"""Model files, with a versioned JSON description that alone rebuilds the network.

edgesr's own networks are kept as safetensors, and imported ones as ONNX.
"""

import hashlib
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import torch
from pydantic import ConfigDict, ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from edgesr.networks.config import Strict
from edgesr.networks.imported.files import default_recipe, import_graph, importing, read_graph
from edgesr.networks.imported.network import ImportedConfig, ImportedNetwork
from edgesr.networks.registry import AnyNetworkConfig, Network
from edgesr.networks.widths import Widths, build_network, widths_of
from edgesr.runtime.common.errors import EdgesrError
from edgesr.runtime.common.files import Output, write_atomically
from edgesr.runtime.common.probing import Range
from edgesr.runtime.common.sizes import Size

VERSIONS = {"model": 1, "checkpoint": 1, "imported": 1}
KEY = "edgesr"


class Step(Strict):
    """What every lineage entry has."""

    model_config = ConfigDict(extra="allow")

    command: str
    teacher: dict[Literal["name", "model_id"], str] | None
    steps: int
    minutes: float
    device: str
    validation_db: float


class Description(Strict):
    name: str
    network: AnyNetworkConfig
    """The unpruned ancestor."""
    widths: Widths
    recipe: dict[str, Any]
    lineage: list[Step]


@dataclass
class Model:
    name: str
    network: Network
    recipe: dict[str, Any] = field(default_factory=dict)
    lineage: list[dict[str, Any]] = field(default_factory=list)
    """One entry for each train, distill or prune run behind the weights, oldest first."""

    @property
    def suffix(self) -> str:
        """Of the file that can hold it."""
        return ".onnx" if isinstance(self.network, ImportedNetwork) else ".safetensors"

    @property
    def model_id(self) -> str:
        """Names the weights as a model file stores them."""
        digest = hashlib.sha256()
        for _, tensor in sorted(_stored(self.network).items()):
            digest.update(tensor.numpy().tobytes())
        return digest.hexdigest()[:16]


def _stored(network: Network) -> dict[str, Tensor]:
    return {name: t.detach().cpu().half().contiguous() for name, t in network.state_dict().items()}


def _header(kind: str, facts: dict[str, Any]) -> str:
    return json.dumps({"format": f"edgesr-{kind}", "version": VERSIONS[kind], **facts})


def _facts(header: str, kind: str, path: Path) -> dict[str, Any]:
    facts = json.loads(header)
    if facts.pop("format") != f"edgesr-{kind}":
        raise KeyError(kind)
    if (version := facts.pop("version")) > VERSIONS[kind]:
        raise EdgesrError(
            f"{path} is in {kind} format {version}, and this edgesr reads up to "
            f"{VERSIONS[kind]}. Upgrade edgesr."
        )
    return facts


def write_tensors(path: Path, kind: str, tensors: dict[str, Tensor], facts: dict[str, Any]) -> None:
    write_atomically(path, save(tensors, {KEY: _header(kind, facts)}))


def read_tensors(path: Path, kind: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
    try:
        with safe_open(path, "pt") as file:
            facts = _facts((file.metadata() or {})[KEY], kind, path)
            return {name: file.get_tensor(name).clone() for name in file.keys()}, facts  # noqa: SIM118
    except SafetensorError as error:
        raise EdgesrError(
            f"{path} is cut short or is not a safetensors file ({error}). Copy it again."
        ) from error
    except (KeyError, ValueError, TypeError, AttributeError) as error:
        raise EdgesrError(
            f"{path} is not an edgesr {kind} file. Give one that edgesr wrote."
        ) from error


def save_model(model: Model, out: Path | Output) -> None:
    """A bare path is replaced if it exists."""
    output, network = out if isinstance(out, Output) else Output(out, force=True), model.network
    facts = Description(
        name=model.name,
        network=network.config,
        widths=widths_of(network),
        recipe=model.recipe,
        lineage=[Step(**entry) for entry in model.lineage],
    ).model_dump()
    if isinstance(network, ImportedNetwork):
        graph = network.to_onnx()
        graph.metadata_props.add(key=KEY, value=_header("imported", facts))
        output.write(graph.SerializeToString())
        return
    tensors = _stored(network)
    if not all(torch.isfinite(tensor).all() for tensor in tensors.values()):
        raise EdgesrError(
            f"{output.path} was not written: the weights overflow FP16. Train at a lower rate."
        )
    output.write(save(tensors, {KEY: _header("model", facts)}))


def load_imported(
    source: Path | nn.Module,
    size: Size | None = None,
    input_range: Range | None = None,
    output_range: Range | None = None,
) -> Model:
    """Anyone else's network, or the ONNX file in which edgesr saved one.

    `size` is for a network that exports only at a fixed one. The ranges of its values are found
    by trying it, unless they are given.
    """
    name = source.stem if isinstance(source, Path) else type(source).__name__
    with importing(source if isinstance(source, Path) else name):
        graph = read_graph(source, size)
        for entry in graph.metadata_props:
            if entry.key == KEY:
                facts = _facts(entry.value, "imported", Path(str(source)))
                graph.metadata_props.remove(entry)
                stored, config = Description(**facts), ImportedConfig(**facts["network"])
                network = ImportedNetwork(config, graph).eval()
                return Model(name, network, stored.recipe, facts["lineage"])
        network = import_graph(graph, input_range, output_range)
    return Model(name, network, default_recipe(network))


def load_model(path: Path) -> Model:
    """A .safetensors file that edgesr wrote."""
    tensors, facts = read_tensors(path, "model")
    try:
        description = Description(**facts)
        network = build_network(description.network, description.widths).eval()
        network.load_state_dict(tensors)
        with torch.no_grad():
            output = network(torch.full((1, 3, 8, 8), 0.5))
            if not output[0].isfinite().all():
                raise ValueError("its weights are not finite")
    except (ValueError, RuntimeError, EdgesrError) as error:
        reason = str(error).splitlines()[0]
        if isinstance(error, ValidationError):
            first = error.errors()[0]
            reason = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
        raise EdgesrError(
            f"{path} is not a usable model ({reason}). Copy or make it again."
        ) from error
    return Model(description.name, network, description.recipe, facts["lineage"])
