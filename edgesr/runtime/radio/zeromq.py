"""Bare complex64 samples over ZeroMQ, as GNU Radio's stream blocks carry them.

As there, the side that sends binds and the side that receives connects.
"""

import logging
import threading
import time
from contextlib import suppress
from typing import Any, Callable, Dict, Optional

import numpy as np

from ..common.errors import EdgesrError

log = logging.getLogger(__name__)

SAMPLE = np.dtype("<c8")
MESSAGE_SAMPLES = 8192
MAX_MESSAGE_BYTES = 64 * 2**20
POLL_MS = 100
LINGER_MS = 30_000
"""How long a finished sender waits for its last messages to be taken."""


class Rate:
    """Frames a second from the first to the last, without the wait for the other side."""

    def __init__(self) -> None:
        self._frames, self._first, self._last = 0, 0.0, 0.0

    def tick(self) -> None:
        self._last = time.perf_counter()
        self._frames, self._first = self._frames + 1, self._first or self._last

    def summary(self) -> Dict[str, float]:
        span = self._last - self._first
        return {"fps": round((self._frames - 1) / span, 2)} if span else {}


class _Socket:
    def __init__(self, spec: str, kind: str, options: Dict[str, Any], advice: str) -> None:
        try:
            import zmq
        except ImportError as error:
            raise EdgesrError(
                f"{spec} needs pyzmq. Run `pip install pyzmq`, or on a Jetson setup.sh."
            ) from error
        self.name, self._again, self._context = spec, zmq.Again, zmq.Context()
        self._socket = self._context.socket(getattr(zmq, kind))
        for option, value in {"SNDTIMEO": POLL_MS, "RCVTIMEO": POLL_MS, **options}.items():
            self._socket.setsockopt(getattr(zmq, option), value)
        attach: Callable[[str], Any] = self._socket.connect
        if kind in ("XPUB", "PUSH"):
            attach = self._socket.bind
        try:
            attach(spec.replace("tcp://localhost:", "tcp://127.0.0.1:"))  # bind takes no names
        except zmq.ZMQError as error:
            self._context.destroy(0)
            raise EdgesrError(
                f"Cannot use {spec}: {zmq.strerror(error.errno or 0)}. {advice}"
            ) from error


class Transmitter(_Socket):
    """Waits for a first listener, and then goes no faster than its listeners take the samples."""

    def __init__(self, spec: str, push: bool, stop: threading.Event) -> None:
        options = {"SNDHWM": 8} if push else {"SNDHWM": 8, "XPUB_NODROP": 1}
        advice = "Give an address of this machine and a free port, like tcp://127.0.0.1:5555."
        super().__init__(spec, "PUSH" if push else "XPUB", options, advice)
        self._stop, self._heard = stop, push
        block = "PULL" if push else "SUB"
        log.info("Waiting on %s for `receive` or a ZMQ %s Source.", spec, block)

    def send(self, samples: np.ndarray) -> bool:
        """False if `stop` was set before the samples were gone."""
        while not (self._heard or self._stop.is_set()):
            self._heard = bool(self._socket.poll(POLL_MS))  # a subscription
        start = 0
        while start < len(samples) and not self._stop.is_set():
            with suppress(self._again):
                self._socket.send(samples[start : start + MESSAGE_SAMPLES].tobytes())
                start += MESSAGE_SAMPLES
        return start >= len(samples)

    def close(self) -> None:
        self._context.destroy(POLL_MS if self._stop.is_set() else LINGER_MS)


class Listener(_Socket):
    """Connects when the other side appears, and again whenever it comes back."""

    def __init__(self, spec: str, pull: bool) -> None:
        options: Dict[str, Any] = {"RCVHWM": 32, "MAXMSGSIZE": MAX_MESSAGE_BYTES}
        if not pull:
            options["SUBSCRIBE"] = b""
        advice = "Give the sender's address, like tcp://127.0.0.1:5555."
        super().__init__(spec, "PULL" if pull else "SUB", options, advice)
        log.info("Listening to %s for `send` or a ZMQ %s Sink.", spec, "PUSH" if pull else "PUB")

    def receive(self) -> Optional[np.ndarray]:
        """The next message's samples, or None after POLL_MS without one."""
        try:
            message = self._socket.recv_multipart()[-1]  # a filter key is a part of its own
        except self._again:
            return None
        if len(message) % SAMPLE.itemsize:
            raise EdgesrError(
                f"{self.name} sent a message of {len(message)} bytes, which is not complex64 "
                "samples. Set the block's type to complex, and Pass Tags to No."
            )
        return np.frombuffer(message, SAMPLE)

    def close(self) -> None:
        self._context.destroy(0)
