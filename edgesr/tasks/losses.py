"""Losses between [batch, 3, H, W] RGB pictures in 0..1."""

from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional as F

from edgesr.runtime.common.errors import EdgesrError

VGG_TO_RELU4_4: list[int | str] = [64, 64, "pool", 128, 128, "pool", *[256] * 4, "pool", *[512] * 4]


def charbonnier(output: Tensor, target: Tensor) -> Tensor:
    """Eq. 13, for each value."""
    return ((output - target).square() + 1e-6).sqrt().mean()


def sobel(output: Tensor, target: Tensor) -> Tensor:
    """Eq. 14. The operator is linear, so it is applied once, to the difference."""
    across = output.new_tensor([[-1, 0, 1], [-2, 0, 2], [-1, 0, 1]])
    difference = (output - target).flatten(0, 1)[:, None]
    return F.conv2d(difference, torch.stack([across, across.T])[:, None]).abs().mean()


def squared_error(output: Tensor, target: Tensor, chroma: float = 1.0) -> Tensor:
    """[batch] mean squared errors; below 1, `chroma` discounts the errors that luma hides.

    Also takes pictures before their pixel shuffle.
    """
    difference = output - target
    error = (difference * difference).mean((1, 2, 3))
    if chroma == 1:
        return error
    red, green, blue = difference.chunk(3, 1)
    luma = (0.299 * red).add(green, alpha=0.587).add(blue, alpha=0.114)
    return chroma * error + (1 - chroma) * (luma * luma).mean((1, 2, 3))


class Perceptual(nn.Module):
    """Eq. 17: mean squared distance between VGG-19's relu4_4 features."""

    def __init__(self, weights: str) -> None:
        super().__init__()
        self.features, inputs = nn.Sequential(), 3
        for width in VGG_TO_RELU4_4:
            if isinstance(width, str):
                self.features.append(nn.MaxPool2d(2))
            else:
                self.features.append(nn.Conv2d(inputs, width, 3, padding=1)).append(nn.ReLU())
                inputs = width
        try:
            stored = load_file(_fetch(weights))
            self.load_state_dict({name: stored[name] for name in self.state_dict()})
        except (SafetensorError, KeyError, RuntimeError) as error:
            raise EdgesrError(
                f"{weights} does not hold VGG-19's features.N.weight tensors as safetensors. "
                "Give the file from timm/vgg19.tv_in1k as loss.vgg_weights."
            ) from error
        self.requires_grad_(False)

    def forward(self, output: Tensor, target: Tensor) -> Tensor:
        mean, std = output.new_tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[
            ..., None, None
        ]
        ours, theirs = (self.features((x - mean) / std).float() for x in (output, target))
        return F.mse_loss(ours, theirs)


def _fetch(weights: str) -> str:
    if weights.endswith(".safetensors") or Path(weights).exists():
        return weights
    from huggingface_hub import hf_hub_download

    try:
        return hf_hub_download(weights, "model.safetensors")
    except Exception as error:  # the hub's errors share no narrower base
        raise EdgesrError(
            f"Could not download {weights} for the perceptual loss ({type(error).__name__}). Set "
            "loss.vgg_weights to a .safetensors file, or train without: --set loss.perceptual=0."
        ) from error
