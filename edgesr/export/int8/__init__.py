"""`export --int8`. TensorRT and a CPU want different forms of a graph.

ONNX Runtime's own quantiser calibrates anew for each choice of layers, and choosing takes dozens.
"""
