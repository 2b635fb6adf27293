"""Finding, reading and writing picture files. Arrays are HWC in OpenCV's order (BGR, BGRA)."""

import io
import os
import struct
import warnings
import zlib
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, Iterator, List, NamedTuple, Optional, Tuple

import cv2
import numpy as np
from PIL import Image, ImageFile

from ..common.errors import EdgesrError
from ..common.files import refuse_inputs, write_atomically
from ..common.limits import MAX_PIXELS, check_size

_JPEG = (".jpg", ".jpeg", ".jpe", ".jfif")
_HOLD_16_BITS = (".png", ".tif", ".tiff", ".ppm", ".pgm")
_HOLD_ALPHA = (".png", ".tif", ".tiff", ".webp", ".bmp")
PICTURE_SUFFIXES = (*_JPEG, ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif", ".ppm", ".pgm")
# Pillow knows many more, some of which start other programs. Uploads come through here too.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "WEBP", "TIFF")
_LONGEST_SIDE = {".webp": 16383, ".gif": 65535, **dict.fromkeys(_JPEG, 65500)}
_EXIF_ORIENTATION = 274
_PNG_HEADER_BYTES = 33

# Pillow warns of sizes and damage that get a message of their own here.
warnings.filterwarnings("ignore", module=r"PIL\.")


class Picture(NamedTuple):
    """An upright picture with what its file held beside the colours."""

    bgr: np.ndarray  # HxWx3, uint8 or uint16, full range
    alpha: Optional[np.ndarray] = None  # HxW, same dtype
    grey: bool = False  # the file had one colour channel
    profile: Optional[bytes] = None  # ICC profile of an RGB file
    lost: Optional[np.ndarray] = None  # HxW uint8, 1 where a link lost the pixel


def is_picture(path: Path) -> bool:
    return path.suffix.lower() in PICTURE_SUFFIXES


def find_files(folder: Path, suffixes: Tuple[str, ...]) -> Iterator[Path]:
    """Files under `folder` with one of these lower-case suffixes, hidden ones left out."""
    for parent, folders, names in os.walk(str(folder)):
        folders[:] = [name for name in folders if not name.startswith(".")]
        for name in names:
            if not name.startswith(".") and name.lower().endswith(suffixes):
                yield Path(parent, name)


def find_pictures(folder: Path) -> List[Path]:
    """Every picture under `folder`, sorted."""
    if not folder.is_dir():
        raise EdgesrError(f"{folder} is not a folder. Give a folder of pictures.")
    found = sorted(find_files(folder, PICTURE_SUFFIXES))
    if not found:
        raise EdgesrError(
            f"{folder} holds no pictures. Give a folder with PNG, JPEG, WebP, TIFF or BMP files."
        )
    return found


def read_picture(path: Path, max_pixels: int = MAX_PIXELS) -> Picture:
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
    too_large = f"the limit is {max_pixels:,} pixels. Scale it down or cut it up first."
    try:
        with Image.open(stream, formats=_FORMATS) as image:
            if image.width * image.height > max_pixels:
                raise EdgesrError(f"{name} is {image.width}x{image.height}; {too_large}")
            check_size(image.width, image.height, name)
            return _decode(image, stream, name)
    except Image.DecompressionBombError as error:
        raise EdgesrError(f"{name} is too large; {too_large}") from error
    except (OSError, ValueError, SyntaxError, EOFError, TypeError, cv2.error) as error:
        raise EdgesrError(
            f"{name} is cut short, damaged or not a picture. "
            "Give a whole PNG, JPEG, WebP, TIFF or BMP file."
        ) from error


def _decode(image: ImageFile.ImageFile, stream: BinaryIO, name: str) -> Picture:
    # Pillow reduces 16-bit colour to 8 bits, so OpenCV decodes those files. Pillow still loads
    # them, because OpenCV does not report a file that is cut short.
    deep = image.mode[0] in "IF" or (image.format in ("PNG", "TIFF") and ";16" in str(image.tile))
    deep = deep and image.mode != "CMYK"
    image.load()
    grey = Image.getmodebase(image.mode) == "L" and image.mode != "P"
    if deep:
        stream.seek(0)
        pixels = cv2.imdecode(np.frombuffer(stream.read(), np.uint8), cv2.IMREAD_UNCHANGED)
        if pixels is None or pixels.dtype != np.uint16:
            raise EdgesrError(f"{name} has float or signed pixels. Save it with 8 or 16 bits.")
        if pixels.ndim == 2:
            pixels = cv2.cvtColor(pixels, cv2.COLOR_GRAY2BGR)
    elif image.mode.endswith(("A", "a")) or "transparency" in image.info:
        pixels = cv2.cvtColor(np.asarray(image.convert("RGBA")), cv2.COLOR_RGBA2BGRA)
    else:
        rgb = image if image.mode == "RGB" else image.convert("RGB")
        pixels = cv2.cvtColor(np.asarray(rgb), cv2.COLOR_RGB2BGR)
    if image.format != "TIFF":  # both libraries turn a TIFF as they decode it
        with suppress(SyntaxError, ValueError, struct.error):  # bad EXIF spoils no picture
            pixels = _upright(pixels, image.getexif().get(_EXIF_ORIENTATION, 1))
    return Picture(
        bgr=np.ascontiguousarray(pixels[..., :3]),
        alpha=np.ascontiguousarray(pixels[..., 3]) if pixels.shape[2] == 4 else None,
        grey=grey,
        profile=image.info.get("icc_profile") if image.mode in ("RGB", "RGBA", "P") else None,
    )


def _upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        pixels = pixels[:, ::-1]
    if orientation in (3, 4, 7, 8):
        pixels = pixels[::-1]
    return pixels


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
    if suffix not in _HOLD_16_BITS:
        pixels = to_8_bits(pixels)
    if suffix not in (*_HOLD_ALPHA, ".gif") and pixels.shape[2:] == (4,):
        pixels = cv2.cvtColor(pixels, cv2.COLOR_BGRA2BGR)
    suffix = ".jpg" if suffix in _JPEG else suffix
    if suffix == ".gif" or (profile and suffix != ".png" and pixels.dtype == np.uint8):
        return _encode_with_pillow(pixels, suffix, profile)
    # .pnm takes grey and colour alike. OpenCV is twice as fast as Pillow at PNG.
    encoded, content = cv2.imencode(".pnm" if suffix in (".ppm", ".pgm") else suffix, pixels)
    if not encoded:
        raise EdgesrError(f"{name}: this OpenCV cannot write {suffix}. Use .png.")
    return (
        _with_profile(content.data, profile) if profile and suffix == ".png" else content.tobytes()
    )


def _with_profile(png: memoryview, profile: bytes) -> bytes:
    """Add an iCCP chunk after the header. Pillow would need its own copy of all the pixels."""
    chunk = b"iCCPprofile\0\0" + zlib.compress(profile)
    length, check = struct.pack(">I", len(chunk) - 4), struct.pack(">I", zlib.crc32(chunk))
    return b"".join([png[:_PNG_HEADER_BYTES], length, chunk, check, png[_PNG_HEADER_BYTES:]])


def _encode_with_pillow(pixels: np.ndarray, suffix: str, profile: Optional[bytes]) -> bytes:
    size = pixels.shape[1], pixels.shape[0]
    mode, layout = {(): ("L", "L"), (3,): ("RGB", "BGR"), (4,): ("RGBA", "BGRA")}[pixels.shape[2:]]
    image = Image.frombytes(mode, size, np.ascontiguousarray(pixels), "raw", layout)
    Image.init()
    # The same qualities as OpenCV's defaults.
    options = {"quality": 95} if suffix == ".jpg" else {"lossless": True}
    content = io.BytesIO()
    image.save(content, Image.registered_extensions()[suffix], icc_profile=profile, **options)
    return content.getvalue()


def write_picture(path: Path, pixels: np.ndarray, profile: Optional[bytes] = None) -> None:
    """Write grey (HxW), BGR or BGRA pixels, uint8 or uint16, atomically."""
    write_atomically(path, encode_picture(pixels, str(path), profile))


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
        if root in target.parents:  # an earlier run's results are not input
            results = source / target.relative_to(root)
            inputs = [path for path in inputs if results not in path.parents] or inputs
        pairs = [(path, destination / path.relative_to(source)) for path in inputs]
    elif not source.exists():
        raise EdgesrError(f"{source} does not exist. Check the path.")
    else:
        if destination.is_dir() or not destination.suffix:
            destination = destination / source.name
        _suffix_of(destination)
        pairs = [(source, destination)]
    refuse_inputs([path for path, _ in pairs], [path for _, path in pairs])
    return pairs
