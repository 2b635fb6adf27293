"""Putting a bundle in place whole, or not at all."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from edgesr.runtime.bundle import MANIFEST
from edgesr.runtime.bundle.schema import GRAPHS_OF_TASK, PRECISIONS
from edgesr.runtime.common.errors import EdgesrError
from edgesr.runtime.common.files import already_exists, exclusive, naming, state_of, taken

ENDINGS = [f"{form.lower()}.onnx" for form in PRECISIONS if form != "FP32"]
ENDINGS += ["onnx", "reference.npz", "engine", "engine.json"]
# Made from the model that is being replaced. Anything else in the folder is the user's.
OUTDATED = [
    f"{graph}.{ending}"
    for graphs in GRAPHS_OF_TASK.values()
    for graph in graphs
    for ending in ENDINGS
]


@contextmanager
def staged_bundle(out: Path, force: bool) -> Iterator[Path]:
    """Yield an empty folder that becomes `out` once the block ends without an error."""
    target = out.resolve()
    if not target.name:
        raise _not_a_bundle(out)
    new, old = (target.with_name(f".{target.name}.{state}") for state in ("partial", "replaced"))
    with exclusive(target):
        with naming(out):
            if old.exists() and not target.exists():  # killed between the two renames below
                old.rename(target)
            before = _bundle_at(target, out)
            if before and not force:
                raise already_exists(out)
            for leftover in (new, old):
                shutil.rmtree(leftover, ignore_errors=True)
            new.mkdir()
        try:
            with naming(out):
                yield new
                if _bundle_at(target, out) not in (None, before):
                    raise EdgesrError(f"{taken(out)} Choose another --out.")
                if before and target.exists():
                    _keep_users_files(target, new)
                    target.rename(old)
                new.rename(target)  # fails unless the place is free or an empty folder
            shutil.rmtree(old, ignore_errors=True)
        finally:
            shutil.rmtree(new, ignore_errors=True)


def _bundle_at(target: Path, out: Path) -> tuple[int, int] | None:
    """What tells this bundle from another. None if there is nothing, or an empty folder."""
    if not target.exists() or (target.is_dir() and not any(target.iterdir())):
        return None
    if not (target / MANIFEST).is_file():
        raise _not_a_bundle(out)
    return state_of(target / MANIFEST)


def _not_a_bundle(out: Path) -> EdgesrError:
    return EdgesrError(f"{out} exists and is not a bundle. Choose a new or empty folder.")


def _keep_users_files(target: Path, new: Path) -> None:
    ours = {*OUTDATED, *(path.name for path in new.iterdir())}
    shutil.copytree(
        target,
        new,
        symlinks=True,
        ignore=lambda folder, _: ours if Path(folder) == target else (),
        dirs_exist_ok=True,
    )
