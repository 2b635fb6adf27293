"""Choosing and removing channels, on torch-pruning's dependency graph.

The library finds which layers share channels and scores them. Widths are chosen here, because
its own rounding goes down, past the limit.
"""

import copy
import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import torch
import torch_pruning as tp
from torch import Tensor, nn

from edgesr.networks.layers import Opaque
from edgesr.networks.registry import Network
from edgesr.networks.widths import layers_of, unpruned_widths, widths_of
from edgesr.runtime.common.errors import EdgesrError
from edgesr.tasks import task_of

MAX_RATIO = 0.3
MULTIPLE = 8
TIED = "feeds the output, or an operator that needs all its channels"
NARROW = f"is too narrow to lose channels and stay a multiple of {MULTIPLE}"


class Cut(NamedTuple):
    """Narrowing one layer's outputs, with every layer that shares them."""

    layer: str
    before: int
    after: int


class _RelativeL1(tp.importance.MagnitudeImportance):
    """Each channel's L1 norms, in every layer against that layer's mean.

    Otherwise the layers with the largest weights decide alone. In a residual trunk those are the
    blocks, and the channels that carry the picture past them to the output would be cut.
    """

    def _reduce(self, group_imp: list[Tensor], group_idxs: list[list[int]]) -> Tensor:
        return super()._reduce([norms / (norms.mean() + 1e-12) for norms in group_imp], group_idxs)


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
    picture = torch.full(
        (2 if network.trained_on_link else 1, 3, 32, 32),
        0.5,
        device=next(network.parameters()).device,
    )

    def graph(example: Tensor, part: Callable[[Tensor], Any]) -> tp.DependencyGraph:
        return tp.DependencyGraph().build_dependency(
            network, (example,), lambda _, x: part(*x), verbose=False
        )

    parts = task_of(network).trained_parts(picture)
    with _attention_hidden(network), torch.enable_grad():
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
    fixed = set(network.fixed_layers())
    if fixed.issuperset(layers_of(network).values()):
        return
    graphs = _graphs(network)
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
    ancestor, now = unpruned_widths(network), widths_of(network)
    prunable = list(_prunable(network))
    shares = {name: now[name][1] / ancestor[name][1] for name in now}
    tightest = min(shares, key=shares.__getitem__)
    left = shares[tightest]
    if left * (1 - ratio) < 1 - MAX_RATIO - 1e-9:
        raise EdgesrError(
            f"Layer {tightest} has already lost {1 - left:.0%} of its channels, and --ratio "
            f"{ratio} would take that past {MAX_RATIO:.0%}. Distill a narrower student instead."
        )
    cuts = []
    for name in prunable:
        width = now[name][1]
        if (kept := _kept(width, ratio)) < width:
            cuts.append(Cut(name, width, kept))
    if not network.trained_on_link and not _survives(network, cuts):  # a graph of unknown layout
        cuts = [cut for cut in cuts if _survives(network, [cut])]
    if not cuts and not prunable:
        raise EdgesrError(f"No layer can be pruned: each one {TIED}. Export the model as it is.")
    if not cuts:
        raise EdgesrError(
            f"At --ratio {ratio} no layer is wide enough to lose channels and stay a multiple of "
            f"{MULTIPLE}. Raise the ratio, or start from layers of 32 channels or more."
        )
    return cuts


def _survives(network: Network, cuts: list[Cut]) -> bool:
    trial = copy.deepcopy(network)
    try:
        apply_cuts(trial, cuts)
        with torch.no_grad():
            trial(next(trial.parameters()).new_zeros(1, 3, 32, 32))
    except (RuntimeError, IndexError, ValueError, TypeError):
        return False
    return True


def layers_left(before: Network, after: Network, ratio: float) -> dict[str, list[str]]:
    """The layers that kept their width, under the reason why."""
    fixed, widths = set(before.fixed_layers()), widths_of(after)
    left: dict[str, list[str]] = {}
    for name, (_, width) in widths_of(before).items():
        if widths[name][1] == width:
            narrow = _kept(width, ratio) >= width and before.get_submodule(name) not in fixed
            left.setdefault(NARROW if narrow else TIED, []).append(name)
    return left


def _kept(width: int, ratio: float) -> int:
    return math.ceil(width * (1 - ratio) / MULTIPLE - 1e-9) * MULTIPLE


def apply_cuts(network: Network, cuts: list[Cut]) -> dict[str, list[int]]:
    """Remove, in place, the channels whose filters have the smallest L1 norms.

    Gives the output channels that remain of each layer that lost some.
    """
    graphs, names = _graphs(network), {layer: name for name, layer in layers_of(network).items()}
    widths, kept = widths_of(network), dict[str, list[int]]()
    # Our own networks carry the picture on a path that is never cut, and do better with plain sums.
    rank = (tp.importance.MagnitudeImportance if network.trained_on_link else _RelativeL1)(p=1)
    for cut in cuts:
        group = _group(graphs, network.get_submodule(cut.layer))
        assert group is not None
        weakest = sorted(rank(group).argsort(stable=True)[: cut.before - cut.after].tolist())
        group = group._DG.get_pruning_group(
            group[0].dep.target.module, group[0].dep.handler, weakest
        )
        for dep, lost in group:
            if (name := names.get(dep.target.module)) and group._DG.is_out_channel_pruning_fn(
                dep.handler
            ):
                channels = kept.get(name) or range(widths[name][1])
                kept[name] = [each for place, each in enumerate(channels) if place not in lost]
        group.prune()
    return kept


def apply_cut(network: Network, cut: Cut) -> list[int]:
    """One cut; gives the channels that it removed."""
    return sorted(set(range(cut.before)) - set(apply_cuts(network, [cut])[cut.layer]))
