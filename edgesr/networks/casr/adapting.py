"""Starting one CASR-Net from another's weights, for `--init`."""

from torch import nn

from edgesr.networks.casr.blocks import PlainBlock
from edgesr.networks.casr.config import CASRConfig
from edgesr.networks.registry import Network
from edgesr.networks.widths import build_network, widths_of

WEIGHTLESS = ("views", "fill")
LAYOUT = ("attention_window", "plain_stages", "second_kernel")


def adapted(network: Network, config: CASRConfig) -> Network | None:
    """The network of `config`, starting from these weights. None if they do not fit.

    Pruned weights fit their own recipe. They also fit one that has their widths as they are now,
    which may add blocks at the ends of its lists, add state, or change the scale and input stride.
    What is new starts out changing nothing.
    """
    own, known = network.config, widths_of(network)
    weights = network.state_dict()
    if own.model_copy(update={key: getattr(config, key) for key in WEIGHTLESS}) == config:
        result = build_network(config, known)
        result.load_state_dict(weights)
        return result
    if len(own.stages) != len(config.stages):
        return None
    result = build_network(config)
    if (own.scale, own.input_stride) != (config.scale, config.input_stride):
        if own.input_stride != 1:
            return None
        step, stem = config.input_stride, weights["stem.weight"][:, : widths_of(result)["stem"][0]]
        spread = stem.repeat_interleave(step, 2).repeat_interleave(step, 3)
        weights["stem.weight"] = spread / step**2  # as if on the reduced picture
        weights = {k: v for k, v in weights.items() if not k.startswith(("detail.", "base."))}
    shapes = {name: tensor.shape for name, tensor in result.state_dict().items()}
    if any(getattr(own, key) != getattr(config, key) for key in LAYOUT) or any(
        shapes.get(name) != tensor.shape for name, tensor in weights.items()
    ):
        return None
    result.load_state_dict(weights, strict=False)
    for name, block in result.named_modules():
        if isinstance(block, PlainBlock) and f"{name}.first" not in known:
            for part, layer in block.named_children():
                if part in ("second", "gamma", "beta"):  # their biases start at zero
                    nn.init.zeros_(layer.get_parameter("weight"))
    return result
