"""What `run`, `send` and `receive` share: opening the sink, looping, and the report."""

from typing import Any, Callable, Dict, Optional, Tuple, TypeVar

from ..bundle import Bundle
from ..common.sizes import Size
from ..media.frames import Sink, Source, Work
from .loop import Stop, run_loop, stop_on_signals

Report = Dict[str, Any]
_Sink = TypeVar("_Sink", bound=Sink)

OUTPUT_SIZE = (1280, 720)


def live_size(bundle: Bundle) -> Size:
    """The box for live frames: the bundle's size, or else what the model enlarges to 720p."""
    return bundle.size or (OUTPUT_SIZE[0] // bundle.scale, OUTPUT_SIZE[1] // bundle.scale)


def stream(
    source: Source,
    work: Work,
    open_sink: Callable[[Stop], _Sink],
    frames: Optional[int],
    prepare: Optional[Work] = None,
) -> Tuple[Report, _Sink]:
    """Pass `source` through `work` until it ends, or a signal comes. Returns the closed sink too.

    The report's `signal` is the number of the one that cut a file short, or 0.
    """
    with stop_on_signals() as stop, open_sink(stop) as sink:
        tally = run_loop(source, work, sink, stop, frames, progress=True, prepare=prepare)
        sink.whole = sink.whole and (tally.finished or tally.frames == frames)
    signal = 0 if source.live or tally.finished else stop.signal
    return {"source": source.name, **tally.summary(), "signal": signal}, sink
