"""Starting from edgesr.pyz, with nothing set up in the environment. Standard library only."""

import os
import platform
import sys

PREFIX = "/opt/edgesr"
"""The virtual environment that setup.sh fills. EDGESR_PREFIX names another."""
FIRST, FALLBACK = "vendor", "fallback"
"""In the archive: packages that only work as a set, and those where an installed one wins."""


def prepare(archive: str) -> None:
    """Make the runtime's dependencies importable. Call it before importing any of them."""
    if platform.machine() == "aarch64" and sys.version_info < (3, 7):
        os.environ.setdefault("OPENBLAS_CORETYPE", "ARMV8")  # Or numpy 1.19.5 dies on a Nano.
    python = "python{}.{}".format(*sys.version_info)
    installed = os.path.join(
        os.environ.get("EDGESR_PREFIX", PREFIX), "lib", python, "site-packages"
    )
    sys.path[1:1] = [os.path.join(archive, FIRST), installed]
    sys.path.append(os.path.join(archive, FALLBACK))


def main(archive: str) -> None:
    if sys.getfilesystemencoding() == "ascii" and os.environ.get("LC_ALL") != "C.UTF-8":
        # Python 3.6 takes its encoding from the locale at start-up, and click refuses ASCII.
        os.execve(sys.executable, [sys.executable, *sys.argv], {**os.environ, "LC_ALL": "C.UTF-8"})
    prepare(archive)
    from .__main__ import main as run_commands

    try:
        run_commands()
    except ImportError as error:
        sys.exit(f"Error: {error}. Run `sudo sh setup.sh` in the bundle's folder, then `doctor`.")
