"""Image restoration and radio codecs, from a workstation to a Jetson."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from edgesr.api import bench, evaluate, import_model, info, load, load_codec, receive, run, send
    from edgesr.evaluation.degrade import degrade_pictures
    from edgesr.evaluation.degrade_recordings import degrade_recordings
    from edgesr.export.bundle import export_model
    from edgesr.pipeline.job import run_pipeline
    from edgesr.pruning.schedule import prune
    from edgesr.runtime.common.errors import EdgesrError
    from edgesr.training.jobs import Run, distill, train

__all__ = [
    "EdgesrError",
    "Run",
    "bench",
    "degrade_pictures",
    "degrade_recordings",
    "distill",
    "evaluate",
    "export_model",
    "import_model",
    "info",
    "load",
    "load_codec",
    "prune",
    "receive",
    "run",
    "run_pipeline",
    "send",
    "train",
]

# Those not in `api`. Importing on first use keeps torch out of programs that do not train.
_HOMES = {
    **dict.fromkeys(["Run", "train", "distill"], "training.jobs"),
    "degrade_pictures": "evaluation.degrade",
    "degrade_recordings": "evaluation.degrade_recordings",
    "export_model": "export.bundle",
    "EdgesrError": "runtime.common.errors",
    "prune": "pruning.schedule",
    "run_pipeline": "pipeline.job",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'edgesr' has no attribute {name!r}")
    return getattr(import_module(f"edgesr.{_HOMES.get(name, 'api')}"), name)
