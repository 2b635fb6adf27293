"""Starting from shipped weights, which hold hours of training that a short run cannot repeat."""

import copy
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import torch

from edgesr.catalog import find_weights, shipped
from edgesr.networks.config import NetworkConfig
from edgesr.networks.model_file import Model, load_model
from edgesr.networks.widths import unpruned_widths, widened, widths_of

SCRATCH = "none"
"""The `--init` that asks for random weights."""
RATE_SHARE = 0.05
"""Of a recipe's learning rate, which is meant for random weights and would undo trained ones."""


class Start(NamedTuple):
    model: Model
    shipped_widths: dict[str, int]
    """For each layer that was widened, how many of its channels are the shipped ones."""


@cache
def _shipped() -> list[Model]:
    names = [name for name in shipped(".safetensors") if name in shipped(".toml")]
    with torch.random.fork_rng([]):  # so that a seed gives the same run, cached or not
        return [replace(load_model(find_weights(name)), name=name) for name in names]


def shipped_models() -> list[Model]:
    return copy.deepcopy(_shipped())


def shipped_start(config: NetworkConfig) -> Start | None:
    """The shipped weights that fit `config`, at its full widths, to be pruned again."""
    for model in sorted(shipped_models(), key=lambda model: model.network.config != config):
        fits = model.network.scale == getattr(config, "scale", 1)
        if (
            fits
            and model.network.config.family == config.family
            and (network := model.network.adapted(config))
        ):
            now, full = widths_of(network), unpruned_widths(network)
            narrow = {name: now[name][1] for name in now if now[name][1] < full[name][1]}
            return Start(replace(model, network=widened(network) if narrow else network), narrow)
    return None
