"""Which layers of a graph must keep their width.

torch-pruning follows sums, activations and Concat. It breaks whatever gives channels a meaning by
their place, such as a pixel shuffle or a Split, so channels that meet any other operator stay.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

from torch import nn

from edgesr.networks.imported.operators import ELEMENTWISE, SPATIAL

FIXED = "fixed"
Run = tuple[str, int]
"""Neighbouring channels: the layer that made them, and how many they are."""


class Step(NamedTuple):
    """One node."""

    op: str
    inputs: list[str]
    outputs: list[str]
    settings: dict[str, Any]
    layer: str | None
    """Its key among the network's layers, if it has weights that can learn."""


def fixed_layers(
    steps: list[Step], layers: nn.ModuleDict, shapes: dict[str, tuple[int, ...]]
) -> list[str]:
    parents: dict[str, str] = {}
    runs: dict[str, list[Run]] = {}

    def root(name: str) -> str:
        while name in parents:
            name = parents[name]
        return name

    def join(names: Iterable[str]) -> None:
        first, *others = {root(name) for name in names}
        parents.update(dict.fromkeys(others, first))

    def width(tensor: str) -> int:
        return (1, 1, 1, *shapes[tensor])[-3]

    def runs_of(tensor: str) -> list[Run]:
        return runs.get(tensor) or [(FIXED, width(tensor))]

    for step in steps:
        inputs, result = [name for name in step.inputs if name], step.outputs[0]
        layer = layers[step.layer] if step.layer else None
        groups, same = getattr(layer, "groups", None), width(inputs[0]) == width(result)
        sources = [runs_of(name) for name in inputs if name in runs or width(name) > 1]
        is_map = len(shapes[result]) == 4
        if step.layer and groups == 1:
            runs[result] = [(step.layer, width(result))]
        elif (
            is_map and same and (step.op in SPATIAL or (layer and groups in (None, width(result))))
        ):
            runs[result] = runs_of(inputs[0])
        elif is_map and step.op == "Concat" and step.settings["axis"] % 4 == 1:
            runs[result] = [run for name in inputs for run in runs_of(name)]
        elif step.op in ELEMENTWISE and len({tuple(n for _, n in each) for each in sources}) == 1:
            for alike in zip(*sources, strict=True):
                join(name for name, _ in alike)
            runs[result] = sources[0]
        elif step.op != "Shape":
            join([FIXED, *(name for each in sources for name, _ in each)])
    join([FIXED, *(name for name, _ in runs_of("restored"))])
    return [
        step.layer
        for step in steps
        if step.layer and all(root(name) == root(FIXED) for name, _ in runs_of(step.outputs[0]))
    ]
