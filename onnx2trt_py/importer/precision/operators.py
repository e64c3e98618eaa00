"""What each operator may do in 16 bits. One that is not listed computes in float32."""

from __future__ import annotations


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


PRODUCTS = _names("""
    Conv ConvTranspose Einsum Gemm MatMul
    FusedConv FusedGemm FusedMatMul GemmFastGelu MatMulNBits NhwcConv TransposeMatMul
""")
"""What 16 bits are for: worth a cast of their inputs. TensorRT adds their terms in float32."""

COMPOSED = _names("""
    Attention DeformConv GroupQueryAttention MoE MultiHeadAttention TRT_Attention
    MMCVDeformConv2d MMCVModulatedDeformConv2d ModulatedDeformConv2d
""")
"""Given float32. The products and attentions inside them take 16 bits."""

SELECTIONS = _names("""
    CenterCropPad Clip Compress Concat DepthToSpace Dropout Expand Flatten Gather GatherElements GatherND Identity Pad
    Reshape ReverseSequence Slice SpaceToDepth Split Squeeze Tile Transpose Trilu Unsqueeze Where
    Abs GlobalMaxPool Max MaxPool Min Neg ReduceMax ReduceMin Relu
""")
"""They round nothing, so they follow their inputs."""

NORMALIZATIONS = _names("""
    BatchNormalization GroupNormalization InstanceNormalization LayerNormalization LpNormalization
    MeanVarianceNormalization RMSNormalization Softmax
    EmbedLayerNormalization GroupNorm SimplifiedLayerNormalization SkipGroupNorm SkipLayerNormalization
    SkipSimplifiedLayerNormalization
""")
"""They follow their inputs, and keep their statistics in float32 by themselves."""

ARITHMETIC = _names("""
    Add AveragePool Div GlobalAveragePool Mean Mul Pow QuantizeLinear ReduceMean ReduceSum Resize Sub Sum Upsample
    Celu Elu Erf Gelu HardSigmoid HardSwish LeakyRelu PRelu RotaryEmbedding Selu Sigmoid Softsign SwiGLU Swish Tanh
    BiasAdd BiasGelu BiasSplitGelu FastGelu QuickGelu
""")
"""They follow their inputs, unless their results must be exact."""

FIRST_INPUT_ONLY = _names("BatchNormalization QuantizeLinear Resize Upsample")
"""Their other inputs are scales and statistics."""

SUMS = _names("CumSum GlobalLpPool LpPool ReduceL1 ReduceL2 ReduceSum ReduceSumSquare")
EXPONENTIALS = _names("Cosh CumProd Det DFT Exp Expm1 ReduceProd Sinh STFT Tan")

BOUNDED = (NORMALIZATIONS - {"BatchNormalization"}) | _names("""
    Acos Acosh Asin Asinh Atan Atanh Cos Erf HardSigmoid Hardmax Log Log1p ReduceLogSum Sigmoid Sign Sin Softsign Tanh
""")
"""Their results fit 16 bits whatever their inputs."""

EXACT_INPUTS: dict[str, tuple[int, ...]] = {
    **dict.fromkeys(_names("Ceil Cos Floor NonZero OneHot Round Sin Tan"), (0,)),
    **dict.fromkeys(_names("DeformConv"), (2,)),
    **dict.fromkeys(_names("GridSample MaxRoiPool RoiAlign grid_sampler"), (1,)),
    **dict.fromkeys(_names("CropAndResize CropAndResizeDynamic MMCVRoiAlign ROIAlign_TRT"), (1,)),
    **dict.fromkeys(_names("MMCVDeformConv2d MMCVModulatedDeformConv2d ModulatedDeformConv2d"), (1,)),
    **dict.fromkeys(_names("MMCVMultiLevelRoiAlign MMCVMultiLevelRotatedRoiAlign PyramidROIAlign_TRT"), (0,)),
    **dict.fromkeys(_names("MMCVMultiScaleDeformableAttention MultiscaleDeformableAttnPlugin_TRT"), (3,)),
    **dict.fromkeys(_names("NonMaxSuppression BatchedNMS_TRT BatchedNMSDynamic_TRT"), (0,)),
    **dict.fromkeys(_names("EfficientNMS_TRT EfficientNMSX_TRT EfficientIdxNMS_TRT EfficientNMS_ONNX_TRT"), (0, 2)),
    **dict.fromkeys(_names("TRTBatchedNMS TRTBatchedRotatedNMS"), (0,)),
    **dict.fromkeys(_names("Resize Upsample"), (1, 2)),
    "Mod": (0, 1),
    "Range": (0, 1, 2),
}
"""The inputs that are coordinates, angles or sizes."""
