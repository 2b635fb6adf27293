"""Every ```sh block of the manual runs. Those that need a device or a peer are ```console."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import cv2
import pytest

from edgesr.evaluation.samples import TRAINING, sample_photos
from tests.workstation import ROOT

PAGES = [ROOT / "README.md", ROOT / "models/README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text())


@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs ffmpeg")
@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "sh")], ids=lambda page: page.stem
)
def test_its_commands_run(page, tmp_path):
    (tmp_path / "photos").mkdir()
    for path in sample_photos(TRAINING[:6]):
        cv2.imwrite(str(tmp_path / f"photos/{path.stem}.png"), cv2.imread(str(path))[:192, :224])
    photo = cv2.resize(cv2.imread(str(sample_photos(["chelsea.png"])[0])), (96, 64))
    cv2.imwrite(str(tmp_path / "photo.png"), photo)
    clip = "ffmpeg -v error -f lavfi -i testsrc2=size=96x64:rate=10:duration=1 clip.mp4"
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    for script in [clip, *blocks(page, "sh")]:
        done = subprocess.run(
            ["bash", "-eo", "pipefail", "-c", script],
            cwd=tmp_path,
            env={**os.environ, "PATH": path, "PYTHONPATH": str(ROOT)},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, f"{script}\n{done.stderr}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_its_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
            assert anchor in [re.sub(r"[^\w\- ]", "", h).replace(" ", "-") for h in headings]
