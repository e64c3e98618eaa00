"""Normalizations. Statistics are kept in float32, the widest type that TensorRT has, whatever `stash_type` says."""

from __future__ import annotations

from collections.abc import Sequence

from onnx2trt_py import arrays as xp
from onnx2trt_py.arrays import primitives as p
from onnx2trt_py.arrays.value import Value
from onnx2trt_py.backend.features import Feature
from onnx2trt_py.errors import ErrorCode, invalid, unsupported
from onnx2trt_py.importer.context import Context
from onnx2trt_py.importer.registry import converter
from onnx2trt_py.model.tensors import dtype_from_onnx
from onnx2trt_py.ops.nn.windows import slide
from onnx2trt_py.symbolic import dtypes
from onnx2trt_py.symbolic.shapes import Shape, Size, is_static, normalize_axis, volume

_LARGEST_LRN_WINDOW = 15


def layer_norm(x: Value, scale: Value, bias: Value | None = None, *, axis: int = -1, epsilon: float = 1e-5) -> Value:
    """Over the axes from `axis` on."""
    return _normalize(x, scale, bias, _axes_from(x, axis), epsilon)


def rms_norm(x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5) -> Value:
    """Over the axes from `axis` on. The result has the scale's type."""
    wide = _widened(x)
    mean_square = xp.mean(wide * wide, axis=_axes_from(x, axis), keepdims=True)
    return (wide * _inverse_root(mean_square + epsilon)).astype(scale.dtype) * scale


def moments(x: Value, axes: Sequence[int]) -> tuple[Value, Value]:
    """The mean and the variance, in float32 and with the axes kept."""
    wide = _widened(x)
    mean = wide.mean(axis=axes, keepdims=True)
    centred = wide - mean
    return mean, xp.mean(centred * centred, axis=axes, keepdims=True)


def _widened(x: Value) -> Value:
    if not dtypes.is_float(x.dtype):
        raise invalid(f"only floats can be normalized, and the input is {x!r}")
    return x.astype(xp.float32)


def _inverse_root(x: Value) -> Value:
    return xp.reciprocal(xp.sqrt(x))


def _axes_from(x: Value, axis: int) -> range:
    return range(normalize_axis(axis, x.rank), x.rank)


def _normalize(x: Value, scale: Value, bias: Value | None, axes: range, epsilon: float, *, groups: int = 1) -> Value:
    ctx = x.emitter
    if x.rank == 1:
        return _normalize(x[None], scale, bias, range(1, 2), epsilon).reshape(x.shape)
    x, scale = p.unify(x, scale)
    bias = xp.zeros(scale.shape, dtype=x.dtype) if bias is None else p.unify(x, bias)[1]
    if not ctx.symbols[_fits_layer, x.shape, scale.shape, bias.shape, axes]:
        mean, variance = moments(x, axes)
        return ((_widened(x) - mean) * _inverse_root(variance + epsilon)).astype(x.dtype) * scale + bias
    network = ctx.network
    add = network.add_normalization_v2 if Feature.NORMALIZATION_V2.is_in(ctx.trt) else network.add_normalization
    layer = add(x, scale, bias, sum(1 << axis for axis in axes))
    layer.epsilon, layer.num_groups = epsilon, groups
    return ctx.result(layer, x.dtype, x.shape, ("normalization", x.dtype, x.shape, scale.shape, axes, groups))


def _fits_layer(shape: Shape, scale: Shape, bias: Shape, axes: range) -> bool:
    """The layer takes one scale and bias for each normalized element, or one for each channel."""
    if scale != bias or not is_static(scale):
        return False
    varying = {axis for axis, dim in enumerate(scale) if dim != 1}
    per_element = varying <= {*axes} and all(axis in varying or shape[axis] == 1 for axis in axes)
    per_channel = axes.start == 2 and varying <= {1} and (bool(varying) or shape[1] == 1)
    return per_element or per_channel


def _per_channel(x: Value, parameter: Value) -> Value:
    """A vector, laid along axis 1."""
    lengths = {dim for dim in x.shape[1:2] + parameter.shape if isinstance(dim, int)}
    if x.rank < 2 or parameter.rank != 1 or len(lengths) > 1:
        raise invalid(f"expected one number for each channel of {x!r}, and got {parameter!r}")
    return parameter.reshape((1, *parameter.shape, *[1] * (x.rank - 2)))


@converter("LayerNormalization")
def layer_normalization(
    ctx: Context,
    x: Value,
    scale: Value,
    bias: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Value | tuple[Value, Value, Value]:
    y = layer_norm(x, scale, bias, axis=axis, epsilon=epsilon)
    if not ctx.node.wants(1) and not ctx.node.wants(2):
        return y
    mean, variance = moments(x, _axes_from(x, axis))
    stash = dtype_from_onnx(stash_type)
    return y, mean.astype(stash), _inverse_root(variance + epsilon).astype(stash)


@converter("RMSNormalization")
def rms_normalization(
    ctx: Context, x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Value:
    return rms_norm(x, scale, axis=axis, epsilon=epsilon)


@converter("InstanceNormalization")
def instance_normalization(ctx: Context, x: Value, scale: Value, bias: Value, *, epsilon: float = 1e-5) -> Value:
    return _normalize(x, _per_channel(x, scale), _per_channel(x, bias), _axes_from(x, 2), epsilon)


@converter("GroupNormalization")
def group_normalization_with_group_scales(
    ctx: Context, x: Value, scale: Value, bias: Value, *, num_groups: int, epsilon: float = 1e-5
) -> Value:
    grouped = _grouped(x, num_groups)
    return instance_normalization(ctx, grouped, scale, bias, epsilon=epsilon).reshape(x.shape)


@converter("GroupNormalization", since=21)
def group_normalization(
    ctx: Context, x: Value, scale: Value, bias: Value, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Value:
    scale, bias = _per_channel(x, scale), _per_channel(x, bias)
    _check_groups(x, num_groups)
    if (
        x.rank > 2
        and num_groups > 1
        and Feature.NORMALIZATION_V2.is_in(ctx.trt)  # The first version has one scale for each group.
        and is_static(x.shape[1:2])
        and _fits_layer(x.shape, scale.shape, bias.shape, range(2, x.rank))
    ):
        return _normalize(x, scale, bias, range(2, x.rank), epsilon, groups=num_groups)
    ones = xp.ones((1, num_groups, 1), dtype=x.dtype)
    return _normalize(_grouped(x, num_groups), ones, None, range(2, 3), epsilon).reshape(x.shape) * scale + bias


def _check_groups(x: Value, groups: int) -> None:
    if x.rank < 2 or groups < 1 or (isinstance(x.shape[1], int) and x.shape[1] % groups):
        raise invalid(f"the channels of {x!r} do not divide into {groups} groups")


def _grouped(x: Value, groups: int) -> Value:
    _check_groups(x, groups)
    return x.reshape((x.shape[0], groups, volume(x.shape[1:]) // groups))


@converter("BatchNormalization")
def batch_normalization_by_outputs(
    ctx: Context,
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    is_test: int = 1,
) -> Value | tuple[Value, ...]:
    """Before opset 14, the outputs `saved_mean` and `saved_var` are refused."""
    if ctx.node.wants(3) or ctx.node.wants(4):
        raise unsupported(
            "saved_mean and saved_var serve gradients, and runtimes disagree on them; export the model for inference",
            ErrorCode.UNSUPPORTED_NODE,
        )
    parameters, original = [scale, bias, mean, variance], x.shape
    if not spatial:  # Every position is a channel.
        x, parameters = x.reshape((x.shape[0], scale.size)), [one.reshape((one.size,)) for one in parameters]
    training = ctx.node.wants(1) or ctx.node.wants(2)
    y, *running = batch_normalization(ctx, x, *parameters, epsilon=epsilon, momentum=momentum, training_mode=training)
    return y.reshape(original), *(one.reshape(mean.shape) for one in running)


@converter("BatchNormalization", since=14)
def batch_normalization(
    ctx: Context,
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
) -> tuple[Value, ...]:
    original = x.shape
    x = x[:, None] if x.rank == 1 else x
    gain, shift, centre, spread = (_per_channel(x, _widened(one)) for one in (scale, bias, mean, variance))
    if not training_mode:
        factor = gain / xp.sqrt(spread + epsilon)
        return (_scale_channels(x, factor, shift - centre * factor).reshape(original),)
    own_centre, own_spread = moments(x, [0, *range(2, x.rank)])
    y = (_widened(x) - own_centre) * (gain * _inverse_root(own_spread + epsilon)) + shift
    running = (old * momentum + new * (1 - momentum) for old, new in ((centre, own_centre), (spread, own_spread)))
    return y.astype(x.dtype).reshape(original), *(one.reshape(mean.shape).astype(mean.dtype) for one in running)


def _scale_channels(x: Value, factor: Value, shift: Value) -> Value:
    ctx = x.emitter
    if factor.constant is None or shift.constant is None or x.rank < 4 or isinstance(x.shape[1], Size):
        return (_widened(x) * factor + shift).astype(x.dtype)
    factor, shift = factor.astype(x.dtype), shift.astype(x.dtype)
    # TensorRT folds this layer into the convolution before it.
    layer = ctx.network.add_scale_nd(x, ctx.trt.ScaleMode.CHANNEL, *[ctx.trt.Weights(ctx.tensor(x).dtype)] * 3, 1)
    ctx.weights.attach(layer, scale=factor, shift=shift)
    return ctx.result(layer, x.dtype, x.shape)


@converter("ImageScaler")
def image_scaler(ctx: Context, x: Value, *, scale: float = 1.0, bias: Sequence[float] = ()) -> Value:
    y = x * scale
    return y + _per_channel(x, ctx.value(bias).astype(x.dtype)) if bias else y


@converter("MeanVarianceNormalization")
def mean_variance_normalization_by_flags(
    ctx: Context, x: Value, *, across_channels: int = 0, normalize_variance: int = 1
) -> Value:
    axes = [axis for axis in range(x.rank) if axis != 1 or across_channels]
    if normalize_variance:
        return mean_variance_normalization(ctx, x, axes=axes)
    return x - xp.mean(_widened(x), axis=axes, keepdims=True).astype(x.dtype)


@converter("MeanVarianceNormalization", since=9)
def mean_variance_normalization(
    ctx: Context, x: Value, *, axes: Sequence[int] = (0, 2, 3), epsilon: float = 1e-9
) -> Value:
    mean, variance = moments(x, axes or range(x.rank))
    return ((_widened(x) - mean) / (xp.sqrt(variance) + epsilon)).astype(x.dtype)


@converter("LpNormalization")
def lp_normalization(ctx: Context, x: Value, *, axis: int = -1, p: int = 2) -> Value:
    if p not in (1, 2):
        raise invalid(f"p must be 1 or 2, and is {p}")
    return _unit_length(_widened(x), axis, p).astype(x.dtype)


def _unit_length(x: Value, axis: int, order: int) -> Value:
    total = xp.sum(abs(x) if order == 1 else x * x, axis=axis, keepdims=True)
    return xp.where(total == 0, 0, x / (total if order == 1 else xp.sqrt(total)))


@converter("LRN")
def local_response_normalization(
    ctx: Context, x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Value:
    if size < 1 or x.rank < 2:
        raise invalid(f"a window of {size} channels does not fit {x!r}")
    in_range = abs(alpha) <= 1e20 and 0.01 <= beta <= 1e5 and 1e-5 <= bias <= 1e10
    if x.rank == 4 and size % 2 and size <= _LARGEST_LRN_WINDOW and in_range and x.dtype != xp.bfloat16:
        return ctx.result(ctx.network.add_lrn(x, size, alpha, beta, bias), x.dtype, x.shape)
    wide, others = _widened(x), [0] * (x.rank - 2)
    squares = p.pad(wide * wide, [0, (size - 1) // 2, *others], [0, size // 2, *others])
    (total,) = slide([squares], lambda a, b: [a[0] + b[0]], axis=1, size=size, count=x.shape[1])
    return (wide / (total * (alpha / size) + bias) ** beta).astype(x.dtype)
