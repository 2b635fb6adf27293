"""Video through GStreamer, from release 1.14 (JetPack 4) on."""

from .reading import Decoder, Reader
from .writing import Encoder, Writer, encodes_in_hardware

__all__ = ["Decoder", "Encoder", "Reader", "Writer", "encodes_in_hardware"]
