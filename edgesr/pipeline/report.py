"""The pipeline's report: one HTML file that needs no other."""

from collections.abc import Iterator
from importlib.resources import files
from statistics import fmean
from typing import Any

from jinja2 import Template

from edgesr.pipeline.measure import SHOWN_LINK, Tile
from edgesr.pipeline.notes import pruning_notes, training_notes
from edgesr.runtime.bench.boards import BOARDS
from edgesr.training.judging import NOTICEABLE_DB, summary

Report = dict[str, Any]


def _mean_db(stage: Report, key: str = "psnr_db") -> float:
    return fmean(stage[key].values())


def _label(name: str, stage: Report) -> str:
    return name if name in ("distilled", "pruned") else f"{name} ({stage['name']})"


def _quality_rows(report: Report) -> list[list[str]]:
    stages = report["stages"]
    scores = {_label(name, stage): stage["psnr_db"] for name, stage in stages.items()}
    scores = {"bicubic": stages["pruned"]["bicubic_psnr_db"], **scores}
    rows = [[name, *(f"{db:.2f}" for db in each.values())] for name, each in scores.items()]
    return [["", *scores["bicubic"]], *rows]


def _cost_rows(report: Report) -> list[list[str]]:
    target = report["bench"]["target"] or "jetson-nano"
    rows = [["", "parameters", "GMAC", "ms here", f"ms on {BOARDS[target].title}, estimated"]]
    for name, stage in report["stages"].items():
        estimate = (stage["estimates_ms"] or {}).get(target)
        rows.append(
            [
                _label(name, stage),
                f"{stage['params']:,}",
                f"{stage['gmacs']:.2f}" if estimate else "",
                f"{stage['latency_ms']:.1f}",
                "{:.0f} to {:.0f}".format(*estimate) if estimate else "",
            ]
        )
    return rows


def stage_rows(report: Report) -> list[list[str]]:
    """The table of stages for a terminal, with its heading."""
    (head, bicubic, *quality), (cost_head, *costs) = _quality_rows(report), _cost_rows(report)
    return [
        ["", *(f"{name}, dB" for name in head[1:]), *cost_head[1:]],
        [*bicubic, *[""] * len(cost_head[1:])],
        *([*left, *right[1:]] for left, right in zip(quality, costs, strict=True)),
    ]


def conclusions(report: Report) -> Iterator[str]:
    """How the pruned model's quality stands, in plain words."""
    stages = report["stages"]
    ours = _mean_db(stages["pruned"])
    gains = {"bicubic": ours - _mean_db(stages["pruned"], "bicubic_psnr_db")}
    for name in ("original", "shipped"):
        if name in stages:
            gains[f"the {name} {stages[name]['name']}"] = ours - _mean_db(stages[name])
    yield summary(gains)
    if _is_behind_shipped(stages):
        yield f"Use {stages['shipped']['name']} instead, or train for longer on more pictures."


def _is_behind_shipped(stages: Report) -> bool:
    shipped = stages["shipped" if "shipped" in stages else "pruned"]
    return _mean_db(stages["pruned"]) < _mean_db(shipped) - NOTICEABLE_DB


def _change(before: Report, after: Report) -> str:
    """What one stage did to quality, size and latency."""
    return (
        f"Mean PSNR went from {_mean_db(before):.2f} to {_mean_db(after):.2f} dB, the parameters "
        f"from {before['params']:,} to {after['params']:,}, and a frame here from "
        f"{before['latency_ms']:.1f} to {after['latency_ms']:.1f} ms."
    )


def render_report(report: Report, pictures: list[list[Tile]]) -> str:
    stages, runs, bench = report["stages"], report["runs"], report["bench"]
    told = {"prune": [_change(stages.get("distilled") or stages["original"], stages["pruned"])]}
    told["prune"] += pruning_notes(runs["prune"], named=False)
    if "distill" in runs:
        change = _change(stages["teacher"], stages["distilled"])
        told["distill"] = [f"From teacher to student: {change[0].lower()}{change[1:]}"]
        told["distill"] += training_notes(runs["distill"])
    links = list(stages["pruned"]["psnr_db"])
    template = Template((files(__package__) / "report.html").read_text("utf-8"), autoescape=True)
    return template.render(
        quality=_quality_rows(report),
        costs=_cost_rows(report),
        conclusions=list(conclusions(report)),
        told=told,
        behind=_is_behind_shipped(stages),
        board=f"the {BOARDS[bench['target']].title}" if bench["target"] else "this machine",
        links=links,
        shown=SHOWN_LINK if SHOWN_LINK in links else links[0],
        pictures=pictures,
        **report,
    )
