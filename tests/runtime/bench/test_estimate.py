import csv
from pathlib import Path

import pytest

from edgesr.runtime.bench.estimate import estimate_nano_ms


def test_the_slow_end_is_the_worse_of_arithmetic_and_memory():
    assert estimate_nano_ms(2_800_000_000, 0) == pytest.approx((17.5, 40))
    assert estimate_nano_ms(1_480_000_000, 512_000_000) == pytest.approx((9.25, 10 + 40))


def test_the_range_covers_published_latencies_as_the_docs_say():
    with (Path(__file__).parents[2] / "data" / "nano_latencies.csv").open() as table:
        rows = list(csv.DictReader(table))
    faster, slower = [], []
    for row in rows:
        fast, slow = estimate_nano_ms(round(float(row["gmacs"]) * 1e9), 0)
        measured = float(row["latency_ms"])
        faster += [measured / fast] if measured < fast else []
        slower += [row["model"]] if measured > slow else []
    assert (len(rows), len(faster), slower) == (28, 8, ["alexnet"])
    assert min(faster) > 0.81
