"""What `--data` holds: photos, stills from videos, and the user's own inputs for them."""

import logging
import re
import shutil
import tempfile
import weakref
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from edgesr.evaluation.batch import Partners, is_video, media_in, name_in
from edgesr.evaluation.metrics import crop_to_multiple
from edgesr.runtime.common.errors import EdgesrError
from edgesr.runtime.media.intake import Intake
from edgesr.runtime.media.pictures import read_bgr, read_picture, to_8_bits
from edgesr.runtime.media.video import read_frames

log = logging.getLogger(__name__)

HELD_OUT_SHARE = 0.05
MAX_VALIDATION_PHOTOS, MAX_TEST_PHOTOS = 16, 8
LEAST_PHOTOS_TO_TEST = 6
LEAST_SIDE = 24
MAX_STILLS = 64
"""From one video."""
# DIV2K and Flickr2K come with reduced copies, which are no ground truth.
REDUCED_COPIES = re.compile(r"(DIV2K|Flickr2K)_.*LR_")


class Inputs(NamedTuple):
    """`--inputs` and `--lost`, and the scale of the model that they are for."""

    folder: Path
    lost: str | None
    scale: int


class DataSplit:
    """Every run on a folder holds out the same ones: some choose a checkpoint, others judge it."""

    def __init__(self, folder: Path, inputs: Inputs | None = None) -> None:
        self.folder, self.inputs = folder, inputs
        self.unreadable: set[Path] = set()
        self.names: dict[Path, Path] = {}
        self._partners = inputs and Partners(inputs.folder, folder, inputs.scale)
        self._intake = Intake(lost=inputs.lost if inputs else None)
        self._input_stills: dict[Path, Path] = {}
        own_inputs = set(media_in(inputs.folder)) if inputs and inputs.folder != folder else set()
        for path in media_in(folder):
            name = name_in(folder, path)
            if is_video(path) and path not in own_inputs:
                self.names |= {still: name / still.name for still in self._stills(path)}
            elif path not in own_inputs and not REDUCED_COPIES.search(str(name)):
                self.names[path] = name
        paths, self._problem = list(self.names), ""
        count = round(len(paths) * HELD_OUT_SHARE)
        self.validation = self._spread(paths, min(max(count, 1), MAX_VALIDATION_PHOTOS))
        rest = [path for path in paths if path not in self.validation]
        spare = 0 if len(paths) < LEAST_PHOTOS_TO_TEST else 1 if count == 0 else 2
        tests = min(max(count, spare), MAX_TEST_PHOTOS)
        self.testing = self._spread(rest, max(tests, bool(inputs)), 4)
        self.training = [path for path in rest if path not in self.testing]
        if not self.training or not self.validation or (inputs and not self.testing):
            raise EdgesrError(
                f"{folder} needs {'three' if inputs else 'two'} or more readable full-size photos, "
                f"since some are held out for validation. {self._problem or 'Add some.'}"
            )

    def read(self, path: Path) -> np.ndarray:
        """HxWx3 RGB. A pair has 7 channels, with its input, enlarged, and mask."""
        photo = cv2.cvtColor(read_bgr(path), cv2.COLOR_BGR2RGB)
        if not (self.inputs and self._partners):
            return photo
        scale, partner = self.inputs.scale, self._input_stills.get(path) or self._partners.of(path)
        picture = self._intake.picture(read_picture(partner), str(partner))
        self._partners.check_size(path, photo, picture.bgr)
        lost = np.zeros_like(picture.bgr[..., 0]) if picture.lost is None else picture.lost * 255
        low_res = np.dstack([to_8_bits(picture.bgr)[..., ::-1], lost.astype(np.uint8)])
        return np.dstack(
            [crop_to_multiple(photo, scale), low_res.repeat(scale, 0).repeat(scale, 1)]
        )

    def skip(self, path: Path, error: EdgesrError) -> None:
        if path not in self.unreadable:
            log.warning("Skipped: %s", error)
        self.unreadable.add(path)

    def _spread(self, paths: list[Path], count: int, part: int = 2) -> list[Path]:
        """From each of `count` stretches, the first usable photo from one `part` of the way on."""
        stride = max(len(paths) // max(count, 1), 1)
        stretches = (paths[start : start + stride] for start in range(0, count * stride, stride))
        picks = (
            next(filter(self._usable, each[stride // part :] + each[: stride // part]), None)
            for each in stretches
        )
        return [path for path in picks if path]

    def _usable(self, path: Path) -> bool:
        try:
            return min(self.read(path).shape[:2]) >= LEAST_SIDE
        except EdgesrError as error:
            self._problem = str(error)
            return False  # it is reported when training meets it

    def _stills(self, video: Path) -> list[Path]:
        """Evenly spaced frames as files. The spacing doubles as the video goes on."""
        folder, spacing = Path(tempfile.mkdtemp(prefix="edgesr-")), 1
        weakref.finalize(self, shutil.rmtree, folder, True)
        kept: list[list[Path]] = []
        frames = self._partners.frames(video) if self._partners else zip(read_frames(video))
        try:
            for number, pictures in enumerate(frames):
                if number % spacing == 0 and len(kept) == MAX_STILLS:
                    for path in (path for files in kept[1::2] for path in files):
                        path.unlink()
                    kept, spacing = kept[::2], 2 * spacing
                if number % spacing == 0:
                    kept.append(
                        [
                            folder / f"{number:08}{end}.png"
                            for end in ("", "-input")[: len(pictures)]
                        ]
                    )
                    for path, picture in zip(kept[-1], pictures, strict=True):
                        path.write_bytes(cv2.imencode(".png", picture)[1].tobytes())
        except EdgesrError as error:
            self.skip(video, error)
            return []
        self._input_stills |= {files[0]: files[-1] for files in kept}
        return [files[0] for files in kept]
