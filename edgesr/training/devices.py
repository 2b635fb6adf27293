"""Where a run trains: its device, its precision and its place among torchrun's processes."""

import atexit
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import torch
import torch.distributed as dist

from edgesr.runtime.common.errors import EdgesrError


def open_device(name: str) -> torch.device:
    """Resolve --device, and join the other processes when torchrun started this one."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name == "cuda":
        name = f"cuda:{os.environ.get('LOCAL_RANK', 0)}"
    usable = ["cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    if name not in usable:
        raise EdgesrError(f"--device {name} is not available here. Use {' or '.join(usable)}.")
    device = torch.device(name)
    if device.type == "cuda":
        torch.cuda.set_device(device)
        torch.backends.cudnn.benchmark = True
    if dist.is_torchelastic_launched() and not dist.is_initialized():
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
        atexit.register(dist.destroy_process_group)
    return device


def mixed_precision(device: torch.device) -> torch.dtype:
    """The fastest type that the device computes natively; emulated bfloat16 is very slow."""
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(False) else torch.float16
    return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32


@contextmanager
def memory_errors_explained() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        # The CPU's allocator has no error type of its own.
        if isinstance(error, torch.OutOfMemoryError) or "can't allocate memory" in str(error):
            raise EdgesrError(
                "A training step ran out of memory. Lower data.batch, data.crop or "
                "data.memory_mb, as in --set data.batch=4."
            ) from error
        raise


def describe_device(device: torch.device) -> str:
    if device.type == "cuda":
        name = torch.cuda.get_device_name(device)
    else:
        name = f"{platform.machine()} CPU, threads: {torch.get_num_threads()}"
    return f"{dist.get_world_size()} x {name}" if dist.is_initialized() else name


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def agreed[T](value: T) -> T:
    """The first process's value, so that all of them take the same branch."""
    box = [value]
    if dist.is_initialized():
        dist.broadcast_object_list(box)
    return box[0]
