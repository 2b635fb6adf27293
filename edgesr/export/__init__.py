"""ONNX, mixed precision, checks and bundle writing."""
