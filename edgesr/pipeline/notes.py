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


def pruning_notes(entry: dict[str, Any], named: bool = True) -> Iterator[str]:
    """`named` lists the layers that stayed whole, where otherwise they are only counted."""
    for reason, names in entry["left"].items():
        more = f" and {len(names) - NAMED_LAYERS} more" if len(names) > NAMED_LAYERS else ""
        which = f": {', '.join(names[:NAMED_LAYERS])}{more}" if named else ""
        count, each = ("One layer", "it") if len(names) == 1 else (f"{len(names)} layers", "each")
        yield f"{count} stayed whole, since {each} {reason}{which}."
    if "share_on_added" in entry:
        yield (
            f"{entry['share_on_added']:.0%} of the removed channels were ones that had been added "
            "to the shipped weights."
        )
    if entry["refitted_rounds"]:
        rounds = " in {refitted_rounds} of {rounds} rounds".format(**entry) * (entry["rounds"] > 1)
        yield f"Solving the remaining weights by least squares helped{rounds}."


def _unimproved(entry: dict[str, Any]) -> Iterator[str]:
    totals = [sum(point.values()) - point["step"] for point in entry["curve"]]
    if entry["steps"] and totals[0] >= max(totals) - 1e-9:
        yield "No step validated better than the start, so the first weights were kept."
