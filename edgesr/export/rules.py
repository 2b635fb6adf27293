"""What TensorRT's ONNX parser can take: in 8.2, the newest that a Jetson Nano runs, and in 10."""

from collections.abc import Iterator

import numpy as np
import onnx
from onnx import numpy_helper

from edgesr.export.graphs import shapes_of
from edgesr.folding import IR_VERSION, OPSET
from edgesr.runtime.bundle import OLDEST_TENSORRT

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
# As listed there in 10.1-GA.
_NEWER_OPERATORS = """
CastLike DeformConv Gelu GridSample GroupNormalization HardSwish Hardmax IsInf LayerNormalization
MeanVarianceNormalization Mish Mod NonZero OneHot RandomNormal RandomNormalLike Reciprocal RoiAlign
Shrink Trilu Xor
"""
NEWER_OPERATORS = OPERATORS.union(_NEWER_OPERATORS.split())
NEWER_OPSETS = range(9, 21)
# Operators for which 8.2 needs constants as all inputs but the first.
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


def broken_rules(model: onnx.ModelProto, tensorrt: str = OLDEST_TENSORRT) -> list[str]:
    """One line for each thing that this version would refuse, or silently get wrong."""
    problems, is_oldest = [], tensorrt == OLDEST_TENSORRT
    opsets = {entry.domain: entry.version for entry in model.opset_import}
    listed = ", ".join(f"{domain} {version}".strip() for domain, version in opsets.items())
    if is_oldest and (opsets != {"": OPSET} or model.ir_version != IR_VERSION):
        problems.append(
            f"it has opset {listed} and IR {model.ir_version}, not {OPSET} and {IR_VERSION}"
        )
    elif opsets.get("") not in NEWER_OPSETS:
        problems.append(f"it has opset {listed}, not {NEWER_OPSETS[0]} to {NEWER_OPSETS[-1]}")
    constants, shapes = {t.name: t for t in model.graph.initializer}, shapes_of(model)
    for node in model.graph.node:
        faults = list(_faults_in_8_2(node, constants)) if is_oldest else []
        if node.op_type not in (OPERATORS if is_oldest else NEWER_OPERATORS) or node.domain:
            faults.append("is not a supported operator")
        if node.op_type.endswith("Pool") and set(_ints(node, "dilations")) - {1}:
            faults.append("is dilated")
        if any(0 in shapes.get(name, (0,)) for name in node.output if name):
            faults.append("has no fixed shape")
        problems += [f"{node.op_type} node {node.name} {fault}" for fault in faults]
    return problems


def _faults_in_8_2(node: onnx.NodeProto, constants: dict[str, onnx.TensorProto]) -> Iterator[str]:
    if node.input and not node.input[-1]:
        yield "has an empty last input"
    if node.op_type in CONSTANT_OPERANDS and set(node.input[1:]) - {"", *constants}:
        yield "has weights or settings that are not constants"
    elif node.op_type == "Pad" and any(
        (numpy_helper.to_array(constants[n]) < 0).any() for n in node.input[1:2]
    ):
        yield "has a negative pad"
    if node.op_type == "Resize" and any(field.s == b"cubic" for field in node.attribute):
        yield "is cubic"
    starts, ends = np.reshape(_ints(node, "pads"), (2, -1))
    if node.op_type == "AveragePool" and set(ends - starts) - {0, 1}:
        yield "has uneven padding"


def _ints(node: onnx.NodeProto, name: str) -> list[int]:
    return [value for field in node.attribute if field.name == name for value in field.ints]
