"""Working through a folder in which one bad picture must not stop the rest."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from edgesr.runtime.common.errors import EdgesrError
from edgesr.runtime.media.pictures import find_pictures, read_bgr

log = logging.getLogger(__name__)

SSIM_WINDOW = 11


class Options(NamedTuple):
    """Those of `eval`. Each task refuses the ones that are not its own."""

    inputs: Path | None = None
    channel: str | None = None
    snrs_db: list[float] | None = None
    fadings: list[Any] | None = None
    loss: float = 0.0
    seed: int = 0
    lost: str | None = None


def each_file[T](
    paths: list[Path], work: Callable[[int, Path], T]
) -> tuple[dict[Path, T], list[str]]:
    """The result of `work(index, path)` for each good file, and the files that failed."""
    results, failed = {}, []
    for index, path in enumerate(tqdm(paths, unit="file", leave=False, disable=None)):
        try:
            results[path] = work(index, path)
        except EdgesrError as error:
            if len(paths) == 1:
                raise
            log.error("Skipped: %s", error)
            failed.append(str(path))
    if not results:
        raise EdgesrError(f"None of the {len(paths)} files could be used. Mend them as told above.")
    return results, failed


def pictures_in(source: Path) -> list[Path]:
    return [source] if source.is_file() else find_pictures(source)


def read_target(path: Path, border: int) -> np.ndarray:
    target, least = read_bgr(path), SSIM_WINDOW + 3 * border
    if min(target.shape[:2]) < least:
        raise EdgesrError(
            f"{path} is too small to score. Use pictures of {least} px a side or more."
        )
    return target
