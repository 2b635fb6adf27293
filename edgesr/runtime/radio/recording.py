"""Reading recordings: a SigMF pair or archive, or a bare file as an SDR tool writes it."""

import json
import tarfile
from pathlib import Path
from typing import Any, Iterator, List, NamedTuple, Optional, Tuple

import numpy as np

from ..common.errors import EdgesrError
from ..common.limits import MAX_MANIFEST_BYTES
from ..media.pictures import find_files
from .datatypes import BARE_SUFFIXES, FLOAT, Datatype, bare_datatype
from .metadata import Contents, Metadata, read_contents

META, DATA, ARCHIVE = ".sigmf-meta", ".sigmf-data", ".sigmf"
SIGMF_SUFFIXES = (META, DATA, ARCHIVE)
CHUNK = 2**18
COPY_AGAIN = "Copy it again, or send it again."

_UNPACK = f"Unpack it, and give a {META} file or their folder."

Stretch = Tuple[int, int]
"""A start and an end, in bytes of a file."""


class Recording(NamedTuple):
    data: Path
    datatype: Datatype
    stretches: List[Stretch]
    """Of `data`, that hold samples."""
    metadata: Optional[Metadata] = None
    """The whole SigMF document. None for a bare file."""
    contents: Optional[Contents] = None
    """None unless `send` made the recording."""

    @property
    def samples(self) -> int:
        return sum(end - start for start, end in self.stretches) // self.datatype.size

    def read(self) -> np.ndarray:
        """All the samples, as complex64. `chunks` needs less memory."""
        return np.concatenate(list(self.chunks()))

    def chunks(self, count: int = CHUNK) -> Iterator[np.ndarray]:
        step = count * self.datatype.size
        with self.data.open("rb") as stream:
            for start, end in self.stretches:
                stream.seek(start)
                for place in range(start, end, step):
                    yield self.datatype.decode(stream.read(min(step, end - place)))


def base_of(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() in SIGMF_SUFFIXES else path


def pair_of(path: Path) -> Tuple[Path, Path]:
    """The metadata and data files that go with either of them, or with their base name."""
    base = str(base_of(path))
    return Path(base + META), Path(base + DATA)


def find_recordings(folder: Path) -> List[Path]:
    """Every SigMF archive and pair under `folder`, the latter by its metadata. May be empty."""
    found = find_files(folder, SIGMF_SUFFIXES)
    return sorted({path if _is_archive(path) else pair_of(path)[0] for path in found})


def _is_archive(path: Path) -> bool:
    return path.suffix.lower() == ARCHIVE and path.is_file()


def read_recording(path: Path) -> Recording:
    """Open a recording by any of its files or its base name. The samples stay on disk."""
    meta, data = pair_of(path)
    bare = bare_datatype(path)
    if _is_archive(path):
        recording = _read_archive(path)
    elif path.is_file() and (bare or (path == data and not meta.is_file())):
        recording = Recording(path, Datatype(bare or FLOAT, str(path)), [(0, path.stat().st_size)])
    elif meta.is_file():
        with meta.open("rb") as stream:
            recording = _described(stream.read(MAX_MANIFEST_BYTES + 1), meta, data)
    elif path.is_file():
        raise EdgesrError(
            f"{path} is not named as a recording is. Give a {META} file, an uncompressed {ARCHIVE} "
            f"archive, or bare samples in a file that ends in {', '.join(BARE_SUFFIXES)}."
        )
    elif data.is_file():
        return read_recording(data)
    else:
        raise EdgesrError(f"{path} does not exist. Check the path.")
    if recording.samples <= 0 or any(
        (end - start) % recording.datatype.size for start, end in recording.stretches
    ):
        raise EdgesrError(
            f"{recording.data} is cut short, or is not {recording.datatype.name} samples. "
            f"{COPY_AGAIN}"
        )
    return recording


def _read_archive(path: Path) -> Recording:
    """A tar file stores its members whole, so the samples are read where they lie."""
    try:
        with tarfile.open(str(path), "r:") as archive:
            # macOS packs a hidden ._NAME beside each file.
            files = {m.name: m for m in archive if m.isfile() and "/._" not in f"/{m.name}"}
            metas = [name for name in files if name.endswith(META)]
            if len(metas) != 1:
                raise EdgesrError(f"{path} holds {len(metas)} recordings, not one. {_UNPACK}")
            data = files.get(metas[0][: -len(META)] + DATA)
            stream = archive.extractfile(files[metas[0]])
            if not data or data.issparse() or not stream:
                raise EdgesrError(f"{path} holds no plain {DATA} file. {_UNPACK}")
            inside = data.offset_data, data.offset_data + data.size
            return _described(stream.read(MAX_MANIFEST_BYTES + 1), path, path, inside)
    except tarfile.TarError as error:
        raise EdgesrError(
            f"{path} is cut short, compressed, or not a tar archive: {error}. {_UNPACK}"
        ) from error


def _described(text: bytes, meta: Path, data: Path, inside: Optional[Stretch] = None) -> Recording:
    """The recording that `text` describes. `inside` is where an archive has the samples."""
    if len(text) > MAX_MANIFEST_BYTES:
        raise EdgesrError(
            f"{meta} is past the limit of {MAX_MANIFEST_BYTES:,} bytes. Remove its annotations."
        )
    try:
        metadata = json.loads(text)
        fields = metadata["global"]
        contents = read_contents(fields, meta) if "edgesr:version" in fields else None
        datatype = Datatype(fields["core:datatype"], str(meta))
        if fields.get("core:num_channels", 1) != 1:
            raise EdgesrError(f"{meta} has several channels, not one. Split them.")
        if "core:dataset" in fields and not inside:
            data = meta.parent / _file_name(fields["core:dataset"])
        if not data.is_file():
            raise EdgesrError(f"{data} does not exist. It belongs beside {meta.name}.")
        stretches = _stretches(metadata, datatype, *(inside or (0, data.stat().st_size)))
        return Recording(data, datatype, stretches, metadata, contents)
    except KeyError as error:
        raise EdgesrError(f"{meta} is damaged: it lacks {error}. {COPY_AGAIN}") from error
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise EdgesrError(f"{meta} is cut short or damaged: {error}. {COPY_AGAIN}") from error


def _file_name(name: str) -> str:
    if Path(name).name != name:  # as SigMF requires; a stranger's metadata opens no other folder
        raise ValueError(f"core:dataset must be a file's name without a folder, not {name!r:.80}")
    return name


def _stretches(metadata: Metadata, datatype: Datatype, start: int, end: int) -> List[Stretch]:
    """What is left between the captures' headers and before the trailing bytes."""

    def number(fields: Any, key: str) -> int:
        value = fields.get(key, 0)
        if not isinstance(value, int) or value < 0:
            raise ValueError(f"{key} cannot be {value!r:.40}")
        return value

    end -= number(metadata["global"], "core:trailing_bytes")
    stretches, first = [], None
    for capture in metadata.get("captures", []):
        # The first capture starts the file, even where core:offset numbers its samples from more.
        sample = number(capture, "core:sample_start")
        stop = start + (0 if first is None else sample - first) * datatype.size
        if stop < start:
            raise ValueError("the captures are not in the order of their core:sample_start")
        stretches.append((start, min(stop, end)))
        start, first = stop + number(capture, "core:header_bytes"), sample
    return [(low, high) for low, high in [*stretches, (start, end)] if low < high]
