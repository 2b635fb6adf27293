"""Video through PyAV, from release 12.3 (JetPack 5) on."""

from .reading import Decoder, Reader
from .writing import Encoder, Writer

__all__ = ["Decoder", "Encoder", "Reader", "Writer"]
