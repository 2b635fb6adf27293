"""The registry of networks, and model files. Importing it registers the built-in networks."""

from edgesr.networks.casr.network import CASRNet
from edgesr.networks.cbjscc.network import CBJSCC
from edgesr.networks.imported.network import ImportedNetwork

__all__ = ["CBJSCC", "CASRNet", "ImportedNetwork"]
