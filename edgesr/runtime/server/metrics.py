"""The server's Prometheus metrics."""

from typing import Iterator, Optional

from prometheus_client import CollectorRegistry, Counter, Histogram, Info, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from ..inference.restorer import Restorer
from ..streaming.loop import Tally

SECONDS = (0.005, 0.01, 0.02, 0.033, 0.05, 0.075, 0.1, 0.2, 0.5, 1, 2, 5, 15, 60)


class Metrics:
    def __init__(self, restorer: Restorer, tally: Optional[Tally]) -> None:
        self.registry = registry = CollectorRegistry()
        self.uploads = Counter(
            "edgesr_uploads", "Uploads, by HTTP status.", ["status"], registry=registry
        )
        self.upload_seconds = Histogram(
            "edgesr_upload_seconds",
            "From a whole upload to its restored picture, queueing included.",
            buckets=SECONDS,
            registry=registry,
        )
        self.frame_seconds = Histogram(
            "edgesr_frame_seconds",
            "From the capture of a live frame to its restoration.",
            buckets=SECONDS,
            registry=registry,
        )
        Info("edgesr_model", "What is running.", registry=registry).info(
            {"name": restorer.bundle.name, "backend": restorer.description}
        )
        ProcessCollector(registry=registry)
        self._tally = tally
        registry.register(self)

    def collect(self) -> Iterator[Metric]:
        """The loop's totals, read when they are asked for."""
        if self._tally is None:
            return
        yield CounterMetricFamily("edgesr_frames", "Live frames restored.", self._tally.frames)
        yield CounterMetricFamily(
            "edgesr_frames_failed", "Live frames skipped, as for NaN output.", self._tally.failed
        )
        for name, value in self._tally.source.counters().items():
            if name == "bitrate":
                yield GaugeMetricFamily("edgesr_source_bits_per_second", "Of the last 3 s.", value)
                continue
            meaning = f"The live source's count of: {name.replace('_', ' ')}."
            yield CounterMetricFamily(f"edgesr_source_{name}", meaning, value)
