"""The picture link: small frames over UDP, never resent. What is lost stays zero."""

import logging
import os
import select
import socket
import time
from contextlib import suppress
from typing import Any, Dict, Optional, Tuple
from urllib.parse import urlsplit

from ..common.errors import EdgesrError
from .datagrams import HEADER, LATE_S, PAYLOAD, VERSION, Assembler, split_frame
from .frames import DEFAULT_FPS, BadFrame, Frame, Pacer, Sink, Source
from .intake import Intake
from .live import Feed, LiveSource
from .locations import Location

log = logging.getLogger(__name__)

BURST = 16
BURST_PAUSE_S = 0.001
"""A whole frame at once would overflow a default socket buffer."""
RECEIVE_BUFFER_BYTES = 4 * 2**20
BATCH = 1024
IDLE_S = 0.1


def _open_socket(where: Location) -> Tuple[socket.socket, Any]:
    """A UDP socket of the right family, and the address."""
    try:
        parts = urlsplit(where.text)
        if not (parts.hostname and parts.port):
            raise ValueError("it lacks a host or a port")
        found = socket.getaddrinfo(parts.hostname, parts.port, type=socket.SOCK_DGRAM)
    except (ValueError, OSError) as error:
        raise EdgesrError(
            f"Cannot use {where.text}: {error}. Give udp://HOST:PORT, like udp://127.0.0.1:5600."
        ) from error
    # A name such as localhost must mean the same address at both ends.
    family, kind, _, _, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
    return socket.socket(family, kind), address


class LinkSink(Sink):
    """Sends frames to udp://HOST:PORT. A file goes at `fps`, or else at its own rate."""

    def __init__(self, where: Location, source: Source, fps: Optional[float] = None) -> None:
        self._name = where.name
        self._socket, self._address = _open_socket(where)
        self._pacer = None if source.live else Pacer(fps or source.fps or DEFAULT_FPS)
        self._stream = int.from_bytes(os.urandom(4), "big")
        self._number = 0

    def write(self, frame: Frame) -> None:
        datagrams = split_frame(frame.data, self._stream, self._number)
        self._number += 1
        if self._pacer:
            self._pacer.wait()
        try:
            for count, datagram in enumerate(datagrams, 1):
                self._socket.sendto(datagram, self._address)
                if count % BURST == 0:
                    time.sleep(BURST_PAUSE_S)
        except OSError as error:  # a radio link comes and goes
            raise BadFrame(
                f"Cannot send to {self._name}: {error.strerror}. Check the network."
            ) from error

    def close(self) -> None:
        self._socket.close()


class LinkSource(LiveSource):
    """Listens on udp://HOST:PORT. Frames keep the size that they were sent at."""

    def __init__(self, where: Location) -> None:
        self._assembler = Assembler()
        self._socket, address = _open_socket(where)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, RECEIVE_BUFFER_BYTES)
        self._socket.setblocking(False)
        try:
            self._socket.bind(address)
        except OSError as error:
            self._socket.close()
            raise EdgesrError(
                f"Cannot listen on {where.text}: {error.strerror}. Give a free port and an address "
                "of this machine; 0.0.0.0 stands for all of them."
            ) from error
        super().__init__(where.name, self._receive, Intake(lost="black"))
        log.info("Listening for pictures on %s.", self.name)

    def counters(self) -> Dict[str, int]:
        link = self._assembler
        return {
            **super().counters(),
            "datagrams_received": link.received,
            "datagrams_lost": link.lost,
            "datagrams_ignored": link.ignored,
            "frames_lost": link.missed_frames,
        }

    def _receive(self) -> Feed:
        link, warned = self._assembler, False
        with self._socket:
            while True:
                select.select([self._socket], [], [], LATE_S / 4 if link.waiting else IDLE_S)
                now = time.monotonic()
                # Take all that has come before judging what is late: the delay may be ours.
                with suppress(BlockingIOError):
                    for _ in range(BATCH):
                        link.add(self._socket.recv(HEADER.size + PAYLOAD + 1), now)
                        if link.crowded:
                            break
                if link.newer_version and not warned:
                    warned = True
                    log.warning(
                        "A sender uses version %d of the picture link, and this edgesr reads "
                        "version %d. Upgrade edgesr here.",
                        *(link.newer_version, VERSION),
                    )
                yield from link.due(now)
                yield None
