"""`edgesr serve`: restore pictures over HTTP, and show a live source in a browser."""

import logging
from contextlib import ExitStack
from typing import Optional

import typer

from .options import (
    BACKEND,
    HARDWARE_DECODE,
    LOST,
    MODEL,
    THREADS,
    locator,
    optional_size,
)
from .run import SOURCE_HELP

log = logging.getLogger(__name__)


def serve(
    ctx: typer.Context,
    model: str = MODEL,
    source: Optional[str] = typer.Argument(None, metavar="[SOURCE]", help=SOURCE_HELP),
    size: Optional[str] = typer.Option(
        None, "--size", metavar="WxH", help="Scale the video of SOURCE down to fit this."
    ),
    lost: Optional[str] = LOST,
    host: str = typer.Option("127.0.0.1", "--host", help="Any other address needs a token."),
    port: int = typer.Option(8000, "--port", min=0, max=65535, help="0 takes a free one."),
    token: Optional[str] = typer.Option(
        None, "--token", envvar="EDGESR_TOKEN", help="The secret that clients must send."
    ),
    queue: int = typer.Option(16, "--queue", min=1, max=256, help="Uploads to hold; more get 503."),
    backend: str = BACKEND,
    threads: Optional[int] = THREADS,
    hardware_decode: bool = HARDWARE_DECODE,
) -> None:
    """Restore pictures over HTTP, and show SOURCE live in a browser."""
    from ..inference.restorer import Restorer
    from ..media.locations import parse_source
    from ..server.access import check_exposure
    from ..server.app import Service
    from ..server.listener import listen
    from ..server.replay import open_as_live
    from ..streaming.job import live_size
    from ..streaming.loop import Tally, run_loop, stop_on_signals
    from ..streaming.restoring import preparing

    check_exposure(host, token)
    box, bundle = optional_size(size), locator(ctx)(model, None)
    with ExitStack() as stack:
        restorer = stack.enter_context(Restorer(bundle, backend, threads))
        tally = None
        if source is not None:
            options = box, live_size(bundle), lost, hardware_decode, restorer.takes_mask
            live = open_as_live(parse_source(source), *options)
            tally = Tally(stack.enter_context(live))
        service = Service(restorer, tally, token, queue, lost)
        stop = stack.enter_context(stop_on_signals())
        address = stack.enter_context(listen(service, host, port))
        log.info("Serving %s with %s at %s", bundle.name, restorer.description, address)
        if tally:
            log.info("The restored stream, for VLC or OBS, is at %s/live.mjpg", address)
            work, prepare = service.restore_frame, preparing(restorer)
            run_loop(tally.source, work, service.view, stop, tally=tally, prepare=prepare)
        else:
            stop.wait()
