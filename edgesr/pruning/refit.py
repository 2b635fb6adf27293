"""Mending a cut network by least squares, which does in seconds what minutes of training would."""

from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from edgesr.networks.registry import Network
from edgesr.networks.widths import layers_of
from edgesr.tasks.objective import Batch, Objective

RIDGE = 1e-3
"""The pull towards the weights as they are, against the mean power of the inputs."""
MAX_ROWS = 24_000
ROWS_FOR_EACH_UNKNOWN = 4


@torch.no_grad()
def refit(
    network: Network,
    original: Network,
    kept: dict[str, list[int]],
    objective: Objective,
    batch: Batch,
) -> None:
    """Solve each convolution, in the order they run, for what it gave in `original`.

    `kept` has the output channels that remain of each layer that lost some.
    """
    wanted: dict[str, tuple[Tensor, Tensor]] = {}

    def remember(name: str) -> Any:
        def hook(_: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
            wanted.setdefault(
                name, (inputs[0].sum(), output[:, kept.get(name, slice(None))].clone())
            )

        return hook

    def solve(name: str) -> Any:
        def hook(layer: nn.Conv2d, inputs: tuple[Tensor, ...]) -> None:
            checksum, output = wanted.pop(name, (None, None))
            if output is not None and checksum != inputs[0].sum():  # else no cut lies before it
                _solve(layer, inputs[0], output)

        return hook

    with ExitStack() as hooks:
        for name, layer in layers_of(network).items():
            if isinstance(layer, nn.Conv2d) and layer.groups == 1:
                hooks.enter_context(
                    original.get_submodule(name).register_forward_hook(remember(name))
                )
                hooks.enter_context(layer.register_forward_pre_hook(solve(name)))
        objective.outputs(original, batch)
        objective.outputs(network, batch)


def _solve(layer: nn.Conv2d, inputs: Tensor, outputs: Tensor) -> None:
    geometry: Any = layer.kernel_size, layer.dilation, layer.padding, layer.stride
    positions, unknowns = outputs[:, 0].numel(), layer.weight[0].numel()
    if positions < ROWS_FOR_EACH_UNKNOWN * unknowns:
        return
    every = -(-positions // MAX_ROWS) | 1  # odd, so that it does not pick whole columns
    rows = torch.cat([F.unfold(x[None], *geometry)[0].T[::every].clone() for x in inputs])
    targets = outputs.flatten(2).mT[:, ::every].flatten(0, 1)
    weights = layer.weight.flatten(1)
    errors = targets - F.linear(rows, weights, layer.bias)
    if layer.bias is not None:
        centre, offset = rows.mean(0), errors.mean(0)
        rows, errors = rows - centre, errors - offset
    gram = (rows.T @ rows).double()
    gram.diagonal().add_(RIDGE * gram.diagonal().mean() + 1e-12)
    change = torch.linalg.solve_ex(gram, (rows.T @ errors).double())[0].float().T
    if change.isfinite().all():
        layer.weight += change.reshape(layer.weight.shape)
        if layer.bias is not None:
            layer.bias += offset - change @ centre
