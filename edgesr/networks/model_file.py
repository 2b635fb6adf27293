"""Model files: safetensors, with a versioned JSON description that alone rebuilds the network."""

import hashlib
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import torch
from pydantic import ConfigDict, ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from edgesr.networks.config import Strict
from edgesr.networks.registry import AnyNetworkConfig, Network
from edgesr.networks.widths import Widths, build_network, widths_of
from edgesr.runtime.common.errors import EdgesrError
from edgesr.runtime.common.files import write_atomically

VERSIONS = {"model": 1, "checkpoint": 1}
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
    def model_id(self) -> str:
        """Names the weights as a model file stores them."""
        digest = hashlib.sha256()
        for _, tensor in sorted(_stored(self.network).items()):
            digest.update(tensor.numpy().tobytes())
        return digest.hexdigest()[:16]


def _stored(network: Network) -> dict[str, Tensor]:
    return {name: t.detach().cpu().half().contiguous() for name, t in network.state_dict().items()}


def write_tensors(path: Path, kind: str, tensors: dict[str, Tensor], facts: dict[str, Any]) -> None:
    header = {"format": f"edgesr-{kind}", "version": VERSIONS[kind], **facts}
    write_atomically(path, save(tensors, {KEY: json.dumps(header)}))


def read_tensors(path: Path, kind: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
    try:
        with safe_open(path, "pt") as file:
            facts = json.loads((file.metadata() or {})[KEY])
            if facts.pop("format") != f"edgesr-{kind}":
                raise KeyError(kind)
            if (version := facts.pop("version")) > VERSIONS[kind]:
                raise EdgesrError(
                    f"{path} is in {kind} format {version}, and this edgesr reads up to "
                    f"{VERSIONS[kind]}. Upgrade edgesr."
                )
            return {name: file.get_tensor(name).clone() for name in file.keys()}, facts  # noqa: SIM118
    except SafetensorError as error:
        raise EdgesrError(
            f"{path} is cut short or is not a safetensors file ({error}). Copy it again; "
            "pickles such as .pt and .pth files are never loaded."
        ) from error
    except (KeyError, ValueError, TypeError, AttributeError) as error:
        raise EdgesrError(
            f"{path} is not an edgesr {kind} file. Give one that edgesr wrote."
        ) from error


def save_model(model: Model, path: Path) -> None:
    tensors = _stored(model.network)
    if not all(torch.isfinite(tensor).all() for tensor in tensors.values()):
        raise EdgesrError(
            f"{path} was not written: the weights overflow FP16. Train at a lower rate."
        )
    description = Description(
        name=model.name,
        network=model.network.config,
        widths=widths_of(model.network),
        recipe=model.recipe,
        lineage=[Step(**entry) for entry in model.lineage],
    )
    write_tensors(path, "model", tensors, description.model_dump())


def load_model(path: Path) -> Model:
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
