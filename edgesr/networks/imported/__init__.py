"""Anyone's picture model: an ONNX graph in one standard form, run as a torch module."""
