"""Timing a bundle: the whole frame, each stage, and a second model beside it."""

import platform
from contextlib import ExitStack
from typing import Dict, List, Optional

from .. import __version__
from ..backends import open_backend
from ..bundle import Bundle, Locate
from ..common.errors import EdgesrError
from ..common.limits import check_size, check_tensor
from ..common.sizes import DEFAULT_SIZE, Size
from .budget import Budget, choose_budget, judge, require_checkable
from .telemetry import PowerMeter, describe_board, peak_memory_mb
from .trial import Report, Trial

WARMUP_FRAMES = 10
NO_BUDGET = Budget()


def bench(
    locate: Locate,
    model: str,
    size: Optional[Size] = None,
    frames: int = 100,
    vs: Optional[str] = None,
    target: Optional[str] = None,
    backend: str = "auto",
    threads: Optional[int] = None,
    fps: Optional[float] = None,
    max_params: Optional[int] = None,
) -> Report:
    """Find the models, with their costs at the size that suits both, and `measure` them."""
    budget = choose_budget(target, fps, max_params)  # A mistake should not wait for an export.
    found = {name: locate(name, None) for name in (model, vs) if name is not None}
    size = _choose_size(size, list(found.values()))
    sized = {name: _with_costs(bundle, locate(name, size), size) for name, bundle in found.items()}
    rival = sized.get(vs or "")
    return measure(sized[model], size, frames, rival, budget, backend, threads)


def _choose_size(asked: Optional[Size], bundles: List[Bundle]) -> Size:
    """A bundle or ONNX file may have a size of its own, which then holds for both models."""
    return asked or next((bundle.size for bundle in bundles if bundle.size), DEFAULT_SIZE)


def _with_costs(found: Bundle, counted: Bundle, size: Size) -> Bundle:
    if found.size or counted.size in (None, size):
        return counted
    # It was counted at the padded size, which is what the backend will run.
    costs = counted.graph("model")
    graph = found.graph("model")._replace(
        macs=costs.macs, traffic_bytes=costs.traffic_bytes, layers=costs.layers
    )
    return found._replace(params=counted.params, graphs={"model": graph})


def measure(
    bundle: Bundle,
    size: Optional[Size] = None,
    frames: int = 100,
    vs: Optional[Bundle] = None,
    budget: Budget = NO_BUDGET,
    backend: str = "auto",
    threads: Optional[int] = None,
) -> Report:
    """Time each graph from array to array. Returns the JSON of `bench`; see docs/jetson.md."""
    bundles = [bundle, vs] if vs else [bundle]
    size = _choose_size(size, bundles)
    _check_request(bundles, size, frames)
    require_checkable(bundle, size, budget)

    with ExitStack() as stack:
        trials = [
            {
                name: Trial(
                    stack.enter_context(open_backend(each, name, backend, threads)),
                    size,
                )
                for name in each.graphs
            }
            for each in bundles
        ]
        for name in bundle.graphs:
            _interleave([graphs[name] for graphs in trials], frames)
        board = describe_board()  # While the clocks and temperatures are still those under load.
        report, *rivals = [_model_report(*pair) for pair in zip(bundles, trials)]

    for rival in rivals:
        rival["speedups"] = {
            name: rival["graphs"][name]["latency_ms"]["p50"] / graph["latency_ms"]["p50"]
            for name, graph in report["graphs"].items()
        }
        rival["speedup"] = min(rival["speedups"].values())
    return {
        **report,
        "size": list(size),
        "frames": frames,
        "peak_memory_mb": peak_memory_mb(),
        "board": board,
        "vs": rivals[0] if rivals else None,
        "software": {"edgesr": __version__, "python": platform.python_version()},
        **judge(report, bundle, size, budget),
    }


def _check_request(bundles: List[Bundle], size: Size, frames: int) -> None:
    width, height = size
    check_size(width, height, "--size")
    if frames < 1:
        raise EdgesrError("--frames must be at least 1.")
    for bundle in bundles:
        if bundle.size not in (None, (width, height)):
            raise EdgesrError(
                "{} takes only {}x{}, so it cannot be timed at {}x{}. "
                "Export it at that --size.".format(bundle.name, *(bundle.size or ()), *size)
            )
        if bundle.graphs.keys() != bundles[0].graphs.keys():
            raise EdgesrError("--vs: give two picture models or two codecs, not one of each.")
        check_tensor((3, height * bundle.scale, width * bundle.scale), "--size")


def _interleave(trials: List[Trial], frames: int) -> None:
    """Take turns frame by frame, so that heat and other programs weigh on each model alike."""
    for trial in trials:
        for _ in range(min(WARMUP_FRAMES, frames)):
            trial.infer()
    with PowerMeter() as meter:
        for _ in range(frames):
            for trial in trials:
                trial.time_frame()
    if len(trials) == 1:  # The meter is too slow to tell two models apart.
        trials[0].watts = meter.mean_watts
    for trial in trials:
        for _ in range(frames if trial.queues_work else 0):
            trial.time_stages()


def _model_report(bundle: Bundle, trials: Dict[str, Trial]) -> Report:
    graphs = {name: trial.report() for name, trial in trials.items()}
    # A codec's sides run on different machines, so the slower one sets its rate.
    slowest = min(graphs.values(), key=lambda graph: graph["fps"])
    return {
        "model": bundle.name,
        "model_id": bundle.model_id,
        "family": bundle.family,
        "params": bundle.params,
        "backend": next(iter(trials.values())).backend.description,
        "latency_ms": slowest["latency_ms"],
        "fps": slowest["fps"],
        "graphs": graphs,
    }
