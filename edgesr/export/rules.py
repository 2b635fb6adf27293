"""What the ONNX parser of TensorRT 8.2, the newest that a Jetson Nano runs, can take."""

import onnx

from edgesr.export.graphs import IR_VERSION, OPSET, shapes_of

# As listed in docs/operators.md of onnx-tensorrt 8.2-GA.
_OPERATORS = """
Abs Acos Acosh Add And ArgMax ArgMin Asin Asinh Atan Atanh AveragePool BatchNormalization Cast Ceil
Celu Clip Concat Constant ConstantOfShape Conv ConvTranspose Cos Cosh CumSum DepthToSpace
DequantizeLinear Div Dropout Einsum Elu Equal Erf Exp Expand EyeLike Flatten Floor GRU Gather
GatherElements GatherND Gemm GlobalAveragePool GlobalLpPool GlobalMaxPool Greater GreaterOrEqual
HardSigmoid Identity If ImageScaler InstanceNormalization IsNaN LRN LSTM LeakyRelu Less LessOrEqual
Log LogSoftmax Loop LpNormalization LpPool MatMul Max MaxPool Mean Min Mul Neg NonMaxSuppression Not
Or PRelu Pad ParametricSoftplus Pow QuantizeLinear RNN RandomUniform RandomUniformLike Range
ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum
ReduceSumSquare Relu Reshape Resize ReverseSequence Round ScaledTanh Scan Scatter ScatterElements
ScatterND Selu Shape Sigmoid Sign Sin Sinh Size Slice Softmax Softplus Softsign SpaceToDepth Split
Sqrt Squeeze Sub Sum Tan Tanh ThresholdedRelu Tile TopK Transpose Unsqueeze Upsample Where
"""
OPERATORS = frozenset(_OPERATORS.split())
# Operators that need constants for all inputs but the first.
CONSTANT_OPERANDS = {
    "Conv",
    "ConvTranspose",
    "Pad",
    "Resize",
    "Slice",
    "Clip",
    "ReduceSum",
    "Reshape",
}


def broken_rules(model: onnx.ModelProto) -> list[str]:
    """One line for each thing that TensorRT 8.2 would refuse, or silently get wrong."""
    problems = []
    opsets = {entry.domain: entry.version for entry in model.opset_import}
    if opsets != {"": OPSET} or model.ir_version != IR_VERSION:
        problems.append(
            f"it has opsets {opsets} and IR {model.ir_version}, not {OPSET} and {IR_VERSION}"
        )
    constants, shapes = {tensor.name for tensor in model.graph.initializer} | {""}, shapes_of(model)
    for node in model.graph.node:
        where = f"{node.op_type} node {node.name}"
        if node.op_type not in OPERATORS or node.domain:
            problems.append(f"{where} is not a supported operator")
        if node.op_type in CONSTANT_OPERANDS and not constants.issuperset(node.input[1:]):
            problems.append(f"{where} has weights or settings that are not constants")
        if node.op_type == "Resize" and any(field.s == b"cubic" for field in node.attribute):
            problems.append(f"{where} is cubic")
        if any(0 in shapes.get(name, (0,)) for name in node.output):
            problems.append(f"{where} has no fixed shape")
    return problems
