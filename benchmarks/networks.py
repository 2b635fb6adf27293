"""Networks side by side in ONNX Runtime, and the Nano estimate for each."""

import bisect
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import torch
from torch import nn

import edgesr
from benchmarks.tools import Row, Size
from edgesr.catalog import find_weights, shipped
from edgesr.export.graphs import cost_of, fix_sizes
from edgesr.export.tracing import trace
from edgesr.networks.model_file import Model, load_model, save_model
from edgesr.networks.registry import Network
from edgesr.networks.widths import build_network, count_params
from edgesr.runtime.bench.estimate import estimate_nano_ms
from edgesr.training.recipe import load_recipe

PEER_SIZES = {(320, 180): 2.0, (64, 64): 1.0, (333, 187): 2.0, (960, 540): 2.0}
NANO_SIZES = [(160, 90), (320, 180), (320, 240), (640, 360), (768, 512), (1280, 720)]


def plain_stack() -> nn.Module:
    """Fifteen 3x3 convolutions, 32 channels wide, and a x4 shuffle: 7.7 GMAC at 320x180."""
    layers: list[nn.Module] = []
    for inputs, outputs in zip([3, *[32] * 14], [*[32] * 14, 48], strict=True):
        layers += [nn.Conv2d(inputs, outputs, 3, padding=1), nn.ReLU()]
    return nn.Sequential(*layers[:-1], nn.PixelShuffle(4))


def write_plain_stack(path: Path) -> Path:
    axes = {"x": {2: "height", 3: "width"}, "y": {2: "rows", 3: "columns"}}
    example = (torch.zeros(1, 3, 8, 8),)
    torch.onnx.export(
        plain_stack(),
        example,
        path,
        dynamo=False,
        opset_version=13,
        input_names=["x"],
        output_names=["y"],
        dynamic_axes=axes,
    )
    return path


def _untrained(folder: Path, recipe: str, *settings: str) -> Path:
    """Speed does not depend on the weights."""
    path = folder / f"{recipe}-untrained.safetensors"
    save_model(Model(path.stem, build_network(load_recipe(recipe, list(settings)).network)), path)
    return path


def _versus(what: str, model: str, rival: Path, size: Size, least: float) -> Iterator[Row]:
    frames = max(5, min(60, 2_500_000 // (size[0] * size[1])))
    report = edgesr.bench(model, size, frames, rival, backend="cpu", threads=1)
    for name, ratio in report["vs"]["speedups"].items():
        ours, theirs = (
            side["graphs"][name]["latency_ms"]["p50"] for side in (report, report["vs"])
        )
        label = what.format(name) + ", {}x{}".format(*size)
        yield Row(
            label,
            f"{ratio:.2f}x ({ours:.1f} against {theirs:.1f} ms)",
            f"{least:g}x",
            ratio >= least,
        )


def compare(folder: Path, peer: Path | None) -> Iterator[Row]:
    plain = write_plain_stack(folder / "plain.onnx")
    stack = "a plain stack of 15 convolutions"
    for size, least in PEER_SIZES.items():
        rival = f"`{peer.name}`" if peer else f"{stack}, standing in for the peer"
        yield from _versus(f"`casr-nano` against {rival}", "casr-nano", peer or plain, size, least)
    if peer:
        yield from _versus(f"`casr-nano` against {stack}", "casr-nano", plain, (320, 180), 2)
    unpruned = _untrained(folder, "casr-nano")
    yield from _versus(
        "`casr-nano` against itself unpruned", "casr-nano", unpruned, (320, 180), 1.25
    )
    paper = _untrained(folder, "cbjscc-paper", "network.width=64")
    yield from _versus(
        "`cbjscc-nano` against the paper's N=64, {}", "cbjscc-nano", paper, (768, 512), 6
    )


def nano_table() -> list[list[str]]:
    head = ["", "Parameters", *("{}x{}".format(*size) for size in NANO_SIZES)]
    rows = [[*head, "Fits 50 ms", "Fits 33 ms"]]
    for name in shipped(".toml"):
        trained = name in shipped(".safetensors")
        network = (
            load_model(find_weights(name)).network
            if trained
            else build_network(load_recipe(name).network)
        )
        rows.append([f"`{name}`", f"{count_params(network):,}", *_estimates(network)])
    return rows


def _estimates(network: Network) -> list[str]:
    dynamic = trace(network)

    @cache
    def estimate(size: Size) -> tuple[float, float]:  # of a codec's slower side
        costs = [cost_of(graph.model) for graph in fix_sizes(dynamic, size).values()]
        return max((estimate_nano_ms(*cost) for cost in costs if cost), key=lambda ends: ends[1])

    def largest(budget_ms: float) -> str:
        units = bisect.bisect(range(1, 128), budget_ms, key=lambda n: estimate((16 * n, 9 * n))[1])
        return f"{16 * units}x{9 * units}"

    return [
        *("{:.0f} to {:.0f}".format(*estimate(size)) for size in NANO_SIZES),
        largest(50),
        largest(33),
    ]
