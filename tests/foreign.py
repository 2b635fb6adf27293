"""Other people's networks in miniature, which enlarge well enough for their range to be told."""

import warnings

import onnx
import torch
from torch import nn
from torch.nn import functional as F


def conv(inputs, outputs, kernel=3, **options):
    return nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, **options)


class Enlarger(nn.Module):
    """Interpolation, and a little of whatever `body` makes of 32 channels."""

    def __init__(self, body, channels=3, scale=2, gain=0.1):
        super().__init__()
        self.head, self.body, self.scale = conv(channels, 32), body, scale
        self.tail = conv(32, channels * scale**2, bias=False)
        self.tail.weight.data *= gain

    def forward(self, x):
        detail = F.pixel_shuffle(self.tail(self.body(self.head(x))), self.scale)
        return detail + F.interpolate(x, scale_factor=self.scale, mode="bilinear")


class Lambda(nn.Module):
    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, x):
        return self.function(x, *self.layers)


def plain(**options):
    torch.manual_seed(0)
    return Enlarger(nn.Sequential(nn.PReLU(32), conv(32, 32), nn.PReLU(32)), **options).eval()


def to_onnx(module, path, shape=(1, 3, 64, 64), dynamic=(2, 3), opset=13, dtype=torch.float32):
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module.to(dtype),
            (torch.rand(shape).to(dtype),),
            path,
            dynamo=False,
            opset_version=min(opset, 20),
            input_names=["x"],
            dynamic_axes={"x": {axis: f"side{axis}" for axis in dynamic}},
        )
    if opset > 20:
        model = onnx.load(path)
        model.opset_import[0].version, model.ir_version = opset, 10
        onnx.save(model, path)
    return path
