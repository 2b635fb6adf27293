"""All that runs on the device. Python 3.6, no torch, nothing else of edgesr."""
