"""`bench`: latency, memory and power, and the verdict against a board's budget."""

from typing import Any, Dict, Iterator, Optional

import typer

from .options import BACKEND, JSON, MODEL, THREADS, locator, optional_size, print_json


def bench(
    ctx: typer.Context,
    model: str = MODEL,
    vs: Optional[str] = typer.Option(
        None, "--vs", metavar="MODEL", help="A second model, timed in turns with the first."
    ),
    target: Optional[str] = typer.Option(
        None, "--target", help="jetson-nano: at most 2.1M parameters, and p95 under 50 ms."
    ),
    size: Optional[str] = typer.Option(
        None, "--size", metavar="WxH", help="The input size. Default: the bundle's, or 320x180."
    ),
    frames: int = typer.Option(100, "--frames", min=1, max=10**6, help="Frames to time."),
    backend: str = BACKEND,
    threads: Optional[int] = THREADS,
    as_json: bool = JSON,
) -> None:
    """Time a model, and check it against a board's budget."""
    from ..bench.timing import bench as time_models

    options = optional_size(size), frames, vs, target, backend, threads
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
    for check in report["checks"]:
        outcome = "ok" if check["ok"] else "over"
        yield f"{check['name']}: {round(check['value'], 1):,} against {check['limit']:,}, {outcome}"
    if report["verdict"]:
        estimated = report["verdict"].startswith("estimated")
        note = " (this machine is not that board)" if estimated else ""
        yield f"Verdict for {report['target']}: {report['verdict']}{note}"


def _model_lines(model: Dict[str, Any]) -> Iterator[str]:
    params = "" if model["params"] is None else f", {model['params']:,} parameters"
    yield f"\n{model['model']}{params}: {model['backend']}"
    for name, graph in model["graphs"].items():
        yield f"  {name + ', ms':<14}{'p50':>9}{'p95':>9}{'p99':>9}{'per second':>12}"
        for stage, ms in [*graph["stages_ms"].items(), ("whole frame", graph["latency_ms"])]:
            times = "".join(f"{ms[rank]:9.2f}" for rank in ("p50", "p95", "p99"))
            yield f"  {stage.replace('_', ' '):<14}{times}{1000 / ms['mean']:12.1f}"
        if graph["watts"]:
            yield f"  {graph['watts']:.2f} W, {graph['joules_per_frame']:.3f} J a frame"
        if graph["nano_estimate_ms"]:
            yield "  {:.2f} GMAC; Jetson Nano estimate, not measured: {:.0f} to {:.0f} ms".format(
                graph["gmacs"], *graph["nano_estimate_ms"]
            )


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
