"""Putting a bundle in place whole, or not at all."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from edgesr.runtime.bundle import MANIFEST
from edgesr.runtime.bundle.schema import GRAPHS_OF_TASK
from edgesr.runtime.common.errors import EdgesrError
from edgesr.runtime.common.files import refuse_overwrite

# Made from the model that is being replaced. Anything else in the folder is the user's.
OUTDATED = [
    f"{graph}.{ending}"
    for graphs in GRAPHS_OF_TASK.values()
    for graph in graphs
    for ending in ("onnx", "fp16.onnx", "reference.npz", "engine", "engine.json")
]


@contextmanager
def staged_bundle(out: Path, force: bool) -> Iterator[Path]:
    """Yield an empty folder that becomes `out` once the block ends without an error."""
    target = out.resolve()
    new, old = (target.with_name(f".{target.name}.{state}") for state in ("partial", "replaced"))
    if old.exists() and not target.exists():  # killed between the two renames below
        old.rename(target)
    if target.exists() and not (target.is_dir() and not any(target.iterdir())):
        if not (target / MANIFEST).is_file():
            raise EdgesrError(f"{out} exists and is not a bundle. Choose a new or empty folder.")
        refuse_overwrite(out, force)
    for leftover in (new, old):
        shutil.rmtree(leftover, ignore_errors=True)
    new.mkdir(parents=True)
    try:
        yield new
        if target.exists():
            ours = {*OUTDATED, *(path.name for path in new.iterdir())}
            shutil.copytree(
                target,
                new,
                symlinks=True,
                ignore=lambda folder, _: ours if Path(folder) == target else (),
                dirs_exist_ok=True,
            )
            target.rename(old)
        new.rename(target)
        shutil.rmtree(old, ignore_errors=True)
    finally:
        shutil.rmtree(new, ignore_errors=True)
