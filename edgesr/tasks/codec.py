"""The codec: from a picture to symbols, through the symbol channel, and back."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from edgesr.channels.config import SymbolLink
from edgesr.channels.generator import Generator
from edgesr.channels.symbol import to_complex, to_real, transmit
from edgesr.networks.registry import CodecNetwork
from edgesr.runtime.inference.packing import energy_of, pack, unpack
from edgesr.tasks.base import GraphSpec, Task, dynamic_port
from edgesr.tasks.losses import squared_error
from edgesr.tasks.objective import Batch, Objective
from edgesr.tasks.recipe import Recipe

VALIDATION_SNRS_DB = (1, 7, 19)
CHECK_LINKS = [SymbolLink(snr_db=(snr, snr), loss=(0.01, 0.01)) for snr in (19, 19, -5, 7)]
"""They erase symbols, so that an engine is also checked on how it finds exact zeros."""


def _heard(
    network: CodecNetwork,
    symbols: Tensor,
    link: SymbolLink,
    generator: Generator,
    halvings: Sequence[int],
) -> Tensor:
    """Each picture sends 1 / 2^`halvings` of its symbols, at full power. The rest are 0."""
    if not (network.adaptive or any(halvings)):
        return to_real(transmit(to_complex(symbols), link, generator))
    # The link's own code tells what is sent, and how strong it is at the decoder.
    grids = [
        unpack(
            pack(grid.copy(), len(grid) >> count, network.adaptive), grid.shape, network.adaptive
        )
        for grid, count in zip(symbols.detach().cpu().numpy(), halvings, strict=True)
    ]
    sent = torch.from_numpy(np.stack(grids) != 0).to(symbols.device)
    energies = list(map(energy_of, grids))
    energy = (symbols * sent).square().sum((1, 2, 3), keepdim=True) + 1e-8
    scaled = symbols * (symbols.new_tensor(energies).view_as(energy) / energy).sqrt()
    return to_real(transmit(to_complex(scaled), link, generator)) * sent


class CodecObjective(Objective):
    error_floor = 1e-4
    network: CodecNetwork

    def prepare(
        self, pictures: Tensor, rng: np.random.Generator, generator: Generator, stage_two: bool
    ) -> Batch:
        return Batch(pictures, pictures, channel=int(rng.integers(2**62)))

    def outputs(self, network: CodecNetwork, batch: Batch) -> tuple[Tensor, Tensor]:
        symbols, generator = (
            network.encode(batch.inputs),
            Generator(batch.channel, batch.inputs.device),
        )
        halvings: list[int] = []
        if self.network.ordered:
            count, share = len(symbols), self.recipe.symbol_link.lower_ratio_share
            lower = generator.per_sample(count) < share
            halvings = (lower * generator.per_sample(count, (1, 4))).int().flatten().tolist()
        heard = _heard(self.network, symbols, self.recipe.symbol_link, generator, halvings)
        return network.decode(heard), symbols


class _Encoder(nn.Module):
    def __init__(self, codec: CodecNetwork) -> None:
        super().__init__()
        self.codec = codec

    def forward(self, picture: Tensor) -> Tensor:
        return self.codec.encode(picture)


class _Decoder(_Encoder):
    def forward(self, symbols: Tensor) -> Tensor:
        return self.codec.decode(symbols).clamp(0, 1)


class CodecTask(Task[CodecNetwork]):
    default_size = (768, 512)
    unused_keys = (
        "picture_link",
        *(f"loss.{key}" for key in ("edge", "consistency", "perceptual", "vgg_weights")),
        *(f"data.{key}" for key in ("camera_share", "graphics_share")),
    )

    @staticmethod
    def recipe_problem(recipe: Recipe) -> str | None:
        if recipe.data.crop % 8:
            return "data.crop must be a multiple of 8 for this network"
        # torch's compiler fails on the gradient of edge padding.
        return "schedule.compile is not for codecs" if recipe.schedule.compile else None

    def describe(self) -> str:
        network = self.network
        return f"a codec with {network.symbol_channels} channels at stride {network.stride}"

    def objective(self, recipe: Recipe, teacher: CodecNetwork | None = None) -> Objective:
        return CodecObjective(self.network, recipe, teacher)

    def validation_errors(self, target: Tensor, seed: int, recipe: Recipe) -> dict[str, Tensor]:
        """Of RGB at each SNR, and for an ordered codec at 10 dB with fewer symbols."""
        symbols, generator, errors = self.network.encode(target), Generator(seed, target.device), {}
        conditions = {f"{snr_db} dB": (snr_db, 0) for snr_db in VALIDATION_SNRS_DB}
        if self.network.ordered:
            conditions |= {"half": (10, 1), "quarter": (10, 2), "eighth": (10, 3)}
        for name, (snr_db, halvings) in conditions.items():
            link = SymbolLink(snr_db=(snr_db, snr_db))
            heard = _heard(self.network, symbols, link, generator, [halvings] * len(symbols))
            errors[name] = squared_error(self.network.decode(heard).clamp(0, 1), target)
        return errors

    def trained_parts(self, picture: Tensor) -> list[tuple[Tensor, Callable[[Tensor], Any]]]:
        network = self.network
        return [(picture, network.encode), (network.encode(picture).detach(), network.decode)]

    def graphs(self) -> dict[str, GraphSpec]:
        network, picture = self.network, (dynamic_port("picture", 3, is_picture=True),)
        symbols = (dynamic_port("symbols", network.symbol_channels, 1 / network.stride),)
        return {
            "encoder": GraphSpec(_Encoder(network), picture, symbols),
            "decoder": GraphSpec(_Decoder(network), symbols, picture),
        }

    def manifest_fields(self) -> dict[str, Any]:
        keys = "symbol_channels", "pilot", "ordered", "adaptive"
        return {key: getattr(self.network, key) for key in keys}

    def check_inputs(self, targets: list[Tensor]) -> Iterator[dict[str, Tensor]]:
        return ({"picture": target} for target in targets)

    def channel(self, output: Tensor, condition: int = 0) -> Tensor:
        halvings = (0, 3, 0, 1)[condition % 4] * self.network.ordered
        return _heard(
            self.network, output, CHECK_LINKS[condition % 4], Generator(condition), [halvings]
        )
