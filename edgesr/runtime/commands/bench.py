"""`bench`: latency, memory and power, and the verdict against a board's budget."""

from typing import Any, Dict, Iterator, Optional

import typer

from ..bench.boards import BOARDS, CPU_SLOWDOWN
from .options import BACKEND, JSON, MODEL, THREADS, locator, optional_size, print_json

TARGET = typer.Option(
    None, "--target", metavar="BOARD", help=f"The board to judge for: {' or '.join(BOARDS)}."
)
FPS = typer.Option(
    None, "--fps", metavar="N", help="The frame rate to reach. Default: the target's."
)
MAX_PARAMS = typer.Option(
    None, "--max-params", metavar="N", help="The most parameters allowed. Default: the target's."
)


def bench(
    ctx: typer.Context,
    model: str = MODEL,
    vs: Optional[str] = typer.Option(
        None, "--vs", metavar="MODEL", help="A second model, timed in turns with the first."
    ),
    target: Optional[str] = TARGET,
    fps: Optional[float] = FPS,
    max_params: Optional[int] = MAX_PARAMS,
    size: Optional[str] = typer.Option(
        None, "--size", metavar="WxH", help="The input size. Default: the bundle's, or 320x180."
    ),
    frames: int = typer.Option(100, "--frames", min=1, max=10**6, help="Frames to time."),
    backend: str = BACKEND,
    threads: Optional[int] = THREADS,
    as_json: bool = JSON,
) -> None:
    """Time a model, and check it against a budget."""
    from ..bench.timing import bench as time_models

    options = optional_size(size), frames, vs, target, backend, threads, fps, max_params
    report = time_models(locator(ctx), model, *options)
    if as_json:
        print_json(report)
    else:
        typer.echo("\n".join(describe(report)))
    if report["verdict"] in ("fail", "estimated-fail"):
        raise typer.Exit(1)


def describe(report: Dict[str, Any]) -> Iterator[str]:
    """The report of `measure` as lines for people."""
    yield "Input {}x{}, {} frames after warm-up".format(*report["size"], report["frames"])
    yield from _model_lines(report)
    if report["vs"]:
        yield from _model_lines(report["vs"])
    yield ""
    for name, ratio in (report["vs"] or {}).get("speedups", {}).items():
        side = "" if name == "model" else f" ({name})"
        yield f"{report['model']} runs {ratio:.2f}x as fast as {report['vs']['model']}{side}"
    if report["peak_memory_mb"]:
        yield f"Peak memory of this process: {report['peak_memory_mb']:.0f} MB"
    if report["board"]:
        yield from _board_lines(report["board"])
    yield from verdict_lines(report)


def verdict_lines(report: Dict[str, Any]) -> Iterator[str]:
    """What an estimate rests on, the checks, the verdict, and the way out of a failure."""
    if report["published"]:
        title = BOARDS[report["target"]].title
        yield f"As a check on the estimate, published FP16 times of other networks on the {title}:"
    for timing in report["published"]:
        yield (
            "  {network}, {gmacs:g} GMAC: {latency_ms:g} ms, where the estimate is "
            "{estimate_ms[0]:.1f} to {estimate_ms[1]:.1f}; from {source}"
        ).format(**timing)
    for check in report["checks"]:
        value, limit = (round(check[key], 1) for key in ("value", "limit"))
        side = "within" if check["ok"] else "over"
        yield f"{check['name']}: {value:,}, {side} the limit of {limit:,}"
    if report["verdict"]:
        estimated = report["verdict"].startswith("estimated")
        note = " (this machine is not that board)" if estimated else ""
        yield f"Verdict for {report['target'] or 'this machine'}: {report['verdict']}{note}"
    if report["largest_size"]:
        yield "The largest frame that would fit the time is about {}x{}.".format(
            *report["largest_size"]
        )
    elif any(check["name"].endswith(" ms") and not check["ok"] for check in report["checks"]):
        yield "No frame is small enough. Use a lower --fps, or a model with fewer layers."


def estimate_lines(costs: Dict[str, Any]) -> Iterator[str]:
    """The estimates of a `cost_report`."""
    for target, (fast, slow) in costs["estimates_ms"].items():
        digits = int(slow < 10)
        ms = f"{fast:.{digits}f} to {slow:.{digits}f} ms"
        yield f"{BOARDS[target].title} estimate, not measured: {ms}"


def _model_lines(model: Dict[str, Any]) -> Iterator[str]:
    params = "" if model["params"] is None else f", {model['params']:,} parameters"
    yield f"\n{model['model']}{params}: {model['backend']}"
    for name, graph in model["graphs"].items():
        yield f"  {name + ', ms':<14}{'p50':>9}{'p95':>9}{'p99':>9}{'per second':>12}"
        for stage, ms in [*graph["stages_ms"].items(), ("whole frame", graph["latency_ms"])]:
            times = "".join(f"{ms[rank]:9.2f}" for rank in ("p50", "p95", "p99"))
            yield f"  {stage.replace('_', ' '):<14}{times}{1000 / max(ms['mean'], 1e-6):12.1f}"
        if graph["watts"]:
            yield f"  {graph['watts']:.2f} W, {graph['joules_per_frame']:.3f} J a frame"
        if graph["gmacs"] is not None:
            layers = f" in {graph['layers']} layers" if graph["layers"] else ""
            yield f"  {graph['gmacs']:.2f} GMAC{layers}"
            yield from (f"  {line}" for line in estimate_lines(graph))
            yield from _flow_lines(graph)


def _flow_lines(graph: Dict[str, Any]) -> Iterator[str]:
    flow_ms = graph["flow_estimate_ms"]
    if flow_ms:
        yield f"  Flow on a board, assumed to take {CPU_SLOWDOWN} times as long: {flow_ms:.0f} ms"
        sums = (
            f"{BOARDS[target].title} {slow + flow_ms:.0f} ms"
            for target, (_, slow) in graph["estimates_ms"].items()
        )
        yield f"  Flow and model one after the other, not measured: up to {', '.join(sums)}"


def _board_lines(board: Dict[str, Any]) -> Iterator[str]:
    clocks = board["clocks"]
    facts = [
        ("L4T {}", board["l4t"]),
        ("power mode {}", board["power_mode"]),
        ("GPU {:.0f} MHz", clocks["gpu_mhz"]),
        ("CPU {:.0f} MHz", clocks["cpu_mhz"]),
        ("hottest sensor {:.0f} C", max(board["temperatures_c"].values(), default=None)),
        ("{:.0f} MB in use with the GPU's", board["memory_used_mb"]),
    ]
    known = [text.format(value) for text, value in facts if value is not None]
    yield ", ".join([board["name"], *known])
    if clocks["pinned"] is False:
        yield "The clocks are not pinned: `sudo jetson_clocks` gives steadier times."
