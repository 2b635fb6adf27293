"""Working through a folder in which one bad picture must not stop the rest."""

import logging
import re
from collections.abc import Callable, Iterator
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from edgesr.runtime.common.errors import EdgesrError
from edgesr.runtime.inference.ratios import Ratio
from edgesr.runtime.media.pictures import find_files, find_pictures, read_bgr
from edgesr.runtime.media.video import VIDEO_SUFFIXES, read_frames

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
    ratio: Ratio = None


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


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def media_in(source: Path) -> list[Path]:
    """The pictures and videos in a folder, or the one file."""
    videos = list(find_files(source, VIDEO_SUFFIXES)) if source.is_dir() else []
    try:
        return sorted(pictures_in(source) + videos)
    except EdgesrError:
        if not videos:
            raise
        return sorted(videos)


def name_in(root: Path, path: Path) -> Path:
    return Path(path.name) if root.is_file() else path.relative_to(root)


class Partners:
    """The user's own input for each picture or video of the ground truth in `data`."""

    def __init__(self, inputs: Path, data: Path, scale: int) -> None:
        self.inputs, self._data, self._scale = inputs, data, scale
        self._named: dict[tuple[str, bool], list[Path]] = {}
        for path in media_in(inputs):
            name = name_in(inputs, path)
            stem = str(name.with_suffix(""))
            only = [data.name] if data.is_file() and inputs.is_file() else []
            for key in {str(name), stem, re.sub(r"_?x\d$", "", stem), *only}:  # DIV2K's 0801x4.png
                self._named.setdefault((key, is_video(path)), []).append(path)

    def of(self, path: Path) -> Path:
        name, video = name_in(self._data, path), is_video(path)
        found = self._named.get((str(name), video))
        found = found or self._named.get((str(name.with_suffix("")), video), [])
        if len(found) != 1:
            kind = "videos" if video else "pictures"
            raise EdgesrError(
                f"{self.inputs} has {len(found)} {kind} named like {name}. It needs one."
            )
        return found[0]

    def check_size(self, path: Path, target: np.ndarray, low_res: np.ndarray) -> None:
        scale = self._scale
        rows, columns = target.shape[0] // scale, target.shape[1] // scale
        if low_res.shape[:2] != (rows, columns):
            raise EdgesrError(
                f"{self.of(path)} is {low_res.shape[1]}x{low_res.shape[0]}, but a x{scale} model "
                f"needs {columns}x{rows} to give {path}. Give --inputs reduced by {scale}."
            )

    def frames(self, path: Path) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each frame of a video, with that of its partner."""
        for target, low_res in zip_longest(read_frames(path), read_frames(self.of(path))):
            if target is None or low_res is None:
                raise EdgesrError(
                    f"{path} and {self.of(path)} differ in length. Give them the same frames."
                )
            self.check_size(path, target, low_res)
            yield target, low_res


def scorable(target: np.ndarray, path: Path, border: int) -> np.ndarray:
    if min(target.shape[:2]) < (least := SSIM_WINDOW + 3 * border):
        raise EdgesrError(
            f"{path} is too small to score. Use pictures of {least} px a side or more."
        )
    return target


def read_target(path: Path, border: int) -> np.ndarray:
    return scorable(read_bgr(path), path, border)
