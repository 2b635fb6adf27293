from tests.runtime.machines import board, gpu, no_tensorrt

__all__ = ["board", "gpu", "no_tensorrt"]
