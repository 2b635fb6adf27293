"""The commands that run on the workstation and on the device."""

import importlib
import logging
import sys
from typing import Optional

import typer

from ..errors import EdgesrError

COMMANDS = ("build", "bench", "run", "serve", "send", "receive", "doctor")
INTERRUPTED = 130


def mount(app: typer.Typer) -> None:
    """Add the device commands to `app`."""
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
