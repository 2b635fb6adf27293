"""Raw frames as GStreamer holds them: I420, with rows padded to 4 bytes, and their caps."""

from fractions import Fraction
from typing import Any

import cv2
import numpy as np

from ...common.limits import check_size
from ..coding import Decoded, Encoding
from ..colours import BT470, BT601, BT709, BT2020, UNSPECIFIED, Tags, from_planes, to_planes
from .pipeline import content, seconds

TO_APPSINK = "videoconvert ! video/x-raw,format=I420 ! appsink name=out sync=false"

# GStreamer's numbers for the codes of H.273. Its colorimetry is range:matrix:transfer:primaries.
_MATRICES = {BT709: 3, BT601: 4, BT2020: 6}
_TRANSFERS = {BT709: 5, 13: 7, 16: 14, 18: 15}
_PRIMARIES = {BT709: 1, BT470: 3, BT601: 4, BT2020: 7}
_NAMED = {
    "bt601": "2:4:5:4",
    "bt709": "2:3:5:1",
    "bt2020": "2:6:5:7",
    "bt2020-10": "2:6:5:7",
    "bt2100-pq": "2:6:14:7",
    "bt2100-hlg": "2:6:15:7",
    "jpeg": "1:4:7:1",
}


def caps_for(encoding: Encoding) -> str:
    tags, rate = encoding.tags, Fraction(encoding.fps).limit_denominator(1001)
    transfer, primaries = _TRANSFERS.get(tags.transfer, 5), _PRIMARIES.get(tags.primaries, 1)
    return (
        "video/x-raw,format=I420,width={},height={},".format(*encoding.size)
        + f"framerate={rate.numerator}/{rate.denominator},"
        + f"pixel-aspect-ratio={tags.pixel_shape.numerator}/{tags.pixel_shape.denominator},"
        + f"colorimetry=(string)2:{_MATRICES[tags.matrix]}:{transfer}:{primaries}"
    )


def pack(bgr: np.ndarray, matrix: int, full_range: bool = False) -> bytes:
    return b"".join(
        cv2.copyMakeBorder(plane, 0, 0, 0, -plane.shape[1] % 4, cv2.BORDER_REPLICATE).tobytes()
        for plane in to_planes(bgr, matrix, full_range)
    )


def fraction(caps: Any, key: str) -> Fraction:
    """0 if there is none."""
    found, numerator, denominator = caps.get_structure(0).get_fraction(key)
    return Fraction(numerator, denominator) if found else Fraction(0)


def unpack(sample: Any) -> Decoded:
    caps, buffer = sample.get_caps(), sample.get_buffer()
    fields = caps.get_structure(0)
    width, height = fields.get_value("width"), fields.get_value("height")
    check_size(width, height, "The video")
    data, planes, offset, rows = content(sample), [], 0, (height + 1) // 2
    chroma = (rows, (width + 1) // 2), rows
    for shape, stored_rows in ((height, width), 2 * rows), chroma, chroma:
        stride = shape[1] + -shape[1] % 4
        planes.append(np.ndarray(shape, np.uint8, data, offset, (stride, 1)))
        offset += stride * stored_rows
    named = fields.get_string("colorimetry") or ""
    numbers = _NAMED.get(named, named if ":" in named else "2:0:0:0").split(":")
    matrix, transfer, primaries = (
        next((code for code, theirs in table.items() if theirs == int(number)), UNSPECIFIED)
        for table, number in zip((_MATRICES, _TRANSFERS, _PRIMARIES), numbers[1:])
    )
    return Decoded(
        from_planes(planes, matrix, numbers[0] == "1"),
        seconds(buffer.pts),
        seconds(buffer.duration),
        Tags(fraction(caps, "pixel-aspect-ratio") or Fraction(1), matrix, primaries, transfer),
    )
