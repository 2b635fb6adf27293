"""The registry of networks, and model files. Importing it registers the built-in networks."""

from edgesr.networks.casr.network import CASRNet
from edgesr.networks.cbjscc.network import CBJSCC

__all__ = ["CBJSCC", "CASRNet"]
