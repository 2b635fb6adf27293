"""`casr-nano` against the plain stack in FP16 with CUDA graphs, in torch. Has not run on a GPU.

python -m benchmarks.cuda
"""

from collections.abc import Callable, Iterator

import torch
from torch import nn

from benchmarks.networks import PEER_SIZES, plain_stack
from benchmarks.tools import Row, Size, in_turns
from edgesr.catalog import find_weights
from edgesr.networks.model_file import load_model


@torch.no_grad()
def _captured(network: nn.Module, size: Size) -> Callable[[], object]:
    network = network.to("cuda", torch.float16, memory_format=torch.channels_last)
    picture = torch.rand(1, 3, size[1], size[0], device="cuda", dtype=torch.float16)
    warm_up, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(warm_up):
        for _ in range(3):
            network(picture)
    torch.cuda.synchronize()
    with torch.cuda.graph(graph):
        output = network(picture)

    def replay() -> object:
        graph.replay()
        torch.cuda.synchronize()
        return network, picture, output  # the graph reads and writes their memory

    return replay


def compare() -> Iterator[Row]:
    torch.backends.cudnn.benchmark = True
    networks = load_model(find_weights("casr-nano")).network, plain_stack()
    for size in PEER_SIZES:
        ours, theirs = in_turns([_captured(network, size) for network in networks], 200)
        card = torch.cuda.get_device_name()
        what = f"`casr-nano` against the plain stack, FP16 CUDA graphs on {card}"
        yield Row(
            f"{what}, {size[0]}x{size[1]}",
            f"{theirs / ours:.2f}x ({1000 * ours:.2f} against {1000 * theirs:.2f} ms)",
        )


if __name__ == "__main__":
    for row in compare():
        print(f"{row.what}: {row.measured}")
