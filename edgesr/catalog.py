"""Finding the shipped recipes and weights by name. Cheap to import."""

from pathlib import Path
from typing import TYPE_CHECKING

from edgesr.runtime.common.errors import EdgesrError

if TYPE_CHECKING:
    from torch import nn

type StrPath = str | Path
"""A path, or where a model or recipe is meant also a shipped name."""
type AnyModel = StrPath | nn.Module

IMPORTED_SUFFIXES = (".onnx", ".pth", ".pt", ".ckpt")

_PACKAGE = Path(__file__).resolve().parent
# A wheel carries models/ inside the package; in a checkout it stands beside it.
FOLDER = (_PACKAGE if (_PACKAGE / "models").is_dir() else _PACKAGE.parent) / "models"


def shipped(suffix: str) -> list[str]:
    return sorted(path.stem for path in FOLDER.glob(f"*{suffix}"))


def find_recipe(name: str | Path) -> Path:
    return _find(str(name), ".toml", "recipe")


def find_weights(name: str | Path) -> Path:
    if name in shipped(".toml") and name not in shipped(".safetensors"):
        raise EdgesrError(f"{name} is a recipe without weights. Make some: edgesr train {name} ...")
    return _find(str(name), ".safetensors", "model")


def is_imported(path: Path) -> bool:
    """Whether a file holds a network other than edgesr's own."""
    from safetensors import SafetensorError, safe_open

    if path.suffix.lower() != ".safetensors":
        return path.suffix.lower() in IMPORTED_SUFFIXES
    try:
        with safe_open(path, "np") as file:
            return "edgesr" not in (file.metadata() or {})
    except SafetensorError:
        return False  # reading it says what is wrong


def _find(name: str, suffix: str, kind: str) -> Path:
    if name in shipped(suffix):
        return FOLDER / f"{name}{suffix}"
    if Path(name).is_file():
        return Path(name)
    files = f"{suffix}, .onnx or .pth" if kind == "model" else suffix
    raise EdgesrError(
        f"{name} is not a {kind}. Give a {files} file or one of: {', '.join(shipped(suffix))}."
    )
