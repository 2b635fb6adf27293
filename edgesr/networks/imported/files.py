"""Reading anyone's model, and the ONNX file in which an imported model is kept."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError
from torch import nn

from edgesr.networks.imported.from_torch import module_to_onnx, read_weights
from edgesr.networks.imported.network import ImportedConfig, ImportedNetwork
from edgesr.networks.imported.standard import standardise
from edgesr.networks.widths import widths_of
from edgesr.runtime.common.errors import EdgesrError
from edgesr.runtime.common.probing import Range
from edgesr.runtime.common.sizes import Size


@contextmanager
def importing(name: object) -> Iterator[None]:
    """Put the model's name before errors that speak of "it"."""
    try:
        yield
    except EdgesrError as error:
        raise EdgesrError(f"{name} cannot be used: {error}") from error
    except (onnx.checker.ValidationError, RuntimeError, ValueError, KeyError, IndexError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise EdgesrError(f"{name} is not a valid model ({reason}). Export it again.") from error


def read_graph(source: Path | nn.Module, size: Size | None = None) -> onnx.ModelProto:
    """`size` is for a torch network that exports only at a fixed one."""
    if isinstance(source, nn.Module):
        return module_to_onnx(source, size)
    if source.suffix.lower() != ".onnx":
        return module_to_onnx(read_weights(source), size)
    try:
        return onnx.load(source, "protobuf")
    except DecodeError as error:
        raise EdgesrError("it is cut short or is not an ONNX file. Copy it again.") from error


def import_graph(
    graph: onnx.ModelProto, input_range: Range | None = None, output_range: Range | None = None
) -> ImportedNetwork:
    found = standardise(graph, input_range, output_range)
    config = ImportedConfig(
        scale=found.scale,
        size=found.size,
        declared_size=found.declared_size,
        changes=found.changes,
        rewrites=found.rewrites,
    )
    network = ImportedNetwork(config, found.model)
    network.config = config.model_copy(update={"widths": widths_of(network)})
    return network.eval()


def default_recipe(network: ImportedNetwork) -> dict[str, Any]:
    """How to fine-tune it: on clean pictures, or with scale 1 on noisy ones."""
    side = min(*(network.config.size or ()), 64) if network.config.size else 32
    noise = {"snr_db": [8, 32], "clean_share": 0.1}
    return {
        "picture_link": noise if network.scale == 1 else {},
        "data": {"crop": max(side, 32) * network.scale, "batch": 8, "texture_bias": 0.5},
        "loss": {"pixel": "log-mse", "chroma": 0.3, "edge": 0, "consistency": 0, "perceptual": 0},
        "distill": {"alpha": 1.0},
        "optimizer": {"kind": "soap", "learning_rate": 2e-3, "fine_tune_share": 1.0},
        "schedule": {"steps": 2000, "decay": "linear", "warmup_steps": 20, "stage_two": 1.0},
    }
