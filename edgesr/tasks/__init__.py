"""What a job means for each kind of network. The trainer, pruner and exporter ask the task."""

from edgesr.networks.registry import FLOW, Network
from edgesr.runtime.bundle import CODEC, RESTORATION
from edgesr.tasks.base import Task
from edgesr.tasks.codec import CodecTask
from edgesr.tasks.restoration import RestorationTask
from edgesr.tasks.video import VideoTask

TASKS: dict[str, type[Task]] = {RESTORATION: RestorationTask, CODEC: CodecTask}


def task_of(network: Network) -> Task:
    if FLOW in getattr(network, "extra_inputs", ()):
        return VideoTask(network)  # type: ignore[arg-type]
    return TASKS[network.task](network)
