"""The manual's ```sh and ```python blocks run, and its links lead somewhere.

Blocks that need a device, a peer or a download are ```console or ```py.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import cv2
import pytest
from typer.main import get_command

from edgesr.cli import app
from edgesr.evaluation.samples import TRAINING, sample_photos
from tests.workstation import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "models/README.md"])
BLOCK = re.compile(r"(?ms)^```(\w*)\n(.*?)^```")
INTERPRETERS = {"sh": ["bash", "-eo", "pipefail", "-c"], "python": [sys.executable, "-c"]}
SHORT_RUN = "--steps 2 --set data.batch=1"


def each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: str(page.relative_to(ROOT)))


def blocks(page, languages):
    return [block for block in BLOCK.findall(page.read_text()) if block[0] in languages]


def prose(page):
    return BLOCK.sub("", page.read_text())


@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs ffmpeg")
@each([page for page in PAGES if blocks(page, INTERPRETERS)])
def test_its_examples_run(page, tmp_path):
    (tmp_path / "photos").mkdir()
    for path in sample_photos(TRAINING[:6]):
        cv2.imwrite(str(tmp_path / f"photos/{path.stem}.png"), cv2.imread(str(path))[:192, :224])
    photo = cv2.resize(cv2.imread(str(sample_photos(["chelsea.png"])[0])), (96, 64))
    cv2.imwrite(str(tmp_path / "photo.png"), photo)
    clip = "ffmpeg -v error -f lavfi -i testsrc2=size=96x64:rate=10:duration=1 clip.mp4"
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    for language, script in [("sh", clip), *blocks(page, INTERPRETERS)]:
        shortened = re.sub(r"--minutes \d+", SHORT_RUN, script).replace("320x180", "64x36")
        done = subprocess.run(
            [*INTERPRETERS[language], shortened],
            cwd=tmp_path,
            env={**os.environ, "PATH": path, "PYTHONPATH": str(ROOT)},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, f"{script}\n{done.stderr}"


@each([page for page in PAGES if blocks(page, ["console"])])
def test_commands_that_cannot_run_here_name_real_options(page):
    commands = get_command(app).commands
    text = "".join(script for _, script in blocks(page, ["console"])).replace("\\\n", "")
    for name, rest in re.findall(r"(?m)(?:^|-m |^python3 )edgesr(?:\.pyz)? (\w+)([^|#\n]*)", text):
        known = {option for parameter in commands[name].params for option in parameter.opts}
        assert set(re.findall(r"--[\w-]+", rest)) <= known, name + rest


@each(PAGES)
def test_its_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", prose(target).lower())
            anchors = [re.sub(r"[^\w\- ]", "", heading).replace(" ", "-") for heading in headings]
            assert anchor in anchors, f"{name}#{anchor}"
