"""`degrade`: putting recordings through a simulated symbol link."""

from pathlib import Path
from typing import Any

from edgesr.channels.config import SymbolLink
from edgesr.evaluation.batch import each_file
from edgesr.evaluation.damage import damage_samples
from edgesr.runtime.common.errors import EdgesrError
from edgesr.runtime.common.files import refuse_inputs, refuse_overwrite
from edgesr.runtime.radio import recording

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

    def files(path: Path) -> tuple[Path, ...]:
        return (path,) if recording.is_bare(path) else recording.pair_of(path)

    outputs = [file for path in targets.values() for file in files(path)]
    refuse_inputs([file for path in targets for file in files(path)], outputs)
    for path in outputs:
        refuse_overwrite(path, force)

    def degrade(index: int, path: Path) -> str:
        sent = recording.read_recording(path)
        if sent.samples > MAX_SAMPLES:
            raise EdgesrError(f"{path} is past the limit of {MAX_SAMPLES:,} samples. Split it.")
        received = damage_samples(sent.read(), link, seed + index, PACKET_SAMPLES)
        recording.write_recording(targets[path], received, sent.metadata)
        return str(targets[path])

    written, failed = each_file(list(targets), degrade)
    return {"written": list(written.values()), "failed": failed}
