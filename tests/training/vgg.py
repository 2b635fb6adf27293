import torch
from safetensors.torch import save_file

WIDTHS = {
    0: 64,
    2: 64,
    5: 128,
    7: 128,
    10: 256,
    12: 256,
    14: 256,
    16: 256,
    19: 512,
    21: 512,
    23: 512,
    25: 512,
    28: 512,
}


def write_random_vgg(path):
    """Random weights under the names that timm's VGG-19 has."""
    tensors, inputs = {"head.fc.bias": torch.zeros(1000)}, 3
    for index, width in WIDTHS.items():
        tensors[f"features.{index}.weight"] = (
            torch.randn(width, inputs, 3, 3) * (2 / 9 / inputs) ** 0.5
        )
        tensors[f"features.{index}.bias"] = torch.zeros(width)
        inputs = width
    save_file(tensors, path)
    return tensors
