"""Layers that convert a tensor between two of TensorRT's own types."""

from __future__ import annotations

from onnx2trt_py.backend.api import Tensor
from onnx2trt_py.backend.features import Feature
from onnx2trt_py.backend.quirks import Quirk
from onnx2trt_py.emit.layers import Layers
from onnx2trt_py.model.tensors import DType
from onnx2trt_py.symbolic.dtypes import E8M0, FLOAT32, FP4, INT8, INT32, QUANTIZED, UINT8

_NO_CAST_LAYER = QUANTIZED - {INT8}
_ONLY_WITH_FLOATS = _NO_CAST_LAYER | {UINT8, E8M0}


def convert_tensor(layers: Layers, tensor: Tensor, source: DType, target: DType) -> Tensor:
    if source == target:
        return tensor
    if FLOAT32 not in (source, target) and (source in _ONLY_WITH_FLOATS or target in _ONLY_WITH_FLOATS):
        return convert_tensor(layers, convert_tensor(layers, tensor, source, FLOAT32), FLOAT32, target)
    if source not in _NO_CAST_LAYER and target not in _NO_CAST_LAYER:
        return layers.proxy.add_cast(tensor, layers.types[target]).get_output(0)
    if not layers.dimensions(tensor):  # A quantize layer takes no scalar.
        return layers.reshape(convert_tensor(layers, layers.reshape(tensor, (1,)), source, target), ())
    add = layers.proxy.add_dequantize if target == FLOAT32 else layers.proxy.add_quantize
    converted = add(tensor, layers.literal(1, FLOAT32, 0), layers.types[target]).get_output(0)
    is_at_risk = source == FP4 and Quirk.FUSED_FP4.affects(layers.trt) and Feature.CUMULATIVE.is_in(layers.trt)
    return _unfused(layers, converted) if is_at_risk else converted


def _unfused(layers: Layers, tensor: Tensor) -> Tensor:
    """A copy through a cumulative layer, across which TensorRT fuses nothing."""
    column, axis = layers.reshape(tensor, (-1, 1)), layers.literal(1, INT32, 0)
    copy = layers.proxy.add_cumulative(column, axis, layers.trt.CumulativeOperation.SUM, False, False)
    layer = layers.proxy.add_shuffle(copy.get_output(0))
    layer.zero_is_placeholder = False
    layer.set_input(1, layers.proxy.add_shape(tensor).get_output(0))
    return layer.get_output(0)
