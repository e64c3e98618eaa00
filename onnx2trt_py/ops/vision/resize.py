"""Resizing: TensorRT's layer for the axes on which it gives ONNX's values, and gathers for the others."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from onnx2trt_py import arrays as xp
from onnx2trt_py.arrays import primitives as p
from onnx2trt_py.arrays.value import Value
from onnx2trt_py.backend.quirks import Quirk
from onnx2trt_py.emit import hazards
from onnx2trt_py.errors import ErrorCode, invalid, unsupported
from onnx2trt_py.importer.context import Context, context_of
from onnx2trt_py.importer.registry import converter
from onnx2trt_py.ops.vision.interpolation import REACH, as_indices, is_outside, kernel_weights, neighbours, rounded_to
from onnx2trt_py.symbolic import dtypes, shapes
from onnx2trt_py.symbolic.shapes import Dim

_CROP = "tf_crop_and_resize"
_TRANSFORMATIONS = {  # With the layer's equivalent, which holds when the scale is the ratio of the lengths.
    "half_pixel": "HALF_PIXEL",
    "half_pixel_symmetric": "HALF_PIXEL",
    "pytorch_half_pixel": "HALF_PIXEL",
    "align_corners": "ALIGN_CORNERS",
    "asymmetric": "ASYMMETRIC",
    "tf_half_pixel_for_nn": None,
    _CROP: None,
}
_ROUNDINGS = {"round_prefer_floor": "HALF_DOWN", "round_prefer_ceil": "HALF_UP", "floor": "FLOOR", "ceil": "CEIL"}
_LAYER_AXES = {"nearest": 3, "linear": 3, "cubic": 2}  # It resizes only so many trailing axes.
_FUSED_AXES = 2  # One kernel spells out every tap of its axes, and takes a minute to compile for four cubic ones.
_LARGEST_DENOMINATOR = 10_000


class _Axis(NamedTuple):
    """The scale is `up / down`. Whole numbers keep ties between two neighbours exact; a run-time scale is a float."""

    position: int
    old: Dim
    new: Dim
    up: Dim | Value
    down: Dim

    @property
    def is_exact(self) -> bool:
        """Whether the scale is known to be the ratio of the lengths."""
        if isinstance(self.up, Value):
            return False
        return (self.up, self.down) == (self.new, self.old) or self.new * self.down == self.old * self.up

    @property
    def ratio(self) -> Fraction | None:
        if isinstance(self.up, int) and isinstance(self.down, int):
            return Fraction(self.up, self.down) if self.down else None
        if self.is_exact and isinstance(times := self.new // self.old, int) and self.new == times * self.old:
            return Fraction(times)
        return None


@dataclass(frozen=True)
class _Filter:
    mode: str
    transformation: str = "asymmetric"
    rounding: str | None = None  # Before opset 11: down when enlarging, and up when shrinking.
    cubic_coefficient: float = -0.75
    exclude_outside: bool = False
    antialias: bool = False
    extrapolation_value: float = 0.0


@converter("Upsample")
def upsample_by_attribute(ctx: Context, x: Value, *, scales: Sequence[float], mode: str = "nearest") -> Value:
    return resize_by_scales(ctx, x, ctx.value(scales), mode=mode)


@converter("Upsample", since=9)
@converter("Resize")
def resize_by_scales(ctx: Context, x: Value, scales: Value, *, mode: str = "nearest") -> Value:
    linear = mode in ("bilinear", "trilinear")
    return _resize(x, _scaled_axes(x, range(x.rank), scales), _Filter("linear" if linear else mode))


@converter("Resize", since=11)
def resize(
    ctx: Context,
    x: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
    *,
    antialias: int = 0,
    axes: Sequence[int] | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Value:
    """Scales that arrive as input make the output's size depend on data. Interpolated integers are rounded."""
    roi, scales, sizes = (None if one is None or one.size == 0 else one for one in (roi, scales, sizes))
    positions = shapes.normalize_axes(axes or range(x.rank), x.rank)
    if scales is not None and sizes is None:
        resized = _scaled_axes(x, positions, scales)
    elif sizes is not None and scales is None:
        resized = _sized_axes(x, positions, sizes.dims(), keep_aspect_ratio_policy)
    else:
        raise invalid("exactly one of scales and sizes must be given")
    if coordinate_transformation_mode not in _TRANSFORMATIONS or nearest_mode not in _ROUNDINGS:
        raise invalid(f"unknown mode {coordinate_transformation_mode!r} or {nearest_mode!r}")
    crops = None
    if coordinate_transformation_mode == _CROP:
        whole = [0.0] * len(positions) + [1.0] * len(positions)
        crops = ctx.value(whole if roi is None else roi).astype(xp.float32).reshape((2, len(positions)))
    settings = _Filter(
        mode,
        coordinate_transformation_mode,
        nearest_mode,
        cubic_coeff_a,
        bool(exclude_outside),
        bool(antialias) and mode != "nearest",
        extrapolation_value,
    )
    return _resize(x, resized, settings, crops)


def _scaled_axes(x: Value, positions: Sequence[int], scales: Value) -> list[_Axis]:
    scales = scales.astype(xp.float32).reshape((len(positions),))
    olds, known = [x.shape[position] for position in positions], scales.try_constant()
    if known is None:
        news = (xp.asarray(olds).astype(xp.float32) * scales).astype(xp.int64).dims()
        return [_Axis(at, olds[i], news[i], scales[i : i + 1], 1) for i, at in enumerate(positions)]
    if not (np.isfinite(known) & (known > 0)).all():
        raise invalid(f"scales must be positive, and are {known.tolist()}")
    axes = []
    for position, old, scale in zip(positions, olds, known.tolist(), strict=True):
        ratio = Fraction(scale).limit_denominator(_LARGEST_DENOMINATOR)  # 0.6 is meant as 3/5.
        # A whole result stays whole under a scale that was rounded up. TensorRT runs out of memory on opaque sizes.
        divides = ratio < scale == np.float32(float(ratio)) and old * ratio.numerator % ratio.denominator == 0
        if ratio == scale or divides:
            new = old * ratio.numerator // ratio.denominator
        else:  # The product is rounded to float32 first, as onnxruntime does.
            new = (xp.asarray([old]).astype(xp.float32) * scale).astype(xp.int64).dim()
        up, down = (ratio if np.float32(float(ratio)) == scale else Fraction(scale)).as_integer_ratio()
        axes.append(_Axis(position, old, new, up, down))
    return axes


def _sized_axes(x: Value, positions: Sequence[int], sizes: list[Dim], policy: str) -> list[_Axis]:
    if len(sizes) != len(positions) or any(isinstance(size, int) and size < 0 for size in sizes):
        raise invalid(f"the sizes {sizes} do not fit axes {list(positions)} of {x!r}")
    axes = [_Axis(at, x.shape[at], new, new, x.shape[at]) for at, new in zip(positions, sizes, strict=True)]
    if policy == "stretch":
        return axes
    if policy not in ("not_larger", "not_smaller"):
        raise invalid(f"unknown keep_aspect_ratio_policy {policy!r}")
    up, down = axes[0].new, axes[0].old
    for axis in axes[1:]:
        sides = (axis.new * down, up * axis.old)
        better = shapes.less(*sides) if policy == "not_larger" else shapes.less(*sides[::-1])
        up, down = shapes.choose(better, axis.new, up), shapes.choose(better, axis.old, down)
    return [axis._replace(new=(2 * axis.old * up + down) // (2 * down), up=up, down=down) for axis in axes]


def _resize(x: Value, axes: list[_Axis], settings: _Filter, roi: Value | None = None) -> Value:
    if settings.mode not in _LAYER_AXES:
        raise invalid(f"unknown mode {settings.mode!r}")
    dtype, crops = x.dtype, {axis.position: None if roi is None else roi[:, i] for i, axis in enumerate(axes)}
    axes = [axis for axis in axes if not _is_identity(axis, crops[axis.position])]
    if not axes:
        return x
    final = shapes.spread([axis.position for axis in axes], [axis.new for axis in axes], x.shape)
    if 0 in final:
        return xp.zeros(final, dtype=dtype)
    if settings.mode != "nearest" and not dtypes.is_float(dtype):
        if dtype == xp.bool:
            raise unsupported("booleans cannot be interpolated", ErrorCode.UNSUPPORTED_NODE_DATATYPE)
        x = x.astype(xp.float32)
    native = [axis for axis in axes if _fits_layer(x, axis, settings)]
    outside: list[Value] = []
    for done, axis in enumerate([axis for axis in axes if not _fits_layer(x, axis, settings)]):
        is_long_chain = done and done % _FUSED_AXES == 0 and settings.mode != "nearest"
        if is_long_chain and Quirk.INLINED_GATHERS.affects(x.emitter.trt):
            x = p.scatter_barrier(x)
        x = _resample(x, axis, settings, crops[axis.position], outside)
    if native:
        x = _resize_layer(x, native, settings)
    for mask in outside:
        x = xp.where(mask, xp.asarray(settings.extrapolation_value).astype(x.dtype), x)
    return x if x.dtype == dtype else rounded_to(x, dtype)


def _is_identity(axis: _Axis, crop: Value | None) -> bool:
    whole = crop is None or (crop.constant is not None and crop.constant.tolist() == [0, 1])
    return whole and axis.is_exact and axis.new == axis.old


def _fits_layer(x: Value, axis: _Axis, settings: _Filter) -> bool:
    if not (dtypes.is_float(x.dtype) and axis.is_exact and _TRANSFORMATIONS[settings.transformation]):
        return False
    if axis.position < x.rank - _LAYER_AXES[settings.mode] or x.dtype == xp.bfloat16:
        return False
    follows_control_flow = x.emitter.layers.used & {"add_loop", "add_if_conditional"}
    is_dynamic = not shapes.is_static((*x.shape, axis.new))
    if follows_control_flow and is_dynamic and Quirk.RESIZE_AFTER_CONTROL_FLOW.affects(x.emitter.trt):
        return False
    if is_dynamic and hazards.resizes_a_difference(x.emitter.layers, [*x.shape, axis.new]):
        return False
    ratio = axis.ratio
    if settings.mode != "nearest":
        return not settings.antialias or (ratio is not None and ratio >= 1)
    # The layer computes in floats, where only powers of two keep a tie between two neighbours a tie.
    is_binary = ratio is not None and (ratio.numerator * ratio.denominator).bit_count() == 1
    rounds_alike = settings.rounding is not None or (ratio is not None and ratio >= 1)
    return is_binary and rounds_alike and settings.transformation != "align_corners"


def _resize_layer(x: Value, axes: list[_Axis], settings: _Filter) -> Value:
    ctx, trt = context_of(x), context_of(x).trt
    target = shapes.spread([axis.position for axis in axes], [axis.new for axis in axes], x.shape)
    sizes = None if shapes.is_static(target) else ctx.shape_tensors.vector(target)
    layer = ctx.network.add_resize(x)
    if sizes is None:
        layer.shape = target
    else:
        layer.set_input(1, sizes)
    layer.resize_mode = getattr(trt.InterpolationMode, settings.mode.upper())
    layer.coordinate_transformation = getattr(
        trt.ResizeCoordinateTransformation, str(_TRANSFORMATIONS[settings.transformation])
    )
    if settings.transformation in ("pytorch_half_pixel", "align_corners"):
        layer.selector_for_single_pixel = trt.ResizeSelector.UPPER
    layer.nearest_rounding = getattr(trt.ResizeRoundMode, _ROUNDINGS[settings.rounding or "floor"])
    if settings.mode == "cubic":
        layer.cubic_coeff = settings.cubic_coefficient
        layer.exclude_outside = settings.exclude_outside
    return ctx.result(layer, x.dtype, target)


def _resample(x: Value, axis: _Axis, settings: _Filter, crop: Value | None, outside: list[Value]) -> Value:
    """Adds to `outside` the mask of the positions that a crop extrapolates."""
    ctx, trailing = context_of(x), [1] * (x.rank - axis.position - 1)
    if settings.mode == "nearest" and crop is None and not isinstance(axis.up, Value):
        return xp.take(x, _nearest_exactly(axis, settings), axis=axis.position)
    if crop is None:
        slope, offset, divisor, shift = _line(axis, settings.transformation)
        coordinates = (xp.arange(axis.new, dtype=xp.float32) * slope + offset) / divisor - ctx.value(shift).astype(
            xp.float32
        ) / 2
    else:
        coordinates = _crop_coordinates(axis, crop)
        outside.append(is_outside(coordinates, axis.old).reshape((axis.new, *trailing)))
    if settings.mode == "nearest":
        return xp.take(x, as_indices(_round(coordinates, axis, settings), axis.old), axis=axis.position)
    positions, weights = _taps(coordinates, axis, settings)
    taken = xp.take(x, as_indices(positions, axis.old), axis=axis.position).astype(xp.float32)
    weights = weights.reshape((*weights.shape, *trailing))
    # On an axis that turns out to be unscaled, a NaN must not reach the next image or channel.
    return xp.sum(xp.where(weights == 0, 0, taken * weights), axis=axis.position + 1).astype(x.dtype)


def _line(axis: _Axis, transformation: str) -> tuple[Any, Any, Any, Dim]:
    """Output `i` lies at `(i * slope + offset) / divisor - shift / 2` in the input."""
    up, down, several = axis.up, axis.down, shapes.less(1, axis.new)
    if transformation == "asymmetric":
        return down, 0, up, 0
    if transformation == "align_corners":
        return axis.old - 1, 0, shapes.maximum(axis.new - 1, 1), 0
    if transformation == "half_pixel_symmetric":
        return 2 * down, up * axis.old + (1 - axis.new) * down, up * 2, 1
    if transformation == "pytorch_half_pixel":
        return 2 * down, several * down, up * 2, several
    if transformation == "half_pixel":
        return 2 * down, down, up * 2, 1
    # This one shifts by half a pixel, but leaves an axis alone whose scale is 1.
    unscaled = (up == 1).astype(xp.float32) if isinstance(up, Value) else shapes.equal(up, down)
    return 2 * down, (1 - unscaled) * down, up * 2, 0


def _crop_coordinates(axis: _Axis, crop: Value) -> Value:
    start, end, last = crop[:1], crop[1:], axis.old - 1
    steps = xp.arange(axis.new, dtype=xp.float32) * (end - start) * last / shapes.maximum(axis.new - 1, 1)
    middle = (end - start) * last * 0.5 * (1 - shapes.less(1, axis.new))
    coordinates = start * last + steps + middle
    # Rounding must not push an end of the crop that lies on the edge out of the input.
    inside = ~((xp.minimum(start, end) < 0) | (xp.maximum(start, end) > 1))
    return xp.where(inside, xp.clip(coordinates, 0, last), coordinates)


def _nearest_exactly(axis: _Axis, settings: _Filter) -> Value:
    slope, offset, divisor, shift = _line(axis, settings.transformation)
    assert not isinstance(axis.up, Value)
    # The coordinate is a fraction over `2 * divisor`; what is added to it decides how the division rounds.
    nudges = {"floor": 0, "ceil": 2 * divisor - 1, "round_prefer_ceil": divisor, "round_prefer_floor": divisor - 1}
    nudge = nudges[settings.rounding] if settings.rounding else nudges["ceil"] * shapes.less(axis.up, axis.down)
    numerators = xp.arange(axis.new, dtype=xp.int64) * (2 * slope) + (2 * offset - shift * divisor + nudge)
    return xp.minimum(xp.maximum(numerators, 0) / (2 * divisor), axis.old - 1).astype(xp.int32)


def _round(coordinates: Value, axis: _Axis, settings: _Filter) -> Value:
    if settings.rounding is None:
        return xp.where(xp.asarray(axis.up) < 1, xp.ceil(coordinates), xp.floor(coordinates))
    if settings.rounding in ("floor", "ceil"):
        return p.unary(settings.rounding.upper(), coordinates)
    if settings.rounding == "round_prefer_ceil":
        return xp.floor(coordinates + 0.5)
    return xp.ceil(coordinates - 0.5)


def _taps(coordinates: Value, axis: _Axis, settings: _Filter) -> tuple[Value, Value]:
    """The positions that each output reads, and their weights."""
    reach: Dim = REACH[settings.mode]
    if settings.antialias:  # Shrinking stretches the kernel. A run-time scale is at least the ratio of the lengths.
        up, down = (axis.new, axis.old) if isinstance(axis.up, Value) else (axis.up, axis.down)
        reach = shapes.maximum(shapes.ceil_divide(reach * down, shapes.maximum(up, 1)), reach)
    positions = neighbours(coordinates, reach)
    offsets = positions - coordinates[:, None]
    if settings.antialias:
        offsets = offsets * xp.minimum(xp.asarray(axis.up).astype(xp.float32) / axis.down, 1)
    weights = kernel_weights(settings.mode, offsets, settings.cubic_coefficient)
    if settings.exclude_outside:
        weights = xp.where(is_outside(positions, axis.old), 0, weights)
    if settings.exclude_outside or settings.antialias:
        total = weights.sum(axis=1, keepdims=True)
        weights = weights / xp.where(total == 0, 1, total)
    return positions, weights


@converter("Crop")
def crop(ctx: Context, x: Value, *, border: Sequence[int], scale: Sequence[int] | None = None) -> Value:
    if x.rank != 4 or len(border) != 4 or min(border) < 0 or (scale and len(scale) != 2):
        raise invalid(f"border {border} and scale {scale} do not fit {x!r}")
    left, top, right, bottom = border
    height, width = scale or (x.shape[2] - top - bottom, x.shape[3] - left - right)
    return p.strided(x, [0, 0, top, left], [*x.shape[:2], height, width], [1] * 4)
