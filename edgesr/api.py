"""The Python API, which `import edgesr` exposes. Each function does what its command does.

Heavy imports wait until they are needed: restoring with a model that has been used before
never loads torch.
"""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from edgesr.catalog import StrPath, find_weights, shipped
from edgesr.export.locate import is_weights, locate
from edgesr.runtime.common.sizes import Size

if TYPE_CHECKING:
    from edgesr.channels.config import Fading
    from edgesr.runtime.inference.codec import Codec
    from edgesr.runtime.inference.restorer import Restorer

Report = dict[str, Any]


def load(
    model: StrPath = "casr-nano", backend: str = "auto", threads: int | None = None
) -> "Restorer":
    """A picture model, whose `restore` takes and gives uint8 [H, W, 3] BGR of any size."""
    from edgesr.runtime.inference.restorer import Restorer

    return Restorer(locate(model), backend, threads)


def load_codec(
    model: StrPath = "cbjscc-nano", backend: str = "auto", threads: int | None = None
) -> "Codec":
    """A codec: `encode` turns uint8 BGR into complex64 symbols, and `decode` turns them back."""
    from edgesr.runtime.inference.codec import Codec

    return Codec(locate(model), backend=backend, threads=threads)


def info(model: StrPath, size: Size | None = None, settings: list[str] | None = None) -> Report:
    """Parameters, GMAC and the Nano estimate. `model` may also be a recipe."""
    from edgesr.export.describe import describe_bundle, describe_model
    from edgesr.networks.model_file import Model, load_model
    from edgesr.networks.widths import build_network
    from edgesr.training.recipe import load_recipe

    untrained = model in shipped(".toml") and model not in shipped(".safetensors")
    if settings or untrained or Path(model).suffix.lower() == ".toml":
        recipe = load_recipe(model, settings)
        network = build_network(recipe.network).eval()
        return describe_model(
            Model(Path(model).stem, network, recipe.model_dump(mode="json")), size
        )
    if is_weights(model):
        return describe_model(load_model(find_weights(model)), size)
    return describe_bundle(model, size)


def evaluate(
    model: StrPath,
    data: StrPath,
    inputs: StrPath | None = None,
    channel: str | None = None,
    snrs_db: list[float] | None = None,
    fadings: "list[Fading] | None" = None,
    loss: float = 0.0,
    seed: int = 0,
    lost: str | None = None,
) -> Report:
    """Score a picture model on `inputs` or a `channel` preset, or a codec at `snrs_db`."""
    from edgesr.evaluation.batch import Options

    bundle = locate(model)
    options = Options(Path(inputs) if inputs else None, channel, snrs_db, fadings, loss, seed, lost)
    # Each task's metric is in a module of its name, since scoring alone need not load torch.
    return import_module(f"edgesr.evaluation.{bundle.task}").score(bundle, Path(data), options)


def bench(
    model: StrPath,
    size: Size | None = None,
    frames: int = 100,
    vs: StrPath | None = None,
    target: str | None = None,
    backend: str = "auto",
    threads: int | None = None,
) -> Report:
    """Latency by stage, beside `vs` and against the budget of `target`."""
    from edgesr.runtime.bench import timing

    rival = None if vs is None else str(vs)
    return timing.bench(locate, str(model), size, frames, rival, target, backend, threads)


def run(model: StrPath, source: StrPath, out: StrPath, **options: Any) -> Report:
    """Restore a picture, a folder, a video or a live source. `options` are the command's."""
    from edgesr.runtime.streaming import run as job

    return job.run(locate(model), str(source), str(out), **options)


def send(model: StrPath, source: StrPath, out: StrPath, **options: Any) -> Report:
    """Send a codec's I/Q samples, or frames over UDP. `options` are the command's."""
    from edgesr.runtime.streaming import send as job

    return job.send(locate(model), str(source), str(out), **options)


def receive(model: StrPath, source: StrPath, out: StrPath, **options: Any) -> Report:
    """Decode I/Q samples from a recording or a radio. `options` are the command's."""
    from edgesr.runtime.streaming import receive as job

    return job.receive(locate, str(model), str(source), str(out), **options)
