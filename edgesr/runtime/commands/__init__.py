"""The commands that run on the workstation and on the device."""

import importlib
import logging
import sys
from typing import Optional

import typer

from .. import __version__
from ..common.errors import EdgesrError

COMMANDS = ("build", "bench", "run", "serve", "send", "receive", "doctor")
INTERRUPTED = 130


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"edgesr {__version__}")
        raise typer.Exit


def _main(
    version: bool = typer.Option(
        False, "--version", callback=_print_version, is_eager=True, help="Show the version."
    ),
) -> None:
    pass


def mount(app: typer.Typer) -> None:
    """Add `--version` and the device commands to `app`."""
    app.callback()(_main)
    for name in COMMANDS:
        app.command()(getattr(importlib.import_module(f".{name}", __name__), name))


def run_app(app: typer.Typer, name: Optional[str] = None) -> None:
    """Run `app` with notices on stderr, and one message for each failure that a user can mend."""
    logging.basicConfig(format="%(message)s")
    logging.getLogger(__name__.partition(".")[0]).setLevel(logging.INFO)
    try:
        app(prog_name=name)
    except EdgesrError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        named = f"{error.filename}: {error.strerror}." if error.filename else error
        sys.exit(f"Error: {named}")
    except MemoryError:
        sys.exit("Error: out of memory. Use a smaller --size or input, or close other programs.")
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
