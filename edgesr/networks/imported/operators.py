"""ONNX's opset 13 in torch, as far as convolutional picture models use it.

Each function takes a node's attributes and then its inputs. Rare settings are not checked here:
the network compares itself with ONNX Runtime as a whole.
"""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
import torch
from onnx import helper, numpy_helper
from torch import Tensor, nn
from torch.nn import functional as F

Settings = dict[str, Any]
Operator = Callable[..., Any]


def make_layer(op: str, settings: Settings, weights: list[Tensor]) -> nn.Module | None:
    """The torch layer for a node whose weights are constants, if there is one."""
    weight, *bias = weights
    layer: nn.Module
    if op == "PRelu":
        if weight.numel() > 1 and weight.shape[-3:] != (weight.numel(), 1, 1):
            return None
        layer, weight = nn.PReLU(weight.numel()), weight.flatten()
    elif weight.ndim != 4:
        return None
    else:
        groups, kernel = settings.get("group", 1), weight.shape[2:]
        wide, narrow = weight.shape[0], weight.shape[1] * groups
        pads = layer_pads(settings, kernel)
        options = {
            "kernel_size": kernel,
            "stride": settings.get("strides", 1),
            "padding": pads[:2] if pads[:2] == pads[2:] else 0,
            "dilation": settings.get("dilations", 1),
            "groups": groups,
            "bias": bool(bias),
        }
        if op == "Conv":
            layer = nn.Conv2d(narrow, wide, **options)
        else:
            extra = settings.get("output_padding", 0)
            layer = nn.ConvTranspose2d(wide, narrow, output_padding=extra, **options)
    layer.load_state_dict(dict(zip(("weight", "bias"), (weight, *bias), strict=False)))
    return layer


def layer_pads(settings: Settings, kernel: Any) -> list[int]:
    """Top, left, bottom and right."""
    if not settings.get("auto_pad", "").startswith("SAME"):
        return list(settings.get("pads", [0] * 4))
    # Right for sides that are a multiple of the stride.
    steps = zip(
        kernel, settings.get("dilations", [1, 1]), settings.get("strides", [1, 1]), strict=True
    )
    totals = [max((side - 1) * dilation + 1 - stride, 0) for side, dilation, stride in steps]
    less, more = [n // 2 for n in totals], [n - n // 2 for n in totals]
    return less + more if settings["auto_pad"] == "SAME_UPPER" else more + less


def run_layer(layer: nn.Module, settings: Settings, x: Tensor) -> Tensor:
    if isinstance(layer, nn.PReLU):
        return layer(x)
    top, left, bottom, right = layer_pads(settings, layer.kernel_size)
    if (top, left) == (bottom, right):
        return layer(x)
    if isinstance(layer, nn.Conv2d):
        return layer(F.pad(x, [left, right, top, bottom]))
    return F.pad(layer(x), [-left, -right, -top, -bottom])


def _divide(a: Tensor, b: Tensor) -> Tensor:
    return a / b if a.is_floating_point() else torch.div(a, b, rounding_mode="trunc")


def _depth_to_space(s: Settings, x: Tensor) -> Tensor:
    side = s["blocksize"]
    if s.get("mode", "DCR") == "DCR":
        x = x.unflatten(1, (side * side, -1)).transpose(1, 2).flatten(1, 2)
    return F.pixel_shuffle(x, side)


def _space_to_depth(s: Settings, x: Tensor) -> Tensor:
    side = s["blocksize"]
    return F.pixel_unshuffle(x, side).unflatten(1, (-1, side * side)).transpose(1, 2).flatten(1, 2)


def _resize(s: Settings, x: Tensor, _: Any, factors: Any = None, sizes: Any = None) -> Tensor:
    how = s.get("coordinate_transformation_mode", "half_pixel")
    mode = {"linear": "bilinear", "cubic": "bicubic"}.get(s.get("mode", "nearest"))
    options: Settings = {"mode": "nearest" if how == "asymmetric" else "nearest-exact"}
    if mode:
        options = {"mode": mode, "align_corners": how == "align_corners"}
    if sizes is not None:
        return F.interpolate(x, sizes[2:].tolist(), **options)
    return F.interpolate(x, scale_factor=factors[2:].tolist(), **options)


def _pad(s: Settings, x: Tensor, pads: Tensor, value: Tensor | None = None) -> Tensor:
    amounts = pads.view(2, -1).T.flip(0).flatten().tolist()
    if (mode := s.get("mode", "constant")) == "constant":
        return F.pad(x, amounts, value=0 if value is None else value.item())
    return F.pad(x, amounts[:4], "replicate" if mode == "edge" else mode)


def _slice(_: Settings, x: Tensor, starts: Tensor, ends: Tensor, *rest: Tensor | None) -> Tensor:
    axes, steps = (None if each is None else each.tolist() for each in (*rest, None, None)[:2])
    for n, (start, end) in enumerate(zip(starts.tolist(), ends.tolist(), strict=True)):
        axis, step = axes[n] if axes else n, steps[n] if steps else 1
        places = range(x.shape[axis])[start:end:step]
        if step == 1:
            x = x.narrow(axis, places.start, len(places))
        else:
            x = x.index_select(axis, torch.tensor(places, device=x.device))
    return x


def _gather(s: Settings, x: Tensor, places: Tensor) -> Tensor:
    axis = s.get("axis", 0) % x.ndim
    picked = x.index_select(axis, places.flatten() % x.shape[axis])
    return picked.reshape((*x.shape[:axis], *places.shape, *x.shape[axis + 1 :]))


def _unsqueeze(_: Settings, x: Tensor, axes: Tensor) -> Tensor:
    return reduce(torch.unsqueeze, sorted((axes % (x.ndim + len(axes))).tolist()), x)


def _split(s: Settings, x: Tensor, sizes: Tensor | None = None) -> Any:
    axis = s.get("axis", 0)
    return x.chunk(s["outputs"], axis) if sizes is None else x.split(sizes.tolist(), axis)


def _window(s: Settings) -> Settings:
    kernel = s["kernel_shape"]
    return {
        "kernel_size": kernel,
        "stride": s.get("strides", 1),
        "padding": layer_pads(s, kernel)[:2],
        "ceil_mode": bool(s.get("ceil_mode")),
    }


def _reduction(function: Callable[..., Tensor]) -> Operator:
    def reduced(s: Settings, x: Tensor, axes: Tensor | None = None) -> Tensor:
        dim = s.get("axes", list(range(x.ndim))) if axes is None else axes.tolist()
        return function(x, dim=dim, keepdim=bool(s.get("keepdims", 1)))

    return reduced


def _constant_of_shape(s: Settings, shape: Tensor) -> Tensor:
    value = numpy_helper.to_array(s["value"]) if "value" in s else np.zeros(1, np.float32)
    return torch.tensor(value, device=shape.device).reshape(()).expand(shape.tolist()).clone()


def _gemm(s: Settings, a: Tensor, b: Tensor, bias: Any = 0) -> Tensor:
    product = (a.T if s.get("transA") else a) @ (b.T if s.get("transB") else b)
    return s.get("alpha", 1.0) * product + s.get("beta", 1.0) * bias


def _plain(function: Callable[..., Tensor]) -> Operator:
    return lambda _, *inputs: function(*inputs)


def _of_many(function: Callable[[Tensor, Tensor], Tensor]) -> Operator:
    return lambda _, *inputs: reduce(function, inputs)


_SAME_IN_TORCH = "Abs Add Ceil Cos Erf Exp Floor Log Mul Neg Pow Reciprocal Relu Round Sigmoid Sign"
_SAME_IN_TORCH += " Sin Sqrt Sub Tanh Where Greater Less"

ELEMENTWISE: dict[str, Operator] = {
    **{op: _plain(getattr(torch, op.lower())) for op in _SAME_IN_TORCH.split()},
    "Div": _plain(_divide),
    "Equal": _plain(torch.eq),
    "Not": _plain(torch.logical_not),
    "Softplus": _plain(F.softplus),
    "Selu": _plain(F.selu),
    "Identity": lambda _, x: x,
    "Max": _of_many(torch.maximum),
    "Min": _of_many(torch.minimum),
    "Sum": _of_many(torch.add),
    "Mod": lambda s, a, b: torch.fmod(a, b) if s.get("fmod") else a % b,
    "Clip": lambda _, x, low=None, high=None: x.clamp(low, high),
    "Elu": lambda s, x: F.elu(x, s.get("alpha", 1.0)),
    "LeakyRelu": lambda s, x: F.leaky_relu(x, s.get("alpha", 0.01)),
    "PRelu": lambda _, x, slope: torch.where(x < 0, x * slope, x),
    "HardSigmoid": lambda s, x: (x * s.get("alpha", 0.2) + s.get("beta", 0.5)).clamp(0, 1),
}
SPATIAL: dict[str, Operator] = {
    "Resize": _resize,
    "Pad": _pad,
    "MaxPool": lambda s, x: F.max_pool2d(x, **_window(s)),
    "AveragePool": lambda s, x: F.avg_pool2d(
        x, count_include_pad=bool(s.get("count_include_pad")), **_window(s)
    ),
    "GlobalAveragePool": lambda _, x: F.adaptive_avg_pool2d(x, 1),
    "GlobalMaxPool": lambda _, x: x.amax((2, 3), keepdim=True),
    "ReduceMean": _reduction(torch.mean),
}
"""Those that treat each channel alike, when they leave the number of channels as it is."""
OPERATORS: dict[str, Operator] = {
    **ELEMENTWISE,
    **SPATIAL,
    "ReduceSum": _reduction(torch.sum),
    "ReduceMax": _reduction(torch.amax),
    "ReduceMin": _reduction(torch.amin),
    "ReduceL2": _reduction(torch.linalg.vector_norm),
    "DepthToSpace": _depth_to_space,
    "SpaceToDepth": _space_to_depth,
    "Slice": _slice,
    "Gather": _gather,
    "Split": _split,
    "Unsqueeze": _unsqueeze,
    "ConstantOfShape": _constant_of_shape,
    "Gemm": _gemm,
    "MatMul": _plain(torch.matmul),
    "Softmax": lambda s, x: x.softmax(s.get("axis", -1)),
    "Concat": lambda s, *inputs: torch.cat(inputs, s["axis"]),
    "Squeeze": lambda _, x, axes=None: x.squeeze() if axes is None else x.squeeze(axes.tolist()),
    "Transpose": lambda s, x: x.permute(s["perm"]),
    "Flatten": lambda s, x: x.reshape(math.prod(x.shape[: s.get("axis", 1)]), -1),
    "Reshape": lambda _, x, to: x.reshape([n or x.shape[i] for i, n in enumerate(to.tolist())]),
    "Expand": lambda _, x, to: x.expand(torch.broadcast_shapes(x.shape, to.tolist())),
    "Tile": lambda _, x, times: x.repeat(times.tolist()),
    "Shape": lambda _, x: torch.tensor(x.shape, device=x.device),
    "Cast": lambda s, x: x.to(getattr(torch, helper.tensor_dtype_to_np_dtype(s["to"]).name)),
    "BatchNormalization": lambda s, x, gain, bias, mean, variance: F.batch_norm(
        x, mean, variance, gain, bias, eps=s.get("epsilon", 1e-5)
    ),
    "InstanceNormalization": lambda s, x, gain, bias: F.instance_norm(
        x, weight=gain, bias=bias, eps=s.get("epsilon", 1e-5)
    ),
}
