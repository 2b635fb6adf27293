"""What edgesr notes in a recording's SigMF metadata. Its version is that of the frames."""

from pathlib import Path
from typing import Any, Dict, NamedTuple, Optional, Tuple

from ..common.errors import EdgesrError
from ..common.limits import check_size
from ..media.pictures import is_picture
from .header import VERSION

Metadata = Dict[str, Any]

# These tell of the file that the samples came from, and would be wrong for any other.
_STALE = ("core:sha512", "core:dataset", "core:header_bytes", "core:trailing_bytes")


class Contents(NamedTuple):
    """What `send` noted in the metadata. A receiver needs none of it."""

    model: str
    model_id: str
    size: Tuple[int, int]
    """Width and height of the first frame."""
    frames: Optional[int]
    samples: Optional[int]
    """This and `frames` are None if a live recording was never finished."""
    fps: Optional[float] = None
    name: Optional[str] = None
    """Of the picture file that was sent."""
    version: int = VERSION
    ratio: Optional[str] = None
    """Of the first frame, such as "1/24". None is the model's highest."""


def read_contents(fields: Metadata, path: Path) -> Contents:
    """From the global fields. Raises KeyError, TypeError or ValueError if they are damaged."""

    def field(key: str, kind: type) -> Any:
        value = fields[f"edgesr:{key}"]
        if not isinstance(value, kind) or (isinstance(value, int) and value < 1):
            raise ValueError(f"edgesr:{key} cannot be {value!r:.40}")
        return value

    if field("version", int) > VERSION:
        raise EdgesrError(
            f"{path} is a recording of version {fields['edgesr:version']}, and this edgesr reads "
            f"up to version {VERSION}. Upgrade edgesr."
        )
    size = field("width", int), field("height", int)
    check_size(*size, str(path))
    fps, name = fields.get("edgesr:fps"), fields.get("edgesr:name")
    if fps is not None and not 0 < fps < 1e6:
        raise ValueError(f"edgesr:fps cannot be {fps!r:.40}")
    if name is not None and not is_picture(Path(name)):
        raise ValueError(f"edgesr:name cannot be {name!r:.40}")
    frames = samples = None
    if "edgesr:frames" in fields:
        frames, samples = field("frames", int), field("samples", int)
    model = field("model", str), field("model_id", str)
    ratio = field("ratio", str) if "edgesr:ratio" in fields else None
    return Contents(*model, size, frames, samples, fps, name, field("version", int), ratio)


def describe(contents: Optional[Contents]) -> Metadata:
    """The SigMF document, but for its datatype. A channel may alter the samples, so no checksum."""
    fields: Metadata = {"core:version": "1.2.0", "core:recorder": "edgesr"}
    if contents:
        ours = contents._asdict()
        ours["width"], ours["height"] = ours.pop("size")
        extension = {"name": "edgesr", "version": f"{contents.version}.0.0", "optional": True}
        fields["core:description"] = "Framed CBJSCC symbols, one sample to a symbol"
        fields["core:extensions"] = [extension]
        fields.update({f"edgesr:{key}": value for key, value in ours.items() if value is not None})
    return {"global": fields, "captures": [{"core:sample_start": 0}], "annotations": []}


def for_new_samples(metadata: Metadata, datatype: str) -> Metadata:
    """The document for a plain data file of this type."""

    def fresh(fields: Metadata) -> Metadata:
        return {key: value for key, value in fields.items() if key not in _STALE}

    fields = {**fresh(metadata["global"]), "core:datatype": datatype}
    captures = [fresh(capture) for capture in metadata.get("captures", [])]
    return {**metadata, "global": fields, "captures": captures}
