"""What a network tells the toolkit about itself, and the list of those that have."""

from typing import Annotated, Any, ClassVar

from pydantic import BeforeValidator, SerializeAsAny
from torch import Tensor, nn
from torch.nn import functional as F

from edgesr.networks.config import NetworkConfig
from edgesr.runtime.bundle import CODEC, RESTORATION, Port

LOST = Port("lost", (1, 1, "lost_height", "lost_width"))
"""The input that tells a network which pixels are lost: 1 there, and 0 elsewhere."""
FLOW = Port("flow", (1, 3, "flow_height", "flow_width"))
"""The input that tells how the picture moved since the last frame, as `estimate_flow` gives it."""


class Network(nn.Module):
    """Built from its config alone. Subclass the base class of its task, and `register` it."""

    config_type: ClassVar[type[NetworkConfig]]
    task: ClassVar[str]
    fp32_scopes: ClassVar[tuple[str, ...]] = ()
    """Names of the submodules that would overflow in FP16."""
    trained_on_link = True
    """False for anyone else's network, which has never seen a damaged picture."""
    config: Any
    scale = 1
    """Of the output picture against the input."""
    stride = 1
    """The coarsest one."""

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        self.config = config

    def fixed_layers(self) -> list[nn.Module]:
        """Layers whose output width is part of an interface, and is never pruned."""
        raise NotImplementedError

    def adapted(self, config: NetworkConfig) -> "Network | None":
        """The network of `config` with these weights, for `--init`. None if they do not fit."""
        return self if config == self.config else None


class RestorationNetwork(Network):
    """From [batch, 3, H, W] RGB in 0..1, of any size, to the same at `scale` times the size.

    `forward` takes the picture and then `extra_inputs`, and gives the picture. If some of those are
    state, it gives a tuple: the picture, and then their next values.
    """

    task = RESTORATION
    extra_inputs: tuple[Port, ...] = ()

    @property
    def shuffle(self) -> int:
        """The factor of the pixel shuffle that `subpixels` leaves out."""
        return self.scale

    def step(
        self, picture: Tensor, lost: Tensor | None, *past: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """For training one that takes FLOW: `subpixels` and the next state, from flow and state."""
        raise NotImplementedError

    def restored(self, picture: Tensor, lost: Tensor | None = None) -> Tensor:
        """The output for a picture on its own, whether or not this network takes a mask."""
        output = self(picture, lost) if LOST in self.extra_inputs else self(picture)
        return output[0] if isinstance(output, tuple) else output

    def subpixels(
        self, picture: Tensor, lost: Tensor | None = None
    ) -> tuple[Tensor, Tensor | None]:
        """For training: the output before its pixel shuffle, and any embedding to distill."""
        return F.pixel_unshuffle(self.restored(picture, lost), self.shuffle), None


class CodecNetwork(Network):
    """From pictures to symbols, [batch, symbol_channels, H / stride, W / stride], and back."""

    task = CODEC
    symbol_channels: int
    pilot = False
    """Whether the last channel that is always sent has a fixed mean, until power is normalised."""
    ordered = False
    """Whether the first half, quarter or eighth of the channels may be sent alone."""
    adaptive = False
    """Whether each part of the picture then sends as many channels as its detail calls for."""

    def encode(self, picture: Tensor) -> Tensor:
        raise NotImplementedError

    def decode(self, symbols: Tensor) -> Tensor:
        """The picture, rounded up to whole strides and not yet clipped to 0..1."""
        raise NotImplementedError


NETWORKS: dict[str, type[Network]] = {}
"""By family."""


def register[N: type[Network]](network: N) -> N:
    NETWORKS[network.config_type.model_fields["family"].default] = network
    return network


def _of_its_family(table: Any) -> Any:
    if not isinstance(table, dict):
        return table
    if (family := str(table.get("family"))) not in NETWORKS:
        problem = f"cannot be {family!r}" if "family" in table else "is missing"
        choices = " or ".join(f'"{name}"' for name in NETWORKS)
        raise ValueError(f"network.family {problem}. Set it to {choices}")
    return NETWORKS[family].config_type.model_validate(table)


AnyNetworkConfig = Annotated[SerializeAsAny[NetworkConfig], BeforeValidator(_of_its_family)]
