"""From whatever the user calls MODEL to a network with its weights."""

import copy

from torch import nn

from edgesr.catalog import AnyModel, find_weights, is_imported
from edgesr.networks.model_file import Model, load_imported, load_model
from edgesr.networks.registry import Network
from edgesr.runtime.common.probing import Range
from edgesr.runtime.common.sizes import Size


def open_model(model: AnyModel, size: Size | None = None, *ranges: Range | None) -> Model:
    """A copy that the caller may change. `size` and `ranges` are those of `load_imported`."""
    if isinstance(model, Network):
        return Model(type(model).__name__, copy.deepcopy(model).cpu().eval())
    if isinstance(model, nn.Module):
        return load_imported(model, size, *ranges)
    path = find_weights(model)
    return load_imported(path, size, *ranges) if is_imported(path) else load_model(path)
