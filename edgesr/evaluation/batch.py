"""Working through a folder in which one bad picture must not stop the rest."""

import logging
from collections.abc import Callable
from pathlib import Path

import numpy as np
from tqdm import tqdm

from edgesr.runtime.errors import EdgesrError
from edgesr.runtime.pictures import find_pictures, read_bgr

log = logging.getLogger(__name__)

SSIM_WINDOW = 11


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


def read_truth(path: Path, border: int) -> np.ndarray:
    truth, least = read_bgr(path), SSIM_WINDOW + 3 * border
    if min(truth.shape[:2]) < least:
        raise EdgesrError(
            f"{path} is too small to score. Use pictures of {least} px a side or more."
        )
    return truth
