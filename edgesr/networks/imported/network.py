"""An ONNX graph in the standard form as a torch module, whose weights go back into the graph."""

import re
from functools import cached_property, lru_cache
from typing import Any, Literal

import numpy as np
import onnxruntime as ort
import torch
from onnx import ModelProto, numpy_helper
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from edgesr.folding import OPSET
from edgesr.networks.config import NetworkConfig
from edgesr.networks.imported import ties
from edgesr.networks.imported.conventions import probe_photo
from edgesr.networks.imported.graph import Builder, Runner, attributes, copied, gap, opset_of
from edgesr.networks.imported.operators import OPERATORS, make_layer, run_layer
from edgesr.networks.imported.standard import MAX_GAP
from edgesr.networks.registry import RestorationNetwork, register
from edgesr.runtime.common.errors import EdgesrError
from edgesr.runtime.common.limits import MAX_SCALE
from edgesr.runtime.common.sizes import Size

LEAST_WEIGHTS = 5
"""A smaller constant is a setting, and does not count as parameters."""


class ImportedConfig(NetworkConfig):
    family: Literal["onnx"] = "onnx"
    scale: int = Field(ge=1, le=MAX_SCALE)
    size: Size | None = None
    """Set if the graph takes no other."""
    declared_size: Size | None = None
    changes: list[str] = Field(default_factory=list)
    """The conventions that the import folded in, in words."""
    rewrites: list[str] = Field(default_factory=list)
    """What else it changed, which ONNX Runtime could have done without."""
    widths: dict[str, tuple[int, int]] = Field(default_factory=dict)
    """Of the layers before any pruning."""


@lru_cache(2)
def _session(graph: bytes) -> ort.InferenceSession:
    return ort.InferenceSession(graph, providers=["CPUExecutionProvider"])


@register
class ImportedNetwork(RestorationNetwork):
    config_type = ImportedConfig
    trained_on_link = False

    def __init__(self, config: ImportedConfig, graph: ModelProto | None = None) -> None:
        if graph is None:
            raise EdgesrError("An imported network has no recipe. Give its .onnx file instead.")
        super().__init__(config)
        self.scale, self._graph = config.scale, graph
        self.layers, self.constants = nn.ModuleDict(), nn.Module()
        self._steps: list[ties.Step] = []
        stored = {t.name: numpy_helper.to_array(t) for t in graph.graph.initializer}
        for node in graph.graph.node:
            self._add_step(node, stored)
        self._last_use = {name: n for n, step in enumerate(self._steps) for name in step.inputs}
        self._shapes = {name: a.shape for name, a in stored.items() if name in self._last_use}
        for number, name in enumerate(self._shapes):
            # Flat, since torch's change of memory format fails on five axes.
            values = torch.tensor(stored[name]).flatten()
            if values.is_floating_point() and len(values) >= LEAST_WEIGHTS:
                self.constants.register_parameter(str(number), nn.Parameter(values, False))
            else:
                self.constants.register_buffer(str(number), values)
        self._takes_batches = False
        self.untrainable = self._compare()
        """Why torch cannot run the graph, if so. ONNX Runtime then does, without gradients."""

    def _add_step(self, node: Any, stored: dict[str, np.ndarray]) -> None:
        settings = {**attributes(node), "outputs": len(node.output)}
        inputs, weights, key = list(node.input), [n for n in node.input[1:] if n], None
        if node.op_type in ("Conv", "ConvTranspose", "PRelu") and stored.keys() >= set(weights):
            layer = make_layer(node.op_type, settings, [torch.tensor(stored[n]) for n in weights])
            if layer is not None:
                key = re.sub(r"\W+", "_", re.sub(r"/Conv$", "", node.name)).strip("_")
                while not key or key in self.layers or hasattr(self.layers, key):
                    key += "_"
                self.layers[key], inputs = layer, inputs[:1]
        self._steps.append(ties.Step(node.op_type, inputs, list(node.output), settings, key))

    @torch.no_grad()
    def _compare(self) -> str | None:
        picture = probe_photo(self.config.size or (52, 44))
        runner = Runner(self._graph)
        if (expected := runner(picture)) is None:
            raise EdgesrError(f"it fails on a test photo: {runner.error}")
        if expected.shape != (1, 3, *(side * self.scale for side in picture.shape[2:])):
            raise EdgesrError(f"it does not enlarge {self.scale} times. Import its original again.")
        for node, step in zip(self._graph.graph.node, self._steps, strict=True):
            if node.domain or not (step.layer or step.op in OPERATORS):
                return f"its {step.op} node {node.name} cannot be trained here"
        if opset_of(self._graph) != OPSET:
            return f"it cannot be written in opset {OPSET}"

        def agrees(batch: int) -> bool:
            pictures = np.concatenate([picture, 1 - picture][:batch])
            try:
                return (
                    gap(self._evaluate(torch.from_numpy(pictures))[:1].numpy(), expected) < MAX_GAP
                )
            except (RuntimeError, TypeError, ValueError, IndexError, KeyError):
                return False

        self._takes_batches = not self.config.size and agrees(2)
        return None if self._takes_batches or agrees(1) else "torch computes it differently"

    def _evaluate(self, picture: Tensor, shapes: dict[str, Any] | None = None) -> Tensor:
        values: dict[str, Any] = {"picture": picture, "": None}
        for number, (name, shape) in enumerate(self._shapes.items()):
            values[name] = getattr(self.constants, str(number)).view(shape)
        for number, step in enumerate(self._steps):
            inputs = [values[name] for name in step.inputs]
            if step.layer:
                result = run_layer(self.layers[step.layer], step.settings, inputs[0])
            else:
                result = OPERATORS[step.op](step.settings, *inputs)
            results = [result] if isinstance(result, Tensor) else result
            values.update(zip(step.outputs, results, strict=True))
            if shapes is not None:
                shapes.update({n: tuple(x.shape) for n, x in values.items() if n})
            for name in step.inputs:
                if self._last_use[name] == number and name not in ("", "restored"):
                    values.pop(name, None)
        return values["restored"]

    def forward(self, picture: Tensor) -> Tensor:
        if self._takes_batches:
            return self._evaluate(picture)
        if self.config.size and picture.shape[3] < self.config.size[0]:  # crops share tiles
            strip = self._in_tiles(torch.cat(picture.split(1), 3))
            return torch.cat(strip.chunk(len(picture), 3))
        return torch.cat([self._in_tiles(each) for each in picture.split(1)])

    def _in_tiles(self, picture: Tensor) -> Tensor:
        """For a graph of one size. Training can do with seams."""
        rows, columns = picture.shape[2:]
        width, height = self.config.size or (columns, rows)
        if (width, height) == (columns, rows):
            return self._one(picture)
        padded = F.pad(picture, [0, -columns % width, 0, -rows % height], "replicate")
        strips = [
            torch.cat([self._one(tile) for tile in strip.split(width, 3)], 3)
            for strip in padded.split(height, 2)
        ]
        return torch.cat(strips, 2)[:, :, : rows * self.scale, : columns * self.scale]

    def _one(self, picture: Tensor) -> Tensor:
        if not self.untrainable:
            return self._evaluate(picture)
        feed = {"picture": picture.detach().float().cpu().contiguous().numpy()}
        return torch.from_numpy(_session(self._serialised).run(None, feed)[0]).to(picture.device)

    @cached_property
    def _serialised(self) -> bytes:
        return self._graph.SerializeToString()

    @torch.no_grad()
    def fixed_layers(self) -> list[nn.Module]:
        self.require_trainable()
        width, height = self.config.size or (32, 32)
        shapes: dict[str, Any] = {}
        self._evaluate(next(self.parameters()).new_zeros(1, 3, height, width), shapes)
        return [self.layers[key] for key in ties.fixed_layers(self._steps, self.layers, shapes)]

    def require_trainable(self) -> None:
        if reason := self.untrainable or (not self.layers and "it has no convolutions"):
            raise EdgesrError(
                f"This model cannot be pruned or trained: {reason}. It can still be exported, or "
                "teach a smaller one with `distill --teacher`."
            )

    def to_onnx(self) -> ModelProto:
        """The graph with today's weights. Each layer gets its own, even if they were shared."""
        model = copied(self._graph)
        add = Builder(model)
        for node, step in zip(model.graph.node, self._steps, strict=True):
            if not step.layer:
                continue
            layer = self.layers[step.layer]
            weights = [each.detach().cpu().numpy() for each in layer.parameters()]
            if isinstance(layer, nn.PReLU):
                weights = [weights[0].reshape([-1, 1, 1] if weights[0].size > 1 else [1])]
            node.input[1:] = [add.constant(each) for each in weights]
            for each in node.attribute:
                if each.name == "group":
                    each.i = layer.groups
        used = {name for node in model.graph.node for name in node.input}
        has_subgraphs = any(each.g.node for node in model.graph.node for each in node.attribute)
        kept = [t for t in model.graph.initializer if t.name in used or has_subgraphs]
        kept = [type(t).FromString(t.SerializeToString()) for t in kept]
        del model.graph.initializer[:]
        model.graph.initializer.extend(kept)
        return model
