"""The Python versions that the workstation and the GPU script need."""

import os
import shutil
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

from tests.workstation import ROOT

WANTED = (ROOT / ".python-version").read_text().strip()


def find_python(tmp_path, **programs):
    """Runs the script on a machine that has only these programs, given as shell commands."""
    for name in ("cat", "dirname"):
        (tmp_path / name).symlink_to(shutil.which(name))
    for name, body in programs.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    command = ["/bin/sh", ROOT / "deploy/find-python.sh"]
    return subprocess.run(command, env={"PATH": str(tmp_path)}, capture_output=True, text=True)


def test_another_default_python_is_passed_over(tmp_path):
    right = {f"python{WANTED}": f'exec {sys.executable} "$@"'}
    assert find_python(tmp_path, python3="exit 1", **right).stdout.strip() == sys.executable


def test_uv_fetches_a_missing_python(tmp_path):
    uv = f'case "$*" in *"--python {WANTED} "*) echo {sys.executable};; esac'
    assert find_python(tmp_path, python3="exit 1", uv=uv).stdout.strip() == sys.executable


def test_one_line_says_what_to_install(tmp_path):
    done = find_python(tmp_path, python3="exit 1", uv="echo offline >&2; exit 2")
    assert (done.returncode, done.stdout) == (1, "")
    assert len(done.stderr.splitlines()) == 1 and f"Python {WANTED}" in done.stderr


def test_the_version_is_the_package_s(cli):
    assert cli("--version").out == f"edgesr {version('edgesr')}\n"


def test_what_the_gpu_script_runs_compiles_on_python_3_12(tmp_path):
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    python = next(pyenv.glob("versions/3.12*/bin/python"), shutil.which("python3.12"))
    if not python:
        pytest.skip("Python 3.12 is not installed")
    command = [python, "-X", f"pycache_prefix={tmp_path}", "-m", "compileall", "-q"]
    done = subprocess.run([*command, "edgesr", "benchmarks", "tests"], cwd=ROOT)
    assert done.returncode == 0
    assert list(tmp_path.rglob("api.cpython-312.pyc"))
