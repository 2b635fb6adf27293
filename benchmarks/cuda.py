"""The edge models beside the plain stack, in torch's FP16 with CUDA graphs. This is not TensorRT.

It has not run on a GPU.

python -m benchmarks.cuda
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from benchmarks.networks import CODEC_SIZE, OUTPUT_SIZE, PEER_SIZES, plain_stack
from benchmarks.tools import Row, in_turns, markdown
from edgesr.catalog import find_weights
from edgesr.networks.model_file import load_model
from edgesr.networks.registry import Network
from edgesr.runtime.bundle import CODEC
from edgesr.tasks import task_of

EDGE_MODELS = ("casr-nano", "casr-x2", "casr-video", "cbjscc-nano")
ROUNDS = 200


def in_fp16(network: Network) -> Network:
    """In place, but for the parts that an engine also keeps in FP32."""

    def cast(values: Any, dtype: torch.dtype) -> Any:
        return tree_map_only(Tensor, lambda x: x.to(dtype) if x.is_floating_point() else x, values)

    for name, module in network.named_modules():
        dtype = torch.float if name.rpartition(".")[2] in network.fp32_scopes else torch.half
        module.to(dtype).register_forward_pre_hook(lambda _, given, to=dtype: cast(given, to))
        module.register_forward_hook(lambda _, given, made: cast(made, torch.half))
    return network


@torch.no_grad()
def _captured(module: nn.Module, shapes: Sequence[Sequence[int]]) -> Callable[[], object]:
    module.to("cuda", memory_format=torch.channels_last)  # type: ignore[call-overload]
    inputs = [torch.rand(*shape, device="cuda", dtype=torch.half) for shape in shapes]
    warm_up, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(warm_up):
        for _ in range(3):
            module(*inputs)
    torch.cuda.synchronize()
    with torch.cuda.graph(graph):
        output = module(*inputs)

    def replay() -> object:
        graph.replay()
        torch.cuda.synchronize()
        return module, inputs, output  # the graph reads and writes their memory

    return replay


def compare() -> Iterator[Row]:
    torch.backends.cudnn.benchmark = True
    for name in EDGE_MODELS:
        network = in_fp16(load_model(find_weights(name)).network)
        usual = OUTPUT_SIZE[0] // network.scale, OUTPUT_SIZE[1] // network.scale
        sizes = list(PEER_SIZES) if name == "casr-nano" else [usual]
        for width, height in [CODEC_SIZE] if network.task == CODEC else sizes:
            for part, graph in task_of(network).graphs().items():
                shapes = [port.shape_at((width, height)) for port in graph.inputs]
                runs = [_captured(graph.module, shapes)]
                if name == "casr-nano":
                    runs.append(_captured(plain_stack().half(), shapes[:1]))
                times = " against the plain stack's ".join(
                    f"{1000 * seconds:.2f} ms" for seconds in in_turns(runs, ROUNDS)
                )
                yield Row(f"`{name}`, {part}, {width}x{height}", times)


if __name__ == "__main__":
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
    print(markdown([["What", "Measured"], *(row.cells()[:2] for row in compare())]))
