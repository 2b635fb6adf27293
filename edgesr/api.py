"""The Python API, which `import edgesr` exposes. Each function does what its command does.

Heavy imports wait until they are needed: restoring with a model that has been used before
never loads torch.
"""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from edgesr.catalog import find_weights, shipped
from edgesr.export.cache import is_weights, locate
from edgesr.runtime.errors import EdgesrError

if TYPE_CHECKING:
    from edgesr.channels.config import Fading
    from edgesr.runtime.radio.codec import Codec
    from edgesr.runtime.restorer import Restorer

Source = str | Path
Size = tuple[int, int]
Report = dict[str, Any]

DEFAULT_SNRS_DB = [1.0, 4.0, 7.0, 13.0, 19.0]


def load(
    model: Source = "casr-nano", backend: str = "auto", threads: int | None = None
) -> "Restorer":
    """A picture model, whose `restore` takes and gives uint8 [H, W, 3] BGR of any size."""
    from edgesr.runtime.restorer import Restorer

    return Restorer(locate(model), backend, threads)


def load_codec(
    model: Source = "cbjscc-nano", backend: str = "auto", threads: int | None = None
) -> "Codec":
    """A codec: `encode` turns uint8 BGR into complex64 symbols, and `decode` turns them back."""
    from edgesr.runtime.radio.codec import Codec

    return Codec(locate(model), backend=backend, threads=threads)


def export_model(
    model: Source, out: Source, size: Size | None = None, trt: bool = False, force: bool = False
) -> Report:
    """Write a checked bundle for inputs of (width, height)."""
    if not is_weights(model) and model not in shipped(".toml"):
        raise EdgesrError(f"{model} has no weights to export. Give a name or a .safetensors file.")
    from edgesr.export.bundle import export_bundle
    from edgesr.export.describe import default_size
    from edgesr.networks.model_file import load_model

    loaded = load_model(find_weights(model))
    size = size or default_size(loaded.network.config.family)
    return export_bundle(loaded, size, Path(out), trt, force)


def info(model: Source, size: Size | None = None, settings: list[str] | None = None) -> Report:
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
    model: Source,
    data: Source,
    inputs: Source | None = None,
    channel: str | None = None,
    snrs_db: list[float] | None = None,
    fadings: "list[Fading] | None" = None,
    loss: float = 0.0,
    seed: int = 0,
) -> Report:
    """Score a picture model on `inputs` or a `channel` preset, or a codec at `snrs_db`."""
    bundle = locate(model)
    if bundle.family == "cbjscc":
        if inputs or channel:
            raise EdgesrError(f"{bundle.name} is a codec. Give --snr, not --inputs or --channel.")
        from edgesr.evaluation.codec import score_codec

        snrs_db, fadings = snrs_db or DEFAULT_SNRS_DB, fadings or ["none", "rayleigh"]
        return score_codec(bundle, Path(data), snrs_db, fadings, loss, seed)
    if snrs_db or fadings or loss or (inputs and channel):
        raise EdgesrError(f"{bundle.name} is a picture model. Give either --inputs or --channel.")
    from edgesr.evaluation.restoration import score_restorer

    return score_restorer(
        bundle, Path(data), Path(inputs) if inputs else None, channel or "clean", seed
    )


def bench(
    model: Source,
    size: Size | None = None,
    frames: int = 100,
    vs: Source | None = None,
    target: str | None = None,
    backend: str = "auto",
    threads: int | None = None,
) -> Report:
    """Latency by stage, beside `vs` and against the budget of `target`."""
    from edgesr.runtime.benchmark import DEFAULT_SIZE, measure

    size = size or locate(model).size or DEFAULT_SIZE
    rival = locate(vs, size) if vs else None
    return measure(locate(model, size), size, frames, rival, target, backend, threads)
