"""Keeping slow clients from taking the places of the others."""

import socket
import time
from collections import Counter
from typing import Any

from waitress.channel import HTTPChannel

MAX_CONNECTIONS = 256
"""Each may also hold a spooled upload, and a process may have only 1,024 files open."""
STALLED_S = 10.0
SEND_BUFFER_BYTES = 2**18
"""What may wait for a slow viewer, in the kernel and again in waitress. More would be delay."""


class Connection(HTTPChannel):
    """When the server is full, a new connection takes the place of one that keeps it waiting."""

    def __init__(self, server: Any, sock: socket.socket, *rest: Any, **named: Any) -> None:
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, SEND_BUFFER_BYTES)
        waiting = [each for each in server.active_channels.values() if not each.requests]
        if len(waiting) >= MAX_CONNECTIONS:
            of_host = Counter(each.addr[0] for each in waiting)
            min(
                waiting, key=lambda c: (-of_host[c.addr[0]], c.megabytes, c.creation_time)
            ).handle_close()
        super().__init__(server, sock, *rest, **named)

    @property
    def megabytes(self) -> int:
        """Of the upload under way. One that has come far is the last to be dropped."""
        return int(self.request.body_bytes_received) // 2**20 if self.request else 0


def close_stalled(server: Any, patience_s: float) -> None:
    """Close connections that have stopped reading. waitress would wait for them for ever."""
    for each in list(server.active_channels.values()):
        if each.total_outbufs_len and time.time() - each.last_activity >= patience_s:
            each.handle_close()
