"""What a graph should take on the original Jetson Nano in FP16 at full power. Not a measurement.

The rates come from published latencies of other networks; docs/jetson.md shows the comparison.
"""

from typing import Tuple

WIDE_MACS_PER_MS = 160e6
NARROW_MACS_PER_MS = 70e6
FITTED_MACS_PER_MS = 148e6
BYTES_PER_MS = 12.8e6  # Half the memory's peak: an assumption.


def estimate_nano_ms(macs: int, traffic_bytes: int) -> Tuple[float, float]:
    """The fast and the slow end of the range. `traffic_bytes` is FP16 activation traffic."""
    bound_by_arithmetic = macs / NARROW_MACS_PER_MS
    bound_by_memory = macs / FITTED_MACS_PER_MS + traffic_bytes / BYTES_PER_MS
    return macs / WIDE_MACS_PER_MS, max(bound_by_arithmetic, bound_by_memory)
