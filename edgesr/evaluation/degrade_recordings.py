"""`degrade`: putting recordings through a simulated symbol link."""

from pathlib import Path
from typing import Any

import numpy as np

from edgesr.channels.config import SymbolLink
from edgesr.evaluation.batch import each_file
from edgesr.evaluation.damage import damage_samples
from edgesr.runtime.common.errors import EdgesrError
from edgesr.runtime.common.files import Output, refuse_inputs
from edgesr.runtime.radio import recording
from edgesr.runtime.radio.writing import RecordingWriter, files_of

MAX_SAMPLES = 200_000_000
PACKET_SAMPLES = 184
"""What fits one UDP datagram on Ethernet."""


def degrade_recordings(
    source: str | Path,
    out: str | Path,
    snr_db: float,
    rayleigh: bool = False,
    loss: float = 0.0,
    seed: int = 0,
    force: bool = False,
) -> dict[str, Any]:
    """Add noise to a recording or a folder of them; also one fading gain, and erased packets."""
    source, out = Path(source), Path(out)
    # The gain is left in: correcting it is the receiver's job.
    fading = "rayleigh-blind" if rayleigh else "none"
    link = SymbolLink.model_validate({"snr_db": snr_db, "fading": fading, "loss": loss})
    if source.is_dir():
        targets = {
            path: out / path.relative_to(source) for path in recording.find_recordings(source)
        }
        if not targets:
            raise EdgesrError(f"{source} has no recordings. `edgesr send` makes them.")
    else:
        targets = {source: out / source.name if out.is_dir() else out}

    inputs = [file for path in targets for file in (path, *files_of(path))]
    refuse_inputs(inputs, [file for path in targets.values() for file in files_of(path)])
    writers = {
        path: RecordingWriter(target, lambda file: Output(file, force))
        for path, target in targets.items()
    }

    def degrade(index: int, path: Path) -> str:
        sent = recording.read_recording(path)
        refuse_inputs([sent.data], files_of(targets[path]))  # core:dataset may name any file
        if sent.samples > MAX_SAMPLES:
            raise EdgesrError(f"{path} is past the limit of {MAX_SAMPLES:,} samples. Split it.")
        received = damage_samples(sent.read(), link, seed + index, PACKET_SAMPLES)
        writers[path].write(received, float(np.abs(received).max()) or 1, sent.metadata)
        return str(files_of(targets[path])[0])

    written, failed = each_file(list(targets), degrade)
    return {"written": list(written.values()), "failed": failed}
