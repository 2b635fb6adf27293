"""Openly licensed photos that scikit-image installs, for the demo and for export's checks."""

from importlib.util import find_spec
from pathlib import Path

# NASA and SpaceX (public domain); the rest are CC0.
TRAINING = [
    "brick.png",
    "camera.png",
    "grass.png",
    "gravel.png",
    "hubble_deep_field.jpg",
    "rocket.jpg",
    "coffee.png",
]
TESTING = ["astronaut.png", "chelsea.png"]


def sample_photos(names: list[str]) -> list[Path]:
    spec = find_spec("skimage")  # importing it would take a second
    assert spec is not None and spec.origin is not None
    return [Path(spec.origin).parent / "data" / name for name in names]
