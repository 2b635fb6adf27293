"""From a picture file's bytes to upright BGR or BGRA pixels of 8 or 16 bits."""

import io
import logging
import struct
import warnings
from contextlib import suppress
from typing import BinaryIO, Dict, NamedTuple, Optional

import cv2
import numpy as np
from PIL import Image, ImageCms, ImageFile, TiffImagePlugin

from ..common.errors import EdgesrError
from ..common.limits import check_size

log = logging.getLogger(__name__)

# Pillow knows many more, some of which start other programs. Uploads come through here too.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "WEBP", "TIFF", "AVIF")
_WIDTH, _HEIGHT, _BITS, _PHOTOMETRIC, _ORIENTATION, _SAMPLE_FORMAT = 256, 257, 258, 262, 274, 339
_INKS = 5
_SCREEN_GAMMA = 2.2
GAMMA_CHUNK = b"gAMA"
"""A profile that starts with this is a PNG's gamma, not an ICC profile."""

# Pillow warns of sizes and damage that get a message of their own here.
warnings.filterwarnings("ignore", module=r"PIL\.")


class Decoded(NamedTuple):
    pixels: np.ndarray
    grey: bool
    profile: Optional[bytes] = None


def decode(stream: BinaryIO, name: str, max_pixels: int) -> Decoded:
    """Checks the size before decoding. `name` is for messages."""
    stream.seek(0)
    head = stream.read(12)
    if head[4:11] in (b"ftyphei", b"ftyphev"):
        raise unreadable(name, "HEIC")
    if head[4:11] == b"ftypavi" and ".avif" not in registered_formats():
        raise unreadable(name, "AVIF, which needs Pillow 11.3 or later")
    try:
        try:
            known = [each for each in _FORMATS if each in registered_formats().values()]
            with Image.open(stream, formats=known) as image:
                _check(image.width, image.height, name, max_pixels)
                return _with_pillow(image, stream, name)
        except Image.UnidentifiedImageError:
            if head[:4] not in (b"II*\0", b"MM\0*"):
                raise
            return _unusual_tiff(stream, name, max_pixels)
    except Image.DecompressionBombError as error:
        raise EdgesrError(f"{name} is too large; {_limit(max_pixels)}") from error
    except (
        OSError,
        ValueError,
        SyntaxError,
        EOFError,
        TypeError,
        RuntimeError,
        cv2.error,
    ) as error:
        raise EdgesrError(
            f"{name} is cut short, damaged or not a picture. "
            "Give a whole PNG, JPEG, WebP, AVIF, TIFF or BMP file."
        ) from error


def registered_formats() -> Dict[str, str]:
    """Pillow's format for each suffix."""
    Image.init()
    return Image.registered_extensions()


def unreadable(name: str, kind: str) -> EdgesrError:
    return EdgesrError(f"{name} cannot be read: it is {kind}. Convert it to PNG or JPEG.")


def _limit(max_pixels: int) -> str:
    return f"the limit is {max_pixels:,} pixels. Scale it down or cut it up first."


def _check(width: int, height: int, name: str, max_pixels: int) -> None:
    if width * height > max_pixels:
        raise EdgesrError(f"{name} is {width}x{height}; {_limit(max_pixels)}")
    check_size(width, height, name)


def _not_unsigned(name: str) -> EdgesrError:
    return EdgesrError(f"{name} has float or signed pixels. Save it with 8 or 16 bits.")


def _with_pillow(image: ImageFile.ImageFile, stream: BinaryIO, name: str) -> Decoded:
    # Pillow reduces 16-bit colour to 8 bits, so OpenCV decodes those files. Pillow still loads
    # them, because OpenCV does not report a file that is cut short.
    layout = str(image.tile)
    deep = image.mode[0] in "IF" or (image.format in ("PNG", "TIFF") and ";16" in layout)
    deep = deep and image.mode != "CMYK"
    if image.format != "MPO" and getattr(image, "is_animated", False):
        log.warning("%s holds several frames. Only the first is used.", name)
    image.load()
    grey = Image.getmodebase(image.mode) == "L" and image.mode != "P"
    pixels = _16_bits(image, stream, name) if deep else _8_bits(image, layout)
    if image.format != "TIFF":  # both libraries turn a TIFF as they decode it
        with suppress(SyntaxError, ValueError, struct.error):  # bad EXIF spoils no picture
            pixels = _upright(pixels, image.getexif().get(_ORIENTATION, 1))
    profile = image.info.get("icc_profile") if image.mode in ("RGB", "RGBA", "P") else None
    gamma = None if {"icc_profile", "srgb"} & set(image.info) else image.info.get("gamma")
    if gamma and abs(gamma * _SCREEN_GAMMA - 1) > 0.05:
        if deep and grey:  # these may be measurements, so they stay as they are
            return Decoded(pixels, grey, GAMMA_CHUNK + struct.pack(">I", round(gamma * 100_000)))
        top = np.iinfo(pixels.dtype).max
        curve = np.rint(np.linspace(0, 1, top + 1) ** (1 / (gamma * _SCREEN_GAMMA)) * top)
        pixels[..., :3] = curve.astype(pixels.dtype)[pixels[..., :3]]
    return Decoded(pixels, grey, profile)


def _8_bits(image: Image.Image, layout: str) -> np.ndarray:
    for bits in (2, 4):  # Pillow scales such greys to 8 bits, but not their transparent value
        if f"'L;{bits}'" in layout and image.info.get("transparency", 255) < 2**bits:
            image.info["transparency"] *= 255 // (2**bits - 1)
    if image.mode.endswith(("A", "a")) or "transparency" in image.info:
        return cv2.cvtColor(np.asarray(image.convert("RGBA")), cv2.COLOR_RGBA2BGRA)
    if image.mode in ("CMYK", "L") and image.info.get("icc_profile"):
        # The result is RGB, which such a profile cannot describe.
        with suppress(ImageCms.PyCMSError):
            profiles = io.BytesIO(image.info["icc_profile"]), ImageCms.createProfile("sRGB")
            image = ImageCms.profileToProfile(image, *profiles, outputMode="RGB") or image
    rgb = image if image.mode == "RGB" else image.convert("RGB")
    return cv2.cvtColor(np.asarray(rgb), cv2.COLOR_RGB2BGR)


def _16_bits(image: Image.Image, stream: BinaryIO, name: str) -> np.ndarray:
    stream.seek(0)
    pixels = cv2.imdecode(np.frombuffer(stream.read(), np.uint8), cv2.IMREAD_UNCHANGED)
    if pixels is None or pixels.dtype != np.uint16:
        raise _not_unsigned(name)
    if pixels.ndim == 2:
        pixels = cv2.cvtColor(pixels, cv2.COLOR_GRAY2BGR)
    if "transparency" in image.info:
        shown = (pixels[..., :3] != np.ravel(image.info["transparency"])[::-1]).any(2)
        pixels = np.dstack([pixels[..., :3], shown * np.uint16(65535)])
    return pixels


def _unusual_tiff(stream: BinaryIO, name: str, max_pixels: int) -> Decoded:
    """FFmpeg reads layouts that Pillow does not, such as CMYK with alpha."""
    stream.seek(0)
    tags = TiffImagePlugin.ImageFileDirectory_v2(stream.read(8).ljust(8, b"\0"))
    stream.seek(tags.next)
    tags.load(stream)
    _check(int(tags.get(_WIDTH, "")), int(tags.get(_HEIGHT, "")), name, max_pixels)
    if set(tags.get(_SAMPLE_FORMAT, ())) & {2, 3}:
        raise _not_unsigned(name)
    try:
        import av
    except ImportError as error:
        raise unreadable(name, "a kind of TIFF that needs PyAV") from error
    stream.seek(0)
    try:
        decoder = av.CodecContext.create("tiff", "r")
        decoder.options = {"max_pixels": str(2 * max_pixels)}  # it counts padded rows
        (frame,) = decoder.decode(av.Packet(stream.read())) + decoder.decode(None)
        rgba = frame.to_ndarray(format="rgba64le" if 16 in tags.get(_BITS, ()) else "rgba")
    except av.FFmpegError as error:
        raise ValueError(error) from error
    if tags.get(_PHOTOMETRIC) == _INKS and rgba.dtype == np.uint8:  # FFmpeg is one level short
        rgba[..., :3] += (rgba[..., :3] > 0) & (rgba[..., :3] < 255)
    pixels = _upright(cv2.cvtColor(rgba, cv2.COLOR_RGBA2BGRA), tags.get(_ORIENTATION, 1))
    return Decoded(pixels, tags.get(_PHOTOMETRIC) in (0, 1))


def _upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        pixels = pixels[:, ::-1]
    if orientation in (3, 4, 7, 8):
        pixels = pixels[::-1]
    return pixels
