"""The ONNX that edgesr writes, and ONNX Runtime as its simplifier. Import and export share both."""

import tempfile
from pathlib import Path

import onnx
import onnxruntime as ort

OPSET, IR_VERSION = 13, 7
"""The newest that TensorRT 8.2 reads."""


def folded(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy with constants folded, and normalisation folded into convolutions."""
    options = ort.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    with tempfile.TemporaryDirectory() as folder:
        options.optimized_model_filepath = str(Path(folder, "folded.onnx"))
        ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        result = onnx.load(options.optimized_model_filepath)
    del result.opset_import[:], result.graph.value_info[:]
    result.opset_import.extend(model.opset_import)
    result.ir_version = model.ir_version
    return result
