"""The routes."""

import base64
import logging
import pkgutil
import threading
import time
from contextlib import ExitStack
from typing import Any, BinaryIO, Dict, Optional, Tuple, cast

from flask import Flask, Response, jsonify, request
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from werkzeug.exceptions import (
    BadRequest,
    HTTPException,
    InternalServerError,
    NotFound,
    ServiceUnavailable,
)

from ..backends import NonFiniteOutput
from ..common.errors import EdgesrError
from ..common.limits import MAX_UPLOAD_BYTES
from ..common.loss import BLACK, black_is_lost
from ..inference.restorer import Restorer
from ..media.frames import Frame
from ..streaming.loop import Tally
from ..streaming.restoring import restoring
from . import multipart
from .access import check_request
from .metrics import Metrics
from .uploads import Uploads
from .view import View

log = logging.getLogger(__name__)

FORMATS = {
    "png": "image/png",
    "jpg": "image/jpeg",
    "jpeg": "image/jpeg",
    "webp": "image/webp",
    "tiff": "image/tiff",
    "bmp": "image/bmp",
    "avif": "image/avif",
}
NO_LOSS = "none"
PAGE_FILES = {"index.html": "text/html", "page.js": "text/javascript", "page.css": "text/css"}
HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; img-src data: blob:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
WAITING_VIEWERS = 8
"""This many may hold a thread while they wait for a frame. More are answered at once."""
VIEWER_WAIT_S = 1.0
PLAYERS = 8
"""Each player of the stream holds a thread."""
FIRST_FRAME_WAIT_S = 5.0
RATE_WINDOW_S = 3.0


class Service:
    """The web application, and what it shares with the live loop. `tally` is that loop's."""

    def __init__(
        self,
        restorer: Restorer,
        tally: Optional[Tally],
        token: Optional[str],
        queue: int,
        lost: Optional[str] = None,
    ) -> None:
        self.view = View()
        self.threads = queue + WAITING_VIEWERS + PLAYERS + 4
        """Enough that health checks and refusals never wait behind uploads or viewers."""
        self._restorer = restorer
        self._work = restoring(restorer)
        self._lost = BLACK if black_is_lost(lost) else NO_LOSS
        self._needs_token = token is not None
        self._tally = tally
        self._uploads = Uploads(restorer, queue)
        self._metrics = Metrics(restorer, tally)
        self._viewers = threading.Semaphore(WAITING_VIEWERS)
        self._players = threading.Semaphore(PLAYERS)

        self.app = app = Flask("edgesr", static_folder=None, root_path="/", instance_path="/")
        app.config["MAX_CONTENT_LENGTH"] = MAX_UPLOAD_BYTES
        app.before_request(lambda: None if request.path == "/healthz" else check_request(token))
        app.after_request(self._finish)
        app.register_error_handler(HTTPException, _as_json)
        app.add_url_rule("/", "index", _page_file)
        app.add_url_rule("/static/<name>", "static", _page_file)
        app.add_url_rule("/restore", "restore", self._restore, methods=["POST"])
        app.add_url_rule("/status", "status", self._status)
        app.add_url_rule("/live", "live", self._live)
        app.add_url_rule("/live.jpg", "snapshot", self._snapshot)
        app.add_url_rule("/live.mjpg", "stream", self._stream)
        app.add_url_rule("/healthz", "health", self._health)
        app.add_url_rule("/metrics", "metrics", self._prometheus)

    def restore_frame(self, frame: Frame) -> Frame:
        """The live loop's work. Its sink is `view`."""
        restored = self._work(frame).data
        self._metrics.frame_seconds.observe(time.monotonic() - frame.captured)
        return frame._replace(data=(frame.data, restored))

    def _restore(self) -> Response:
        started, kind = time.monotonic(), request.args.get("format", "png").lower()
        if kind not in FORMATS:
            raise BadRequest(f"format must be one of {', '.join(FORMATS)}.")
        lost, previews = request.args.get("lost", self._lost), "previews" in request.args
        if lost not in (BLACK, NO_LOSS):
            raise BadRequest(f"lost must be {BLACK} or {NO_LOSS}.")
        try:
            files = self._uploads.restore(
                _uploaded(), f".{kind}", None if lost == NO_LOSS else lost, previews
            )
        except NonFiniteOutput as error:
            log.warning("An upload failed: %s", error)
            raise InternalServerError("The model gave NaN or infinity for this picture.") from error
        except EdgesrError as error:
            raise BadRequest(str(error)) from error
        self._metrics.upload_seconds.observe(time.monotonic() - started)
        if not previews:
            return Response(files["restored"], mimetype=FORMATS[kind])
        parts = [
            multipart.part(content, FORMATS[kind if name == "restored" else "png"], name)
            for name, content in files.items()
        ]
        form = f"multipart/form-data; boundary={multipart.BOUNDARY}"
        return Response(b"".join([*parts, multipart.END]), content_type=form)

    def _status(self) -> Dict[str, Any]:
        bundle, tally = self._restorer.bundle, self._tally
        live = tally and {"receiving": self.view.fresh, **tally.summary(RATE_WINDOW_S)}
        return {
            "model": bundle.name,
            "scale": bundle.scale,
            "backend": self._restorer.description,
            "source": tally and tally.source.name,
            "live": live,
            "lost": self._lost,
            "needs_token": self._needs_token,
            "max_upload_bytes": MAX_UPLOAD_BYTES,
        }

    def _live(self) -> Dict[str, Any]:
        """The status, and the newest frame unless that is number `seen`.

        A viewer asks again when it has shown the last one, so a slow one simply sees fewer.
        """
        may_wait = self._viewers.acquire(blocking=False)
        try:
            wait_s = VIEWER_WAIT_S if may_wait and self._tally else 0
            newest = self.view.newest(request.args.get("seen", 0, type=int), wait_s)
        finally:
            if may_wait:
                self._viewers.release()
        frame = newest and {
            "number": newest[0],
            "input": base64.b64encode(newest[1]).decode(),
            "output": base64.b64encode(newest[2]).decode(),
        }
        return {**self._status(), "frame": frame}

    def _snapshot(self) -> Response:
        return Response(self._newest_jpeg(0), mimetype="image/jpeg")

    def _newest_jpeg(self, wait_s: float) -> bytes:
        newest = self.view.newest(0, wait_s if self._tally else 0)
        if newest is None:
            raise NotFound("There is no live frame yet. Start `serve` with a SOURCE.")
        return newest[2]

    def _stream(self) -> Response:
        """Motion JPEG. Each frame stands alone, so a slow player can simply be given fewer."""
        if not self._players.acquire(blocking=False):
            raise ServiceUnavailable(f"{PLAYERS} players are connected. Close one of them.")
        with ExitStack() as held:
            held.callback(self._players.release)
            self._newest_jpeg(FIRST_FRAME_WAIT_S)
            response = Response(
                (multipart.part(jpeg, "image/jpeg") for jpeg in self.view.follow()),
                content_type=f"multipart/x-mixed-replace; boundary={multipart.BOUNDARY}",
            )
            response.call_on_close(held.pop_all().close)
        return response

    def _health(self) -> Tuple[Dict[str, str], int]:
        if self._tally and not self.view.fresh:
            return {"status": "no frames"}, 503
        return {"status": "ok"}, 200

    def _prometheus(self) -> Response:
        return Response(generate_latest(self._metrics.registry), content_type=CONTENT_TYPE_LATEST)

    def _finish(self, response: Response) -> Response:
        if request.endpoint == "restore":
            self._metrics.uploads.labels(response.status_code).inc()
        response.headers.update(HEADERS)
        return response


def _uploaded() -> BinaryIO:
    """The picture: the whole body, or a form's first file."""
    if request.mimetype != "multipart/form-data":
        # waitress has spooled the body already, into a file that can seek.
        return cast(BinaryIO, request.environ["wsgi.input"])
    for upload in request.files.values():
        return cast(BinaryIO, upload.stream)
    raise BadRequest("The form holds no file. Send one, as in `curl -F picture=@small.png`.")


def _page_file(name: str = "index.html") -> Response:
    if name not in PAGE_FILES:
        raise NotFound
    return Response(pkgutil.get_data(__package__, name), mimetype=PAGE_FILES[name])


def _as_json(error: HTTPException) -> Response:
    response = jsonify(error=error.description)
    response.status_code = error.code or 500
    if error.code == 401:  # makes a browser ask for the token
        response.headers["WWW-Authenticate"] = 'Basic realm="edgesr"'
    if error.code == 503:
        response.headers["Retry-After"] = "1"
    return response
