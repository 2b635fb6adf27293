"""Networks side by side in ONNX Runtime on one thread, and the boards' estimates for each.

python -m benchmarks.networks [--peer MODEL.onnx] [--data DIR]

DIR holds kodak and kodak-x4/PRESET, on which INT8's loss is then measured.
"""

import argparse
import bisect
import math
import re
import tempfile
from collections.abc import Callable, Iterator
from functools import cache
from itertools import cycle
from operator import truediv
from pathlib import Path

import torch
from torch import nn

import edgesr
from benchmarks.tools import Row, Size, frames, in_turns, markdown
from edgesr.catalog import find_weights, shipped
from edgesr.channels.config import PRESETS
from edgesr.export.graphs import counted, fix_sizes
from edgesr.export.locate import locate
from edgesr.export.tracing import trace
from edgesr.networks.model_file import Model, load_model, save_model
from edgesr.networks.registry import Network
from edgesr.networks.widths import build_network, count_params
from edgesr.runtime.backends.ort import STREAM_FRAMES
from edgesr.runtime.bench.estimate import cost_report
from edgesr.runtime.bundle import CODEC, Bundle
from edgesr.runtime.common.errors import EdgesrError
from edgesr.runtime.inference.restorer import History, Restorer
from edgesr.training.recipe import load_recipe

OUTPUT_SIZE, CODEC_SIZE = (1280, 720), (768, 512)
ROUNDS = 30
PEER_SIZES = {(320, 180): 2.7, (64, 64): 1.0, (333, 187): 2.0, (960, 540): 2.0}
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


def _versus(what: str, model: str, rival: Path, size: Size, least: float | None) -> Iterator[Row]:
    count = max(5, min(60, 2_500_000 // (size[0] * size[1])))
    report = edgesr.bench(model, size, count, rival, backend="cpu", threads=1)
    for name in report["graphs"]:
        seconds = (
            side["graphs"][name]["latency_ms"]["p50"] / 1000 for side in (report, report["vs"])
        )
        yield _speedup(what.format(name) + ", {}x{}".format(*size), *seconds, least)


def _has_vnni() -> bool:
    return bool(re.search(r"\bavx(512)?_vnni\b", Path("/proc/cpuinfo").read_text()))


def _stream(bundle: Bundle, size: Size) -> Callable[[], object]:
    """Restores the next frame of a pan through the API, with any flow and state."""
    restorer, history, pan = Restorer(bundle, "cpu", 1), History(), cycle(frames(size, 200))
    return lambda: restorer.restore(next(pan), history=history)


def _speedup(what: str, ours: float, theirs: float, least: float | None = None) -> Row:
    measured = f"{theirs / ours:.2f}x ({1000 * ours:.1f} against {1000 * theirs:.1f} ms)"
    return (
        Row(what, measured, f"{least:g}x", theirs / ours >= least) if least else Row(what, measured)
    )


def _shipped_models(folder: Path, peer: Path) -> Iterator[Row]:
    """Picture models make 1280x720, as the x4 peer does from 320x180."""
    rival = _stream(locate(peer, (320, 180)), (320, 180))
    for name in shipped(".safetensors"):
        if name not in shipped(".toml"):  # older weights of a network that is here already
            continue
        free = locate(name)
        size = (
            CODEC_SIZE
            if free.task == CODEC
            else (OUTPUT_SIZE[0] // free.scale, OUTPUT_SIZE[1] // free.scale)
        )
        fixed, where = locate(name, size), "{}x{}".format(*size)
        nodes, most = (
            [graph.layers or 0 for graph in fixed.graphs.values()],
            160 * (name == "casr-nano"),
        )
        goal = (f"at most {most}", nodes[0] <= most) if most else ()
        yield Row(f"Computing nodes of `{name}`, {where}", " and ".join(map(str, nodes)), *goal)
        if name == "casr-teacher":  # It is for no board, and takes seconds a frame.
            yield _speedup(
                f"`{name}` against `{peer.name}`", *in_turns([_stream(fixed, size), rival], 3)
            )
            continue
        edgesr.export_model(name, folder / f"{name}-int8", size, int8=True)
        if name == "casr-video":
            nano = _stream(locate("casr-nano", size), size)
            ratio = truediv(*in_turns([_stream(fixed, size), nano], ROUNDS))
            what = "`casr-video` with its flow, over `casr-nano`'s time"
            yield Row(what, f"{ratio:.2f}x", "at most 1.3x", ratio <= 1.3)
        if free.task == CODEC:
            what = f"`{name}` in INT8 against FP32, {{}}"
            yield from _versus(what, str(folder / f"{name}-int8"), fixed.folder, size, None)
        else:
            yield from _picture_model(
                name, [free, fixed, locate(folder / f"{name}-int8")], size, rival, peer
            )


def _picture_model(
    name: str, bundles: list[Bundle], size: Size, rival: Callable[[], object], peer: Path
) -> Iterator[Row]:
    """`bundles` are the one of dynamic shape, the one of fixed size, and that in INT8."""
    streams = [_stream(bundle, size) for bundle in bundles]
    for _ in range(STREAM_FRAMES):
        streams[0]()
    free, fixed, int8, theirs = in_turns([*streams, rival], ROUNDS)
    what, vnni = "`{}` from {}x{}".format(name, *size), _has_vnni()
    yield _speedup(f"{what}, FP32, against `{peer.name}`", fixed, theirs)
    label = f"{what}, INT8 {'with' if vnni else 'without'} VNNI, against FP32 `{peer.name}`"
    yield _speedup(label, int8, theirs, 3.8 if vnni and name == "casr-nano" else None)
    extra = free / fixed - 1
    yield Row(
        f"{what}, a stream in the API against the fixed-size graph",
        f"{extra:+.1%}",
        "+5%",
        extra <= 0.05,
    )


def int8_loss(folder: Path, data: Path) -> Iterator[Row]:
    """Both bundles are square, so that they take Kodak's upright pictures whole too."""
    bundles = {int8: folder / f"square-{int8}" for int8 in (False, True)}
    for int8, bundle in bundles.items():
        edgesr.export_model("casr-nano", bundle, (192, 192), int8=int8)
    for preset in PRESETS:
        inputs = data / "kodak-x4" / preset
        full, rough = (
            edgesr.evaluate(bundle, data / "kodak", inputs, lost="black")["psnr_db"]
            for bundle in bundles.values()
        )
        yield Row(
            f"`casr-nano`'s loss in INT8 on Kodak, {preset}",
            f"{full - rough:.3f} dB",
            "0.1 dB",
            full - rough <= 0.1,
        )


def compare(folder: Path, peer: Path | None) -> Iterator[Row]:
    plain = write_plain_stack(folder / "plain.onnx")
    stack = "a plain stack of 15 convolutions"
    for size, least in PEER_SIZES.items():
        rival = f"`{peer.name}`" if peer else f"{stack}, standing in for the peer"
        yield from _versus(f"`casr-nano` against {rival}", "casr-nano", peer or plain, size, least)
    if peer:
        yield from _versus(f"`casr-nano` against {stack}", "casr-nano", plain, (320, 180), 2)
    yield from _shipped_models(folder, peer or plain)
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
    rows = [[*head, "Fits 50 ms", "Fits 33 ms", "Fits 33 ms on an Orin Nano"]]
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
    def estimate(size: Size, board: str = "jetson-nano") -> list[float]:  # of a codec's slower side
        costs = (cost_report(counted(*each), size) for each in fix_sizes(dynamic, size).items())
        return max(
            (cost["estimates_ms"][board] for cost in costs if cost), key=lambda ends: ends[1]
        )

    def largest(budget_ms: float, board: str = "jetson-nano") -> str:
        def slow_end(units: int) -> float:
            try:
                return estimate((16 * units, 9 * units), board)[1]
            except EdgesrError:  # past the limit on a tensor's size
                return math.inf

        units = bisect.bisect(range(1, 128), budget_ms, key=slow_end)
        return f"{16 * units}x{9 * units}" if units else "none"

    def cell(size: Size) -> str:
        try:
            return "{:.0f} to {:.0f}".format(*estimate(size))
        except EdgesrError:
            return "too large"

    return [
        *map(cell, NANO_SIZES),
        largest(50),
        largest(33),
        largest(33, "orin-nano"),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--peer", type=Path, help="a x4 ONNX model; default: a plain stack")
    parser.add_argument("--data", type=Path, help="the folder of test sets")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        rows = list(compare(Path(scratch), options.peer))
        rows += int8_loss(Path(scratch), options.data) if options.data else []
    print(markdown([["What", "Measured", "Target", "Met"], *(row.cells() for row in rows)]))


if __name__ == "__main__":
    main()
