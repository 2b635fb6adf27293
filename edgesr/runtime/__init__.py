"""All that runs on the device. Python 3.6, no torch, nothing else of edgesr."""

__version__ = "0.2.0.dev0"
