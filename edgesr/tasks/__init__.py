"""What a job means for each kind of network. The trainer, pruner and exporter ask the task."""

from edgesr.networks.registry import Network
from edgesr.runtime.bundle import CODEC, RESTORATION
from edgesr.tasks.base import Task
from edgesr.tasks.codec import CodecTask
from edgesr.tasks.restoration import RestorationTask

TASKS: dict[str, type[Task]] = {RESTORATION: RestorationTask, CODEC: CodecTask}


def task_of(network: Network) -> Task:
    return TASKS[network.task](network)
