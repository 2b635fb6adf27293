"""Choosing and removing channels, on torch-pruning's dependency graph.

The library finds which layers share channels and scores them. Widths are chosen here, because
its own rounding goes down, past the limit.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import torch
import torch_pruning as tp
from torch import Tensor, nn

from edgesr.networks.layers import Opaque
from edgesr.networks.registry import Network
from edgesr.networks.widths import build_network, layers_of, widths_of
from edgesr.runtime.common.errors import EdgesrError
from edgesr.tasks import task_of

MAX_RATIO = 0.3
MULTIPLE = 8


class Cut(NamedTuple):
    """Narrowing one layer's outputs, with every layer that shares them."""

    layer: str
    before: int
    after: int


@contextmanager
def _attention_hidden(network: Network) -> Iterator[None]:
    """Make attention, whose width is fixed, look elementwise.

    The library takes its spatial slices for channel slices, and follows them without end.
    """

    def stand_in(_: nn.Module, inputs: tuple[Tensor, ...], __: Tensor) -> Tensor:
        return sum((maps.mean((2, 3), keepdim=True) for maps in inputs[1:3]), 1 * inputs[0])

    with ExitStack() as hooks:
        for module in network.modules():
            if isinstance(module, Opaque):
                hooks.enter_context(module.register_forward_hook(stand_in))
        yield


def _graphs(network: Network) -> list[tp.DependencyGraph]:
    picture = torch.full((2, 3, 32, 32), 0.5, device=next(network.parameters()).device)

    def graph(example: Tensor, part: Callable[[Tensor], Any]) -> tp.DependencyGraph:
        return tp.DependencyGraph().build_dependency(
            network, example, lambda _, x: part(x), verbose=False
        )

    parts = task_of(network).trained_parts(picture)
    with _attention_hidden(network):
        return [graph(*part) for part in parts]


def _group(graphs: list[tp.DependencyGraph], layer: nn.Module) -> tp.Group | None:
    """All that changes with `layer`'s outputs; None for a layer inside a hidden block."""
    for graph in graphs:
        if layer in graph.module2node:
            pruner = graph.get_pruner_of_module(layer)
            channels = list(range(pruner.get_out_channels(layer)))
            return graph.get_pruning_group(layer, pruner.prune_out_channels, channels)
    return None


def _prunable(network: Network) -> Iterator[str]:
    """The first layer of each group that can be pruned."""
    graphs, fixed = _graphs(network), set(network.fixed_layers())
    seen = set(fixed)
    for name, layer in layers_of(network).items():
        if layer not in seen and (group := _group(graphs, layer)):
            makers = {
                dep.target.module
                for dep, _ in group
                if group._DG.is_out_channel_pruning_fn(dep.handler)
            }
            seen |= makers
            if not makers & fixed:
                yield name


def plan_cuts(network: Network, ratio: float) -> list[Cut]:
    """The most that each group can lose within `ratio`, with widths kept to multiples of 8."""
    if not 0 < ratio <= MAX_RATIO:
        raise EdgesrError(f"--ratio must be above 0 and at most {MAX_RATIO}, not {ratio}.")
    ancestor, now = widths_of(build_network(network.config)), widths_of(network)
    tightest = min(now, key=lambda name: now[name][1] / ancestor[name][1])
    left = now[tightest][1] / ancestor[tightest][1]
    if left * (1 - ratio) < 1 - MAX_RATIO - 1e-9:
        raise EdgesrError(
            f"Layer {tightest} has already lost {1 - left:.0%} of its channels, and --ratio "
            f"{ratio} would take that past {MAX_RATIO:.0%}. Distill a narrower student instead."
        )
    cuts = []
    for name in _prunable(network):
        width = now[name][1]
        kept = math.ceil(width * (1 - ratio) / MULTIPLE - 1e-9) * MULTIPLE
        if kept < width:
            cuts.append(Cut(name, width, kept))
    if not cuts:
        raise EdgesrError(
            f"At --ratio {ratio} no layer is wide enough to lose channels and stay a multiple of "
            f"{MULTIPLE}. Raise the ratio, or start from layers of 32 channels or more."
        )
    return cuts


def apply_cut(network: Network, cut: Cut) -> list[int]:
    """Remove, in place, the channels whose filters have the smallest L1 norms; return them."""
    group = _group(_graphs(network), network.get_submodule(cut.layer))
    assert group is not None
    norms = tp.importance.MagnitudeImportance(p=1)(group)
    weakest = sorted(norms.argsort(stable=True)[: cut.before - cut.after].tolist())
    group.prune(weakest)
    return weakest
