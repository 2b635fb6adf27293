"""What a run's lineage entry says, in sentences for the terminal and the report."""

from collections.abc import Iterator
from typing import Any

NAMED_LAYERS = 8


def training_notes(entry: dict[str, Any]) -> Iterator[str]:
    if name := entry["started_from"]:
        widened = ", widened back to its recipe so that it can be pruned again"
        yield f"It started from {name}{widened if entry['shipped_widths'] else ''}."
    else:
        yield "It started from random weights."
    yield from _unimproved(entry)
    if entry.get("beta_term") is False:
        yield "An imported model has no CSFE embedding, so the loss had no beta term."


def pruning_notes(entry: dict[str, Any]) -> Iterator[str]:
    for reason, names in entry["left"].items():
        more = f" and {len(names) - NAMED_LAYERS} more" if len(names) > NAMED_LAYERS else ""
        yield f"Left whole, since each {reason}: {', '.join(names[:NAMED_LAYERS])}{more}."
    if "share_on_added" in entry:
        yield (
            f"{entry['share_on_added']:.0%} of the removed channels were ones that had been added "
            "to the shipped weights."
        )
    if entry["refitted_rounds"]:
        rounds = "{refitted_rounds} of {rounds}".format(**entry)
        yield f"A least-squares refit validated better, and was kept, in {rounds} rounds."


def _unimproved(entry: dict[str, Any]) -> Iterator[str]:
    totals = [sum(point.values()) - point["step"] for point in entry["curve"]]
    if entry["steps"] and totals[0] >= max(totals) - 1e-9:
        yield "No step validated better than the start, so the first weights were kept."
