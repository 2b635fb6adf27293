"""Showing that a build, which takes minutes on a Nano, is still going."""

import logging
import signal
import threading
import time
from contextlib import ExitStack, contextmanager
from typing import Any, Dict, Iterator, List

log = logging.getLogger(__name__)

REPORT_SECONDS = 20.0


@contextmanager
def reporting(trt: Any, config: Any) -> Iterator[None]:
    """Log the time spent, and from TensorRT 9 on also the step that the builder has reached."""
    phases: Dict[str, List[int]] = {}
    started, finished = time.monotonic(), threading.Event()

    def report() -> None:
        while not finished.wait(REPORT_SECONDS):
            steps = [f"; {name}, {n} of {total}" for name, (n, total) in list(phases.items())]
            log.info("Still building after %.0f s%s.", time.monotonic() - started, "".join(steps))

    with ExitStack() as stack:
        if hasattr(config, "progress_monitor"):
            config.progress_monitor = monitor = _monitor(trt, phases)
            stack.enter_context(_passing_on_ctrl_c(monitor))
        reporter = threading.Thread(target=report, daemon=True)
        reporter.start()
        stack.callback(reporter.join)
        stack.callback(finished.set)
        yield


@contextmanager
def _passing_on_ctrl_c(monitor: Any) -> Iterator[None]:
    """Python would raise it inside the monitor's next call, where TensorRT drops exceptions."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGINT, lambda *_: setattr(monitor, "interrupted", True))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)
    if monitor.interrupted:
        raise KeyboardInterrupt


def _monitor(trt: Any, phases: Dict[str, List[int]]) -> Any:
    """An object through which TensorRT keeps each open phase's steps, done and in all."""

    class Monitor(trt.IProgressMonitor):
        interrupted = False

        def phase_start(self, name: str, parent: str, steps: int) -> None:
            phases[name] = [0, steps]

        def step_complete(self, name: str, step: int) -> bool:
            phases.get(name, [0])[0] = step + 1
            return not self.interrupted

        def phase_finish(self, name: str) -> None:
            phases.pop(name, None)

    return Monitor()
