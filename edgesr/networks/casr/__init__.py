"""CASR-Net, which restores and upscales a picture that the link damaged."""

from edgesr.networks.casr.network import CASRNet
from edgesr.networks.casr.video import CASRVideo

__all__ = ["CASRNet", "CASRVideo"]
