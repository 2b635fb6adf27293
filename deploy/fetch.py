"""Fetch the third-party packages that the repository does not hold. Safe to run again.

python deploy/fetch.py wheels              what edgesr.pyz carries, into deploy/wheels/
python deploy/fetch.py python36 [PYTHON]   the Nano's Python for the tests, into .cache/python36/
"""

import argparse
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

DEPLOY = Path(__file__).resolve().parent
FOR_PYTHON_36 = ["--python-version", "3.6", "--only-binary", ":all:"]


def pip(*arguments: str | Path) -> None:
    subprocess.run([sys.executable, "-m", "pip", "--quiet", *arguments, *FOR_PYTHON_36], check=True)


def refresh(folder: Path, requirements: list[str], fill: Callable[[], None]) -> None:
    """Fill `folder` anew unless it was completely filled from these very requirements."""
    stamp = folder / "filled-from.txt"
    wanted = b"".join((DEPLOY / name).read_bytes() for name in requirements)
    if not stamp.is_file() or stamp.read_bytes() != wanted:
        shutil.rmtree(folder, ignore_errors=True)
        fill()
        stamp.write_bytes(wanted)


def fetch_wheels() -> None:
    folder = DEPLOY / "wheels"
    # MarkupSafe has a wheel for each platform. Any one will do, but its hash is pinned.
    options = ["--no-deps", "--platform", "manylinux2014_aarch64", "--dest", str(folder)]
    refresh(folder, ["zipapp.txt"], lambda: pip("download", *options, "-r", DEPLOY / "zipapp.txt"))


def find_python36() -> str | None:
    if shutil.which("pyenv"):
        root = subprocess.check_output(["pyenv", "root"], text=True).strip()
        for python in Path(root).glob("versions/3.6*/bin/python3.6"):
            return str(python)
    return shutil.which("python3.6")


def fetch_python36(python: str | None) -> None:
    folder = DEPLOY.parent / ".cache" / "python36"

    def fill() -> None:
        subprocess.run([str(python), "-m", "venv", "--without-pip", folder], check=True)
        packages = folder / "lib" / "python3.6" / "site-packages"
        pip(
            "install",
            "--no-compile",
            "--no-warn-conflicts",
            "-t",
            packages,
            "-r",
            DEPLOY / "python36.txt",
        )

    if python:
        refresh(folder, ["python36.txt", "jetpack4.txt"], fill)
    else:
        print("No Python 3.6 found, so its tests will be skipped. `pyenv install 3.6` gets one.")


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("what", choices=["wheels", "python36"])
    parser.add_argument("python", nargs="?")
    arguments = parser.parse_args()
    if arguments.what == "wheels":
        fetch_wheels()
    else:
        fetch_python36(arguments.python or find_python36())


if __name__ == "__main__":
    main()
