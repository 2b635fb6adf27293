"""Starting one CASR-Net from another's weights, for `--init`."""

from torch import nn

from edgesr.networks.casr.config import CASRConfig
from edgesr.networks.registry import Network
from edgesr.networks.widths import build_network, unpruned_widths, widths_of

LAYOUT = ("attention_window", "second_kernel")
MEAN_ATTENTION = 0.5
ENDS_OF_BRANCHES = (".second", ".excite", ".gamma", ".beta")


def adapted(network: Network, config: CASRConfig) -> Network | None:
    """The network of `config`, starting from these weights. None if they do not fit.

    Pruned weights fit their own recipe. They also fit one that has their widths as they are now.
    Either may leave out blocks at the ends of its lists, or make more stages plain. The second may
    also add blocks there, attention or state, or change the scale and input stride. What is new
    starts out changing nothing.
    """
    own, known, weights = network.config, widths_of(network), network.state_dict()
    if len(own.stages) != len(config.stages):
        return None
    result = build_network(config)
    if (layers := widths_of(result)).items() <= unpruned_widths(network).items():
        result = build_network(config, {name: known[name] for name in layers})
    for name in known.keys() & layers.keys():
        # A block that gains or loses its channel attention keeps the size of its output.
        excite = name.removesuffix("second") + "excite"
        if change := (excite in known) - (excite in layers):
            for key in (f"{name}.weight", f"{name}.bias"):
                weights[key] = MEAN_ATTENTION**change * weights[key]
    weights = {
        name: tensor
        for name, tensor in weights.items()
        if not name.startswith("trunk.") or name.rpartition(".")[0] in layers
    }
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
    for name in layers.keys() - known.keys():
        if name.endswith(ENDS_OF_BRANCHES):  # their biases start at zero
            nn.init.zeros_(result.get_parameter(f"{name}.weight"))
    return result
