"""A bundle: the folder that `edgesr export` writes and the device runs."""

from .manifest import MANIFEST, read_manifest, write_manifest
from .schema import (
    CODEC,
    COPY_AGAIN,
    CPU_INT8,
    MOST_HALVINGS,
    OLDEST_TENSORRT,
    RESTORATION,
    Bundle,
    Graph,
    Locate,
    Port,
    least_channels,
)

__all__ = [
    "CODEC",
    "COPY_AGAIN",
    "CPU_INT8",
    "MANIFEST",
    "MOST_HALVINGS",
    "OLDEST_TENSORRT",
    "RESTORATION",
    "Bundle",
    "Graph",
    "Locate",
    "Port",
    "least_channels",
    "read_manifest",
    "write_manifest",
]
