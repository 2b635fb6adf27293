"""Small photos, recipes and models for the workstation's tests."""

import json
import sys
from pathlib import Path
from typing import NamedTuple

import av
import cv2
import pytest

import edgesr
from edgesr.evaluation.samples import sample_photos

ROOT = Path(__file__).resolve().parents[1]
COMMAND = [sys.executable, "-m", "edgesr"]
TRAINING = """
[data]
crop = 48
batch = 4
[loss]
pixel = "log-mse"
perceptual = 0
[optimizer]
kind = "soap"
learning_rate = 2e-3
[schedule]
validate_every = 10
"""
CASR = """
[network]
family = "casr"
scale = 2
csfe_widths = [8, 8, 8]
stages = [{ width = 32, up = [32] }, { width = 16, down = [40] }]
"""
CODEC = """
[network]
family = "cbjscc"
stages = [{ width = 32, down = [32] }]
"""


class Result(NamedTuple):
    status: int
    out: str
    message: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(capsys, monkeypatch):
    """Runs a command in this process. Any exception that a user would see as a traceback fails."""
    from edgesr.cli import main

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["edgesr", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as stopped:
            main()
        code, (out, err) = stopped.value.code, capsys.readouterr()
        return Result(1, out, code) if isinstance(code, str) else Result(code or 0, out, err)

    return run


@pytest.fixture(scope="session")
def shared_data():
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the standard test sets are not in ../shared/data")
    return folder


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    for path in sample_photos(["astronaut.png", "chelsea.png", "coffee.png", "rocket.jpg"]):
        low_res = cv2.resize(cv2.imread(str(path)), (120, 96), interpolation=cv2.INTER_AREA)
        cv2.imwrite(str(folder / f"{path.stem}.png"), low_res)
    return folder


def write_video(path, frames):
    """Losslessly."""
    path.parent.mkdir(exist_ok=True)
    with av.open(str(path), "w") as file:
        height, width = frames[0].shape[:2]
        stream = file.add_stream("ffv1", 10, width=width, height=height, pix_fmt="bgr0")
        for frame in [*(av.VideoFrame.from_ndarray(each, "bgr24") for each in frames), None]:
            file.mux(stream.encode(frame))


def _recipe(tmp_path_factory, network):
    path = tmp_path_factory.mktemp("recipe") / "tiny.toml"
    path.write_text(network + TRAINING)
    return path


def _trained(recipe, photos):
    out = recipe.with_suffix(".safetensors")
    edgesr.train(recipe, edgesr.Run(photos, out, steps=30))
    return out


@pytest.fixture(scope="session")
def tiny_casr_recipe(tmp_path_factory):
    return _recipe(tmp_path_factory, CASR)


@pytest.fixture(scope="session")
def tiny_codec_recipe(tmp_path_factory):
    return _recipe(tmp_path_factory, CODEC)


@pytest.fixture(scope="session")
def casr_file(tiny_casr_recipe, photos):
    return _trained(tiny_casr_recipe, photos)


@pytest.fixture(scope="session")
def codec_file(tiny_codec_recipe, photos):
    return _trained(tiny_codec_recipe, photos)
