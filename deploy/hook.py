"""The build step that lets an installed edgesr write bundles offline; pyproject.toml names it."""

import shutil
import subprocess
import sys
from pathlib import Path

from setuptools.command.build_py import build_py

DEPLOY = Path(__file__).resolve().parent


class BuildWithDeploy(build_py):
    """Copies deploy/, with the wheels that edgesr.pyz carries, into the package."""

    def run(self) -> None:
        super().run()
        subprocess.run([sys.executable, DEPLOY / "fetch.py", "wheels"], check=True)
        if not self.editable_mode:
            target = Path(self.build_lib, "edgesr", "export", "deploy")
            shutil.rmtree(target, ignore_errors=True)
            shutil.copytree(
                DEPLOY, target, ignore=shutil.ignore_patterns("*.py", "__pycache__", ".*")
            )
