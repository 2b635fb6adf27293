"""The Python API, which `import edgesr` exposes. Each function does what its command does.

Heavy imports wait until they are needed: restoring with a model that has been used before
never loads torch.
"""

from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from edgesr.catalog import AnyModel, StrPath, shipped
from edgesr.export.locate import is_weights, locate
from edgesr.runtime.common.errors import EdgesrError
from edgesr.runtime.common.files import Output, refuse_inputs
from edgesr.runtime.common.probing import UNIT, Range
from edgesr.runtime.common.sizes import Size
from edgesr.runtime.inference.ratios import Ratio

if TYPE_CHECKING:
    from edgesr.channels.config import Fading
    from edgesr.runtime.inference.codec import Codec
    from edgesr.runtime.inference.restorer import Restorer

Report = dict[str, Any]


def load(
    model: AnyModel = "casr-nano", backend: str = "auto", threads: int | None = None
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


def import_model(
    model: AnyModel,
    out: StrPath,
    size: Size | None = None,
    input_range: Range | None = None,
    output_range: Range | None = None,
    force: bool = False,
) -> Report:
    """Write anyone's model as an ONNX file of the standard form. A range is (black, white)."""
    from edgesr.export.describe import describe_model
    from edgesr.networks.model_file import save_model
    from edgesr.opening import open_model

    if Path(out).suffix != ".onnx":
        raise EdgesrError(f"--out {out} must be a file name that ends in .onnx.")
    if any(bounds and not bounds[0] < bounds[1] for bounds in (input_range, output_range)):
        raise EdgesrError("A range goes from black up to white, as in 0..255.")
    refuse_inputs([Path(model)] if isinstance(model, str | Path) else [], [Path(out)])
    output, loaded = Output(Path(out), force), open_model(model, size, input_range, output_range)
    if loaded.suffix != ".onnx":
        raise EdgesrError(f"{loaded.name} is edgesr's own. `edgesr export` writes its ONNX file.")
    report = describe_model(loaded, size)
    save_model(loaded, output)
    return {"out": str(out), **report}


def info(model: AnyModel, size: Size | None = None, settings: list[str] | None = None) -> Report:
    """Parameters, GMAC and each board's estimate. `model` may also be a recipe."""
    from edgesr.export.describe import describe_bundle, describe_model
    from edgesr.networks.model_file import Model
    from edgesr.networks.widths import build_network
    from edgesr.opening import open_model
    from edgesr.training.recipe import load_recipe

    if isinstance(model, str | Path):
        untrained = model in shipped(".toml") and model not in shipped(".safetensors")
        if settings or untrained or Path(model).suffix.lower() == ".toml":
            recipe = load_recipe(model, settings)
            network = build_network(recipe.network).eval()
            return describe_model(
                Model(Path(model).stem, network, recipe.model_dump(mode="json")), size
            )
        if not is_weights(model) and not _has_one_input(Path(model)):
            return describe_bundle(model, size)
    try:
        loaded = open_model(model, size)
    except EdgesrError:  # an untrained network has costs too; any other fault recurs
        loaded = open_model(model, size, UNIT, UNIT)
    return describe_model(loaded, size)


def _has_one_input(path: Path) -> bool:
    """Whether this is an ONNX file that can be imported, unlike a bundle or the graph from one."""
    from edgesr.runtime.inference.foreign import read_bundle

    if not path.is_file():
        return False
    with suppress(EdgesrError):
        return len(read_bundle(path).graph("model").inputs) == 1
    return True


def evaluate(
    model: AnyModel,
    data: StrPath,
    inputs: StrPath | None = None,
    channel: str | None = None,
    snrs_db: list[float] | None = None,
    fadings: "list[Fading] | None" = None,
    loss: float = 0.0,
    seed: int = 0,
    lost: str | None = None,
    vs: AnyModel | None = None,
    ratio: Ratio = None,
) -> Report:
    """Score a picture model on `inputs` or a `channel`, or a codec at `snrs_db` and `ratio`.

    `vs` is a second model, which meets the same damage. Its report is under that key.
    """
    from edgesr.evaluation.batch import Options

    bundles = [locate(each) for each in (model, vs) if each is not None]
    if len({(bundle.task, bundle.scale) for bundle in bundles}) > 1:
        first, second = (f"{each.name} ({each.task}, x{each.scale})" for each in bundles)
        raise EdgesrError(
            f"--vs needs a model of the same kind and scale as {first}, not {second}."
        )
    folder = Path(inputs) if inputs else None
    options = Options(folder, channel, snrs_db, fadings, loss, seed, lost, ratio)
    # Each task's metric is in a module of its name, since scoring alone need not load torch.
    score = import_module(f"edgesr.evaluation.{bundles[0].task}").score
    report, *rivals = (score(bundle, Path(data), options) for bundle in bundles)
    return {**report, "vs": rivals[0] if rivals else None}


def bench(
    model: AnyModel,
    size: Size | None = None,
    frames: int = 100,
    vs: AnyModel | None = None,
    target: str | None = None,
    backend: str = "auto",
    threads: int | None = None,
    fps: float | None = None,
    max_params: int | None = None,
) -> Report:
    """Latency by stage, beside `vs` and against the budget of `target`, `fps` and `max_params`."""
    from edgesr.runtime.bench import timing

    def find(role: str, sized: Size | None) -> Any:
        chosen = vs if role == "vs" and vs is not None else model
        return locate(chosen, sized or (None if isinstance(chosen, str | Path) else size), True)

    options = target, backend, threads, fps, max_params
    return timing.bench(find, "model", size, frames, None if vs is None else "vs", *options)


def run(model: AnyModel, source: StrPath, out: StrPath, **options: Any) -> Report:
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
