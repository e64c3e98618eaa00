"""Group normalization without TensorRT's kernel for it, beside a 16-bit attention.

An engine with that kernel has to be built for the GPU at hand if TensorRT-RTX does not list it. On Hopper, its fused
attention then runs on 28 multiprocessors only. Spelled out, the normalization takes about as long.
"""

from __future__ import annotations

from onnx2trt_py.arrays.primitives.barriers import stored
from onnx2trt_py.arrays.primitives.movement import concat, expand
from onnx2trt_py.arrays.primitives.normalization import inverse_root
from onnx2trt_py.arrays.primitives.reduction import reduce
from onnx2trt_py.arrays.value import Value
from onnx2trt_py.backend.api import Tensor
from onnx2trt_py.emit import hazards
from onnx2trt_py.emit.dataflow import Dataflow
from onnx2trt_py.emit.layer_index import Step
from onnx2trt_py.emit.layers import Layers
from onnx2trt_py.emit.row_order import only_reshapes
from onnx2trt_py.importer.context import Context
from onnx2trt_py.symbolic.dtypes import FLOAT32

_STRIPS = 16


def in_strips(ctx: Context, flow: Dataflow, step: Step) -> Value | None:
    if (found := _image_and_groups(ctx.layers, step)) is None or hazards.may_be_joined(flow, step.outputs[0]):
        return None
    softmaxes = (one for one in flow.steps if one.kind in ("ATTENTION_OUTPUT", "SOFTMAX"))
    if all(one.outputs[0].dtype.itemsize != 2 for one in softmaxes):
        return None
    (image, groups), normalized = found, ctx.wrap(step.inputs[0])
    x, scale, bias = (ctx.wrap(one).astype(FLOAT32) for one in (image, *step.inputs[1:]))
    (batch, channels, *_), (mean, variance) = x.shape, _moments(x, groups)
    scale, bias = (one.reshape((1, 1, groups, -1)) for one in (scale, bias))
    factor = inverse_root(variance + ctx.layers.typed(step).epsilon) * scale
    terms = [expand(one, (batch, 1, groups, channels // groups)) for one in (factor, bias - mean * factor)]
    factor, shift = stored(concat(terms, 0)).reshape((2, batch, channels, 1, 1))
    return (x * factor + shift).astype(normalized.dtype).reshape(normalized.shape)


def _image_and_groups(layers: Layers, step: Step) -> tuple[Tensor, int] | None:
    """Of a layer with groups, or of PyTorch's instance normalization of a reshaped image. The shape must be fixed."""
    layer, (operand, scale, _) = layers.typed(step), step.inputs
    if layer.axes != 2 ** len(operand.shape) - 4 or set(scale.shape[2:]) != {1} or scale.shape[1] < 2:
        return None
    image, groups, source = operand, layer.num_groups, layers.index.producer(operand)
    if groups == 1 and source is not None and only_reshapes(layers, source):
        image, groups = source.inputs[0], operand.shape[1]
    dims = image.shape[:]
    if groups == 1 or len(dims) != 4 or min(dims) < 1 or dims[0] != operand.shape[0]:
        return None
    return None if dims[1] % groups or dims[2] * dims[3] % _STRIPS else (image, groups)


def _moments(x: Value, groups: int) -> tuple[Value, Value]:
    """Each [batch, 1, groups, 1]. A reduction reads channels last slowly, so a thread first combines a few pixels."""
    batch, channels, height, width = x.shape
    pixels, length = x.transpose((0, 2, 3, 1)).reshape((batch, height * width, channels)), height * width // _STRIPS
    strips = [pixels[:, strip * length : (strip + 1) * length] for strip in range(_STRIPS)]
    means = _mean_of(strips)
    variances = _mean_of([(strip - means) * (strip - means) for strip in strips])
    means, variances = (stored(one).reshape((batch, length, groups, -1)) for one in (means, variances))
    mean = reduce("AVG", means, [1, 3], keepdims=True)
    return mean, reduce("AVG", variances + (means - mean) * (means - mean), [1, 3], keepdims=True)


def _mean_of(terms: list[Value]) -> Value:
    return sum(terms[1:], terms[0]) / len(terms)
