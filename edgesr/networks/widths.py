"""Every layer's width: how a pruned network is described and rebuilt."""

import torch
from torch import nn

from edgesr.networks.config import NetworkConfig
from edgesr.networks.registry import NETWORKS, Network
from edgesr.runtime.common.errors import EdgesrError

Layer = nn.Conv2d | nn.ConvTranspose2d | nn.Linear
Widths = dict[str, tuple[int, int]]
"""Layer name to (inputs, outputs)."""

MAX_PARAMS = 200_000_000
ADDED_GAIN = 0.1


def layers_of(network: nn.Module) -> dict[str, Layer]:
    return {name: layer for name, layer in network.named_modules() if isinstance(layer, Layer)}


def widths_of(network: nn.Module) -> Widths:
    return {
        name: (layer.in_features, layer.out_features)
        if isinstance(layer, nn.Linear)
        else (layer.in_channels, layer.out_channels)
        for name, layer in layers_of(network).items()
    }


def unpruned_widths(network: Network) -> Widths:
    """An imported network has no recipe to build again, so its config lists them."""
    return getattr(network.config, "widths", None) or widths_of(build_network(network.config))


def count_params(network: nn.Module) -> int:
    return sum(parameter.numel() for parameter in network.parameters())


def build_network(config: NetworkConfig, widths: Widths | None = None) -> Network:
    """A network with fresh weights, narrowed to `widths` if they are given."""
    # An upper bound on the blocks, checked before anything is allocated.
    stages = getattr(config, "stages", None) or []
    if sum(18 * s.width * max(s.width, n) for s in stages for n in s.down + s.up) > MAX_PARAMS:
        raise EdgesrError(f"The network is past the limit of {MAX_PARAMS:,} parameters. Narrow it.")
    network = NETWORKS[config.family](config)
    if widths is None:
        return network
    full = widths_of(network)
    if widths.keys() != full.keys():
        raise ValueError("its layers are not those of its network")
    for name, layer in layers_of(network).items():
        if not all(0 < now <= once for now, once in zip(widths[name], full[name], strict=True)):
            raise ValueError(f"layer {name} is wider than its network allows")
        if widths[name] != full[name]:
            _narrow(layer, *widths[name])
    return network


@torch.no_grad()
def widened(network: Network) -> Network:
    """A pruned network at its unpruned widths, giving the same output.

    The added channels come last in each layer. They are faint, and nothing reads them yet.
    """
    wide = build_network(network.config)
    old = network.state_dict()
    for name, tensor in wide.state_dict().items():
        kept = tuple(slice(length) for length in old[name].shape)
        transposed = isinstance(wide.get_submodule(name.rpartition(".")[0]), nn.ConvTranspose2d)
        tensor.mul_(ADDED_GAIN)
        tensor[(slice(None), *kept[1:]) if transposed and tensor.ndim > 1 else kept[:1]] = 0
        tensor[kept] = old[name]
    return wide


def _narrow(layer: Layer, inputs: int, outputs: int) -> None:
    if isinstance(layer, nn.Linear):
        layer.in_features, layer.out_features = inputs, outputs
    else:
        layer.in_channels, layer.out_channels = inputs, outputs
    axes = (inputs, outputs) if isinstance(layer, nn.ConvTranspose2d) else (outputs, inputs)
    layer.weight = nn.Parameter(torch.zeros(*axes, *layer.weight.shape[2:]))
    if layer.bias is not None:
        layer.bias = nn.Parameter(torch.zeros(outputs))
