"""Giving a trained CASR-Net more blocks, so that a deeper recipe need not start from nothing."""

from torch import nn

from edgesr.networks.casr import CASRNet, PlainBlock
from edgesr.networks.config import CASRConfig, NetworkConfig
from edgesr.networks.widths import widths_of


def deepened(network: CASRNet, config: NetworkConfig) -> CASRNet | None:
    """The network of `config`, giving the same output as `network`.

    None unless all that `config` changes is to add blocks at the ends of its stages' lists.
    """
    own = network.config
    if not isinstance(config, CASRConfig):
        return None
    if own.model_copy(update={"stages": config.stages}) != config:
        return None
    deeper, known = CASRNet(config), widths_of(network)
    if len(own.stages) != len(config.stages) or not known.items() <= widths_of(deeper).items():
        return None
    deeper.load_state_dict(network.state_dict(), strict=False)
    for name, block in deeper.named_modules():
        if isinstance(block, PlainBlock) and f"{name}.first" not in known:
            for part, layer in block.named_children():
                if part in ("second", "gamma", "beta"):  # their biases start at zero
                    nn.init.zeros_(layer.get_parameter("weight"))
    return deeper
