"""Running the application on waitress, in the background."""

import logging
import socket
import threading
from contextlib import contextmanager
from typing import Any, Dict, Iterator

from waitress import create_server, wasyncore

from ..common.errors import EdgesrError
from ..common.limits import MAX_UPLOAD_BYTES
from .app import Service
from .connections import MAX_CONNECTIONS, SEND_BUFFER_BYTES, STALLED_S, Connection, close_stalled

IDLE_S = 30
FINISH_S = 10


@contextmanager
def listen(service: Service, host: str, port: int) -> Iterator[str]:
    """Serve until the block ends, and yield the address. Port 0 takes a free one."""
    host = host.strip("[]")
    sockets: Dict[int, Any] = {}
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # it warns of each busy moment
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    try:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind((host, port))
    except OSError as error:
        listener.close()
        raise EdgesrError(
            f"Cannot listen on {host} port {port}: {error.strerror}. Change --host or --port."
        ) from error
    server = create_server(
        service.app,
        sockets,
        sockets=[listener],
        threads=service.threads,
        connection_limit=service.threads + 2 * MAX_CONNECTIONS,
        max_request_body_size=MAX_UPLOAD_BYTES,
        channel_timeout=IDLE_S,
        outbuf_overflow=4 * 2**20,  # a 720p PNG need not pass through a temporary file
        outbuf_high_watermark=SEND_BUFFER_BYTES,
        cleanup_interval=1,
        recv_bytes=2**18,
        asyncore_use_poll=True,
        ident="edgesr",
    )
    close_idle = server.maintenance

    def maintain(now: float) -> None:
        close_idle(now)
        close_stalled(server, STALLED_S if service.view.open else 1)

    server.channel_class, server.maintenance = Connection, maintain
    thread = threading.Thread(target=server.run, daemon=True)
    thread.start()
    try:
        name = f"[{host}]" if ":" in host else host
        yield f"http://{name}:{listener.getsockname()[1]}"
    finally:
        service.view.close()
        server.task_dispatcher.shutdown(timeout=FINISH_S)
        server.trigger.pull_trigger(lambda: wasyncore.close_all(sockets))
        thread.join(FINISH_S)
