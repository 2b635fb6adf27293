"""Finding, reading and writing picture files. Arrays are HWC in OpenCV's order (BGR, BGRA)."""

import io
import logging
import os
import re
import zlib
from functools import lru_cache
from pathlib import Path
from typing import Any, BinaryIO, Callable, Dict, Iterator, List, NamedTuple, Optional, Tuple

import cv2
import numpy as np
from PIL import Image

from ..common.errors import EdgesrError
from ..common.files import Result, refuse_inputs
from ..common.limits import MAX_PIXELS
from ..common.stamps import png_chunk
from ..common.transparency import on_white
from .picture_decoding import GAMMA_CHUNK, decode, registered_formats, unreadable
from .picture_marks import read_mark

log = logging.getLogger(__name__)

_JPEG = (".jpg", ".jpeg", ".jpe", ".jfif")
_NETPBM = (".ppm", ".pgm", ".pnm")
HOLD_16_BITS = (".png", ".tif", ".tiff", *_NETPBM)
_HOLD_ALPHA = (".png", ".tif", ".tiff", ".webp", ".avif", ".bmp", ".gif")
PICTURE_SUFFIXES = (*_JPEG, *_HOLD_ALPHA, *_NETPBM)
_UNREADABLE = (
    *(".heic", ".heif", ".hif", ".jxl", ".jp2", ".j2k", ".jxr", ".psd", ".xcf", ".tga", ".exr"),
    *(".hdr", ".pfm", ".pam", ".pbm", ".ico", ".svg", ".qoi", ".pcx", ".dds", ".fits", ".dcm"),
    *(".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf", ".orf", ".rw2", ".pef", ".srw"),
)
"""Pictures all the same, so they are found, and then refused by name."""
_MAGIC = re.compile(rb"\x89PNG|\xff\xd8\xff|GIF8|II\*\0|MM\0\*|.{8}WEBP|.{4}ftyp(avi|hei)", re.S)
_LONGEST_SIDE = {".webp": 16383, ".avif": 32768, ".gif": 65535, **dict.fromkeys(_JPEG, 65500)}
# The first three are OpenCV's defaults.
_PILLOW_OPTIONS: Dict[str, Dict[str, Any]] = {
    ".jpg": {"quality": 95},
    ".webp": {"lossless": True},
    ".tif": {"compression": "tiff_lzw"},
    ".avif": {"quality": 90, "subsampling": "4:4:4", "speed": 8},
}
_PNG_HEADER_BYTES = 33


class Picture(NamedTuple):
    """An upright picture with what its file held beside the colours."""

    bgr: np.ndarray  # HxWx3, uint8 or uint16, full range
    alpha: Optional[np.ndarray] = None  # HxW, same dtype
    grey: bool = False  # the file had one colour channel
    profile: Optional[bytes] = None  # of the colours, for `encode_picture`
    lost: Optional[np.ndarray] = None  # HxW uint8, 1 where a link lost the pixel


def is_picture(path: Path) -> bool:
    return path.suffix.lower() in PICTURE_SUFFIXES


def find_files(
    folder: Path, suffixes: Tuple[str, ...], on_other: Callable[[Path], None] = lambda _: None
) -> Iterator[Path]:
    """Files under `folder` with one of these lower-case suffixes, hidden ones left out."""

    def on_error(error: OSError) -> None:
        _pass_over(Path(error.filename), f"{error.strerror}.")

    for parent, folders, names in os.walk(str(folder), onerror=on_error):
        folders[:] = [name for name in folders if not name.startswith(".")]
        for link in filter(Path.is_symlink, (Path(parent, name) for name in folders)):
            _pass_over(link, "it is a link to a folder. Give that folder by itself.")
        for name in names:
            if not name.startswith(".") and name.lower().endswith(suffixes):
                yield Path(parent, name)
            else:
                on_other(Path(parent, name))


@lru_cache(maxsize=4096)  # a job looks through its folder more than once
def _pass_over(path: Path, reason: str) -> None:
    log.warning("Passed over %s: %s", path, reason)


def _mention_if_picture(path: Path) -> None:
    if path.name.startswith(".edgesr-") or not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return
    with path.open("rb") as stream:
        if _MAGIC.match(stream.read(12)):
            _pass_over(path, "it is a picture, but hidden or not named as one. Rename it.")


def find_pictures(folder: Path) -> List[Path]:
    """Every picture under `folder`, sorted, with those that `read_picture` will refuse."""
    if not folder.is_dir():
        raise EdgesrError(f"{folder} is not a folder. Give a folder of pictures.")
    found = sorted(find_files(folder, PICTURE_SUFFIXES + _UNREADABLE, _mention_if_picture))
    if not found:
        raise EdgesrError(
            f"{folder} holds no pictures. Give a folder with PNG, JPEG, WebP, TIFF or BMP files."
        )
    return found


def read_picture(path: Path, max_pixels: int = MAX_PIXELS) -> Picture:
    if path.suffix.lower() in _UNREADABLE:  # of a raw photo, Pillow would read the thumbnail
        raise unreadable(str(path), path.suffix[1:].upper())
    try:
        with path.open("rb") as stream:
            return decode_picture(stream, str(path), max_pixels)
    except OSError as error:
        raise EdgesrError(f"Cannot read {path}: {error.strerror}. Check the path.") from error


def read_bgr(path: Path) -> np.ndarray:
    """Any ordinary picture as uint8 BGR, upright, without its alpha."""
    return to_8_bits(read_picture(path).bgr)


def decode_picture(stream: BinaryIO, name: str, max_pixels: int = MAX_PIXELS) -> Picture:
    """Decode a picture, checking its size first. `name` is for messages."""
    pixels, grey, profile = decode(stream, name, max_pixels)
    bgr = np.ascontiguousarray(pixels[..., :3])
    alpha = np.ascontiguousarray(pixels[..., 3]) if pixels.shape[2] == 4 else None
    return Picture(bgr, alpha, grey, profile, read_mark(stream, bgr))


def to_8_bits(pixels: np.ndarray) -> np.ndarray:
    return pixels if pixels.dtype == np.uint8 else cv2.convertScaleAbs(pixels, alpha=1 / 257)


def to_array(picture: Picture) -> np.ndarray:
    """The grey, BGR or BGRA array that stands for `picture` in a file."""
    if picture.alpha is not None:
        bgra = cv2.cvtColor(picture.bgr, cv2.COLOR_BGR2BGRA)
        bgra[..., 3] = picture.alpha
        return bgra
    return cv2.cvtColor(picture.bgr, cv2.COLOR_BGR2GRAY) if picture.grey else picture.bgr


def encode_picture(pixels: np.ndarray, name: str, profile: Optional[bytes] = None) -> bytes:
    """Encode grey, BGR or BGRA pixels in the format that `name` ends in, as far as it can."""
    suffix = _suffix_of(Path(name))
    height, width = pixels.shape[:2]
    if max(width, height) > _LONGEST_SIDE.get(suffix, 1_000_000):
        raise EdgesrError(f"{name}: {suffix} cannot hold {width}x{height} pixels. Use .png.")
    if suffix not in HOLD_16_BITS:
        pixels = to_8_bits(pixels)
    if suffix not in _HOLD_ALPHA and pixels.shape[2:] == (4,):
        pixels = on_white(pixels)
    suffix = ".jpg" if suffix in _JPEG else suffix.replace(".tiff", ".tif")
    icc = None if profile and profile.startswith(GAMMA_CHUNK) else profile
    # OpenCV writes no profile, and does not say that a TIFF's fourth channel is alpha.
    needs_tags = (icc and suffix != ".png") or (suffix == ".tif" and pixels.shape[2:] == (4,))
    if suffix in (".gif", ".avif") or (needs_tags and pixels.dtype == np.uint8):
        if suffix not in registered_formats():
            raise EdgesrError(f"{name}: this Pillow cannot write {suffix}. Use .png.")
        return _encode_with_pillow(pixels, suffix, icc)
    # .pnm takes grey and colour alike. OpenCV is twice as fast as Pillow at PNG.
    encoded, content = cv2.imencode(".pnm" if suffix in _NETPBM else suffix, pixels)
    if not encoded:
        raise EdgesrError(f"{name}: this OpenCV cannot write {suffix}. Use .png.")
    return (
        _with_profile(content.data, profile) if profile and suffix == ".png" else content.tobytes()
    )


def _with_profile(png: memoryview, profile: bytes) -> bytes:
    """Add a chunk after the header. Pillow would need its own copy of all the pixels."""
    if profile.startswith(GAMMA_CHUNK):
        chunk = png_chunk(GAMMA_CHUNK, profile[len(GAMMA_CHUNK) :])
    else:
        chunk = png_chunk(b"iCCP", b"profile\0\0" + zlib.compress(profile))
    return b"".join([png[:_PNG_HEADER_BYTES], chunk, png[_PNG_HEADER_BYTES:]])


def _encode_with_pillow(pixels: np.ndarray, suffix: str, profile: Optional[bytes]) -> bytes:
    size = pixels.shape[1], pixels.shape[0]
    mode, layout = {(): ("L", "L"), (3,): ("RGB", "BGR"), (4,): ("RGBA", "BGRA")}[pixels.shape[2:]]
    image = Image.frombytes(mode, size, np.ascontiguousarray(pixels), "raw", layout)
    content, options = io.BytesIO(), _PILLOW_OPTIONS.get(suffix, {})
    image.save(content, registered_formats()[suffix], icc_profile=profile, **options)
    return content.getvalue()


def write_picture(path: Path, pixels: np.ndarray, profile: Optional[bytes] = None) -> None:
    """Write grey (HxW), BGR or BGRA pixels, uint8 or uint16, in place of no user's file."""
    Result(path).write(encode_picture(pixels, str(path), profile))


def _suffix_of(path: Path) -> str:
    if not is_picture(path):
        raise EdgesrError(f"{path} is not a picture's name. End it in .png, .jpg, .webp or .tif.")
    return path.suffix.lower()


def pair_paths(source: Path, destination: Path) -> List[Tuple[Path, Path]]:
    """Map a picture or a folder of them to (input, output) paths, none of which is an input.

    A folder's pictures keep their names and subfolders. A single picture goes to `destination`,
    or into it if that is a folder or has no suffix.
    """
    if source.is_dir():
        if destination.is_file() or (is_picture(destination) and not destination.is_dir()):
            raise EdgesrError(f"{source} is a folder, so --out must be one, not {destination}.")
        inputs = find_pictures(source)
        root, target = source.resolve(), destination.resolve()
        pairs = [(path, destination / path.relative_to(source)) for path in inputs]
        if root in target.parents:
            pairs = _without_results(pairs, source, source / target.relative_to(root))
    elif not source.exists():
        raise EdgesrError(f"{source} does not exist. Check the path.")
    else:
        if destination.is_dir() or not destination.suffix:
            destination = destination / source.name
        _suffix_of(destination)
        pairs = [(source, destination)]
    refuse_inputs([path for path, _ in pairs], [path for _, path in pairs])
    return pairs


def _without_results(
    pairs: List[Tuple[Path, Path]], source: Path, results: Path
) -> List[Tuple[Path, Path]]:
    """What is in the output folder is not input: it may be an earlier run's."""
    kept = [pair for pair in pairs if results not in pair[0].parents] or pairs
    # `degrade` changes a name's suffix.
    expected = {(results / path.relative_to(source)).with_suffix("") for path, _ in kept}
    for path, _ in sorted(set(pairs) - set(kept)):
        if path.with_suffix("") not in expected:
            _pass_over(path, "it is in the --out folder.")
    return kept
