"""Recordings of complex64 I/Q: a SigMF pair, or a bare file as GNU Radio's File Sink writes."""

import json
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, Dict, Iterator, List, NamedTuple, Optional, Tuple

import numpy as np

from ..bundle import Bundle
from ..common.errors import EdgesrError
from ..common.files import atomic_path, write_atomically
from ..common.limits import MAX_MANIFEST_BYTES, check_size
from ..media.pictures import find_files, is_picture

VERSION = 1
META, DATA = ".sigmf-meta", ".sigmf-data"
SIGMF_SUFFIXES = (META, DATA, ".sigmf")
BARE_SUFFIXES = (".cf32", ".fc32", ".cfile", ".iq", ".raw", ".bin", ".dat")
SAMPLE = np.dtype("<c8")
CHUNK = 2**18
COPY_AGAIN = "Copy it again, or send it again."

Metadata = Dict[str, Any]


class Contents(NamedTuple):
    """What `send` noted in the metadata. A receiver needs none of it."""

    model: str
    model_id: str
    size: Tuple[int, int]
    """Width and height of the first frame."""
    frames: int
    samples: int
    fps: Optional[float] = None
    name: Optional[str] = None
    """Of the picture file that was sent."""


class Recording(NamedTuple):
    data: Path
    samples: int
    metadata: Optional[Metadata] = None
    """The whole SigMF document. None for a bare file."""
    contents: Optional[Contents] = None
    """None unless `send` made the recording."""

    def read(self) -> np.ndarray:
        """All the samples. `chunks` needs less memory."""
        return np.fromfile(str(self.data), SAMPLE)

    def chunks(self, count: int = CHUNK) -> Iterator[np.ndarray]:
        with self.data.open("rb") as stream:
            for _ in range(0, self.samples, count):
                yield np.fromfile(stream, SAMPLE, count)


def is_bare(path: Path) -> bool:
    return path.suffix.lower() in BARE_SUFFIXES


def is_recording(path: Path) -> bool:
    """Whether `path` is named as a recording is, or is the base name of one."""
    return is_bare(path) or path.suffix.lower() in SIGMF_SUFFIXES or pair_of(path)[0].is_file()


def base_of(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() in SIGMF_SUFFIXES else path


def pair_of(path: Path) -> Tuple[Path, Path]:
    """The metadata and data files that go with either of them, or with their base name."""
    base = str(base_of(path))
    return Path(base + META), Path(base + DATA)


def find_recordings(folder: Path) -> List[Path]:
    """The metadata file of every SigMF recording under `folder`, sorted. May be empty."""
    return sorted({pair_of(path)[0] for path in find_files(folder, (META, DATA))})


def read_recording(path: Path) -> Recording:
    """Open a recording by either file or its base name. The samples stay on disk."""
    meta, data = pair_of(path)
    metadata = contents = None
    if path.is_file() and is_bare(path):
        data = path
    elif meta.is_file():
        metadata, contents = _read_metadata(meta)
    elif path.is_file() and path != data:
        raise EdgesrError(
            f"{path} is not named as a recording is. Give a {META} file (unpack a .sigmf archive "
            f"with tar), or complex64 samples in a file that ends in {', '.join(BARE_SUFFIXES)}."
        )
    if not data.is_file():
        raise EdgesrError(f"{data if metadata else path} does not exist. Check the path.")
    samples, spare = divmod(data.stat().st_size, SAMPLE.itemsize)
    if spare or not samples:
        raise EdgesrError(f"{data} is cut short, or is not complex64 samples. {COPY_AGAIN}")
    return Recording(data, samples, metadata, contents)


def _read_metadata(path: Path) -> Tuple[Metadata, Optional[Contents]]:
    if path.stat().st_size > MAX_MANIFEST_BYTES:
        raise EdgesrError(
            f"{path} is past the limit of {MAX_MANIFEST_BYTES:,} bytes. Remove its annotations."
        )
    try:
        metadata = json.loads(path.read_bytes())
        fields = metadata["global"]
        if fields["core:datatype"] != "cf32_le" or fields.get("core:num_channels", 1) != 1:
            raise EdgesrError(f"{path} is not one channel of cf32_le. Convert the samples to that.")
        return metadata, _contents(fields, path) if "edgesr:version" in fields else None
    except KeyError as error:
        raise EdgesrError(f"{path} is damaged: it lacks {error}. {COPY_AGAIN}") from error
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise EdgesrError(f"{path} is cut short or damaged: {error}. {COPY_AGAIN}") from error


def _contents(fields: Metadata, path: Path) -> Contents:
    def field(key: str, kind: type) -> Any:
        value = fields[f"edgesr:{key}"]
        if not isinstance(value, kind) or (isinstance(value, int) and value < 1):
            raise ValueError(f"edgesr:{key} cannot be {value!r:.40}")
        return value

    if field("version", int) > VERSION:
        raise EdgesrError(
            f"{path} is a recording of version {fields['edgesr:version']}, and this edgesr reads "
            f"version {VERSION}. Upgrade edgesr."
        )
    size = field("width", int), field("height", int)
    check_size(*size, str(path))
    fps, name = fields.get("edgesr:fps"), fields.get("edgesr:name")
    if fps is not None and not 0 < fps < 1e6:
        raise ValueError(f"edgesr:fps cannot be {fps!r:.40}")
    if name is not None and not is_picture(Path(name)):
        raise ValueError(f"edgesr:name cannot be {name!r:.40}")
    counts = field("frames", int), field("samples", int)
    return Contents(field("model", str), field("model_id", str), size, *counts, fps, name)


def check_model(recording: Recording, bundle: Bundle) -> None:
    made = recording.contents
    if made and made.model_id != bundle.model_id:
        raise EdgesrError(
            f"{recording.data} was sent with the model {made.model!r} (id {made.model_id!r}), not "
            f"{bundle.name!r} (id {bundle.model_id!r}). Receive it with the model that sent it."
        )


def describe(contents: Contents) -> Metadata:
    """The SigMF document. It has no checksum, since a channel is meant to alter the samples."""
    fields = {"version": VERSION, **contents._asdict()}
    fields["width"], fields["height"] = fields.pop("size")
    return _document(
        {
            "core:description": "Framed CBJSCC symbols, one sample to a symbol",
            "core:extensions": [{"name": "edgesr", "version": f"{VERSION}.0.0", "optional": True}],
            **{f"edgesr:{key}": value for key, value in fields.items() if value is not None},
        }
    )


def _document(fields: Metadata) -> Metadata:
    core = {"core:datatype": "cf32_le", "core:version": "1.2.0", "core:recorder": "edgesr"}
    return {"global": {**core, **fields}, "captures": [{"core:sample_start": 0}], "annotations": []}


@contextmanager
def writing_samples(path: Path) -> Iterator[BinaryIO]:
    """A stream for SAMPLE bytes, which replaces the recording's data once the block succeeds."""
    with atomic_path(path if is_bare(path) else pair_of(path)[1]) as scratch:  # noqa: SIM117
        with scratch.open("wb") as stream:
            yield stream


def write_metadata(path: Path, metadata: Optional[Metadata]) -> None:
    """Write the metadata of the recording at `path`, without a checksum. A bare file has none."""
    if not is_bare(path):
        metadata = metadata or _document({})
        fields = {key: value for key, value in metadata["global"].items() if key != "core:sha512"}
        text = json.dumps({**metadata, "global": fields}, indent=2)
        write_atomically(pair_of(path)[0], f"{text}\n".encode())


def write_recording(path: Path, samples: np.ndarray, metadata: Optional[Metadata]) -> None:
    with writing_samples(path) as stream:
        stream.write(np.ascontiguousarray(samples, SAMPLE).data)
    write_metadata(path, metadata)
