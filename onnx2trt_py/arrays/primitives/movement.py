"""Operations that move elements without looking at them."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from onnx2trt_py.arrays.primitives import checks
from onnx2trt_py.arrays.primitives.routing import routed
from onnx2trt_py.backend.quirks import Quirk
from onnx2trt_py.emit import epilogues, hazards, row_order
from onnx2trt_py.emit.storage import as_stored
from onnx2trt_py.errors import invalid
from onnx2trt_py.symbolic import folding
from onnx2trt_py.symbolic.axes import normalize_axes, normalize_axis, spread
from onnx2trt_py.symbolic.bounds import is_capped
from onnx2trt_py.symbolic.broadcasting import broadcast_shapes
from onnx2trt_py.symbolic.shapes import (
    Dim,
    Shape,
    Size,
    best_known,
    check_rank,
    choose,
    clamp,
    equal,
    fixed,
    is_nonnegative,
    is_static,
    less,
    maximum,
    minimum,
    volume,
)

if TYPE_CHECKING:
    from onnx2trt_py.arrays.value import Operand, Value

_MAX_FOLDED_SIZES = 64


class ZeroPadding(NamedTuple):
    """What a layer was made of."""

    x: Value
    before: Shape
    after: Shape


def can_fold(shape: Sequence[Dim], *operands: Value) -> bool:
    """Whether to compute a result of this shape on the host. Each run-time size in it could cost layers of its own."""
    if all(operand.constant is not None for operand in operands):
        return folding.is_small(tuple(shape))
    return all(operand.known is not None for operand in operands) and folding.is_small(tuple(shape), _MAX_FOLDED_SIZES)


@routed
def reshape(x: Value, shape: Sequence[Dim]) -> Value:
    """One entry may be -1. A zero is a zero, and run-time sizes must not be negative."""
    emitter = x.emitter
    target, setting = emitter.symbols[plan_reshape, x.shape, tuple(shape)]
    if target is None:
        raise invalid(f"cannot reshape {x!r} to {list(shape)}")
    if target == x.shape:
        return x
    if x.known is not None and is_static(target):
        return emitter.folded(x.known.reshape(target), x.dtype) if x.constant is None else x.view(target)
    check_rank(len(target))
    sizes = emitter.shape_tensors.vector(target) if setting is None else None
    layer = emitter.network.add_shuffle(as_stored(x))
    layer.zero_is_placeholder = setting is not None and 0 not in target
    if setting is None:
        layer.set_input(1, sizes)
    else:
        layer.reshape_dims = emitter.symbols[emitter.trt.Dims, setting]
    return emitter.result(layer, x.dtype, target, ("reshape", x.dtype, x.shape, target))


def plan_reshape(source: Shape, wanted: Shape) -> tuple[Shape | None, tuple[int, ...] | None]:
    """The result's shape, if there is one, and the layer's setting."""
    shape = tuple(dim if isinstance(dim, Size) else int(dim) for dim in wanted)
    negative = [dim for dim in shape if type(dim) is int and dim < 0]
    rest = volume(dim for dim in shape if dim != -1)
    if negative not in ([], [-1]) or (negative and rest == 0):
        return None, None
    target = tuple(volume(source) // rest if dim == -1 else dim for dim in shape) if negative else shape
    if is_static(source) and is_static(target) and volume(target) != volume(source):
        return None, None
    return target, _without_run_time_sizes(source, target)


def _without_run_time_sizes(source: Shape, target: Shape) -> tuple[int, ...] | None:
    """The target in the shuffle layer's own notation, where 0 copies a dimension and -1 takes what is left."""
    dynamic = [axis for axis, dim in enumerate(target) if isinstance(dim, Size)]
    if dynamic and 0 in target:
        return None
    copied = all(axis < len(source) and source[axis] == target[axis] for axis in dynamic)
    # Beside another run-time size, which could be zero, -1 would be ambiguous.
    if not copied and len(dynamic) > 1:
        return None
    return tuple((0 if copied else -1) if isinstance(dim, Size) else dim for dim in target)


def with_rank(x: Value, rank: int) -> Value:
    """Adds leading axes of size 1."""
    if x.rank >= rank:
        return x
    shape = (1,) * (rank - x.rank) + x.shape
    return reshape(x, shape) if x.constant is None else x.view(shape)


def axis_flags(axes: Sequence[Dim], rank: int) -> list[Dim]:
    """For each axis, 1 if `axes` names it and 0 if not. They may be known only at run time."""
    if len(axes) > rank:
        raise invalid(f"{len(axes)} axes are given for rank {rank}")
    return spread(axes, [1] * len(axes), [0] * rank)


def unsqueeze(x: Value, axes: Sequence[Dim]) -> Value:
    y = reshape(x, x.emitter.symbols[_unsqueezed, x.shape, tuple(axes)])
    return checks.require_axes(y, axes, y.rank, decide_shape=x.size != 1)


def _unsqueezed(shape: Shape, axes: Shape) -> Shape:
    if not is_static(axes):
        check_rank(len(shape) + len(axes))
    flags = axis_flags(axes, len(shape) + len(axes))
    sources = itertools.accumulate((1 - flag for flag in flags), initial=0)
    return tuple(flag + _pick(shape, source, 1 - flag) for flag, source in zip(flags, sources, strict=False))


def squeeze(x: Value, axes: Iterable[Dim]) -> Value:
    gone = list(axes)
    flags = axis_flags(gone, x.rank)
    if any(flag == 1 and type(dim) is int and dim != 1 for flag, dim in zip(flags, x.shape, strict=True)):
        raise invalid(f"cannot squeeze axes {gone} of {x!r}")
    x = checks.require_axes(x, gone, x.rank, decide_shape=x.size != 1 and len(gone) < x.rank)
    if is_static(flags):
        return reshape(x, [dim for flag, dim in zip(flags, x.shape, strict=True) if not flag])
    kept_so_far = list(itertools.accumulate(1 - flag for flag in flags))
    sources = (sum(less(kept, axis + 1) for kept in kept_so_far) for axis in range(x.rank - len(gone)))
    return reshape(x, [_pick(x.shape, source) for source in sources])


def _pick(dims: Shape, index: Dim, factor: Dim = 1) -> Dim:
    if factor == 0:
        return 0
    if isinstance(index, Size):
        return maximum(factor, 0) * sum(equal(index, axis) * dim for axis, dim in enumerate(dims))
    return dims[index] * maximum(factor, 0) if index < len(dims) else 0


def around_axis(x: Value, axis: Dim) -> Value:
    """A view of rank 3 with `axis` in the middle. It may be known only at run time."""
    flags = axis_flags([axis], x.rank)
    x = checks.require_axes(x, [axis], x.rank, decide_shape=x.rank > 1 and x.size != 1)
    before, after = (
        volume(maximum(choose(sum(others), dim, 1), 0) for dim, others in zip(x.shape, groups, strict=True))
        for groups in ([flags[k + 1 :] for k in range(x.rank)], [flags[:k] for k in range(x.rank)])
    )
    return reshape(x, (before, sum(flag * dim for flag, dim in zip(flags, x.shape, strict=True)), after))


@routed
def transpose(x: Value, permutation: Sequence[int]) -> Value:
    order, shape = x.emitter.symbols[_plan_transpose, x.shape, tuple(permutation)]
    if len(order) != x.rank:
        raise invalid(f"{list(permutation)} is no permutation of the axes of {x!r}")
    if order == tuple(range(x.rank)):
        return x
    if x.known is not None and folding.is_small(x.shape):
        return x.emitter.folded(x.known.transpose(order).copy(), x.dtype)
    if row_order.hoists_transposition(x.emitter.layers, x.emitted, order):  # With four axes, it stays where it is.
        return transpose(x.reshape((*x.shape[:2], 1, x.shape[2])), row_order.SWAP_WITH_UNIT_AXIS).reshape(shape)
    layer = x.emitter.network.add_shuffle(as_stored(x))
    layer.first_transpose = x.emitter.symbols[x.emitter.trt.Permutation, order]
    return x.emitter.result(layer, x.dtype, shape, ("transpose", x.dtype, x.shape, order))


def _plan_transpose(shape: Shape, permutation: tuple[int, ...]) -> tuple[tuple[int, ...], Shape]:
    order = tuple(normalize_axes(permutation, len(shape)))
    return order, tuple(shape[axis] for axis in order)


def move_axis(x: Value, source: int, destination: int) -> Value:
    order = list(range(x.rank))
    order.insert(normalize_axis(destination, x.rank), order.pop(normalize_axis(source, x.rank)))
    return transpose(x, order)


@routed
def concat(values: Sequence[Value], axis: int) -> Value:
    first = values[0]
    if any(value.dtype != first.dtype or value.rank != first.rank for value in values):
        raise invalid(f"cannot concatenate {list(values)}: their types or ranks differ")
    emitter, axis = first.emitter, normalize_axis(axis, first.rank)
    values = [value for value in values if value.shape[axis] != 0] or [first]
    if len(values) == 1:
        return values[0]
    shapes = [value.shape for value in values]
    shape = emitter.symbols[(_joined, axis, *shapes)]
    known = [value.known for value in values if value.known is not None]
    if can_fold(shape, *values):
        return emitter.folded(np.concatenate(known, axis), first.dtype)
    layer = emitter.network.add_concatenation([_to_be_joined(value, [axis]) for value in values])
    layer.axis = axis
    return emitter.result(layer, first.dtype, shape, ("concat", first.dtype, axis, *shapes))


def _to_be_joined(x: Value, axes: Collection[int]) -> Value:
    return checks.in_own_kernel(x) if epilogues.writes_between_gaps(x.emitter.layers, x.emitted, axes) else x


def _joined(axis: int, *shapes: Shape) -> Shape:
    return tuple(sum(dims) if at == axis else best_known(dims) for at, dims in enumerate(zip(*shapes, strict=True)))


def stack(values: Sequence[Value], axis: int) -> Value:
    return concat([unsqueeze(value, [axis]) for value in values], axis)


@routed
def strided(
    x: Value,
    starts: Sequence[Dim],
    shape: Sequence[Dim],
    steps: Sequence[Dim],
    mode: str = "STRICT_BOUNDS",
    fill: Value | None = None,
) -> Value:
    """TensorRT's slice: element i is `x[starts + i * steps]`. `mode` is a name from `trt.SampleMode`."""
    if 1 in shape and Quirk.SLICE_BEFORE_REDUCTION.affects(x.emitter.trt):
        steps = [1 if size == 1 else step for size, step in zip(shape, steps, strict=True)]
    emitter, settings = x.emitter, (tuple(starts), tuple(shape), tuple(steps))
    if tuple(shape) == x.shape and all(start == 0 for start in starts) and all(step == 1 for step in steps):
        return x
    if any(type(dim) is int and dim < 0 for dim in shape):
        raise invalid(f"a shape has a negative dimension: {list(shape)}")
    if 0 in shape and is_static(shape):
        return emitter.constant(np.zeros(fixed(shape), x.dtype))
    if x.known is not None and mode == "STRICT_BOUNDS" and all(map(is_static, settings)) and can_fold(shape, x):
        positions = (start + step * np.arange(size) for start, size, step in zip(*map(fixed, settings), strict=True))
        return emitter.folded(x.known[np.ix_(*positions)], x.dtype)
    if mode != "STRICT_BOUNDS":
        x = _to_be_joined(x, [axis for axis, own in enumerate(x.shape) if (starts[axis], shape[axis]) != (0, own)])
    elif x.known is None and emitter.symbols[_skips, settings[2]] and hazards.hoists_steps(emitter.layers, x.emitted):
        x = checks.in_own_kernel(x)
    places = emitter.symbols[(_picked, x.shape, *settings, mode)]
    tensors = [None if is_static(dims) else emitter.shape_tensors.vector(dims) for dims in settings]
    layer = emitter.network.add_slice(x, *(fixed(dims) if is_static(dims) else (0,) * x.rank for dims in settings))
    for index, tensor in enumerate(tensors, start=1):
        if tensor is not None:
            layer.set_input(index, tensor)
    if mode != "STRICT_BOUNDS":
        layer.mode = getattr(emitter.trt.SampleMode, mode)
    if fill is not None:
        layer.set_input(4, fill.tensor())
    if places is not None:
        emitter.layers.picks[layer.get_output(0)] = places
    return emitter.result(
        layer, x.dtype, tuple(shape), None if fill is not None else (mode, x.dtype, x.shape, *settings)
    )


def _skips(steps: Shape) -> bool:
    """Whether a slice may do anything but take neighbours in order, or repeat an element."""
    return not all(is_nonnegative(step) and is_capped(step, 1) for step in steps)


def _picked(whole: Shape, starts: Shape, shape: Shape, steps: Shape, mode: str) -> dict[int, int] | None:
    """For `Layers.picks`."""
    if mode not in ("STRICT_BOUNDS", "FILL") or (mode == "FILL" and not all(map(is_nonnegative, starts))):
        return {}
    singles = [axis for axis, dim in enumerate(shape) if dim != whole[axis] and is_capped(dim, 1)]
    places = {axis: at for axis in singles if isinstance(at := starts[axis], int)}
    return places if singles or _skips(steps) else None


def cut_along(x: Value, axis: int, start: Dim, length: Dim, step: Dim = 1) -> Value:
    """`strided` along one axis."""
    settings = (start, [0] * x.rank), (length, x.shape), (step, [1] * x.rank)
    starts, shape, steps = (spread([axis], [own], others) for own, others in settings)
    return strided(x, starts, shape, steps)


def flip(x: Value, axis: int) -> Value:
    return cut_along(x, axis, maximum(x.shape[axis] - 1, 0), x.shape[axis], -1)


def expand(x: Value, shape: Sequence[Dim]) -> Value:
    """Broadcasts both ways, as ONNX's Expand does."""
    target = x.emitter.symbols[broadcast_shapes, x.shape, tuple(shape)]
    check_rank(len(target))
    x = with_rank(x, len(target))
    return strided(x, [0] * x.rank, target, x.emitter.symbols[_expansion_steps, x.shape, target])


def _expansion_steps(shape: Shape, target: Shape) -> Shape:
    return tuple(1 if dim == wanted else clamp(dim - 1, 0, 1) for dim, wanted in zip(shape, target, strict=True))


def pad(x: Value, before: Sequence[Dim], after: Sequence[Dim], mode: str = "FILL", fill: Operand = 0) -> Value:
    """One amount for each axis; negative ones crop. `mode` is a name from `trt.SampleMode`."""
    shape = [dim + first + last for dim, first, last in zip(x.shape, before, after, strict=True)]
    value = x.emitter.literal(fill, x.dtype) if isinstance(fill, int | float) else x.emitter.value(fill).astype(x.dtype)
    if 0 in x.shape and mode == "FILL":
        return expand(value.reshape(()), shape)
    if mode != "FILL":  # What is cropped must not come back as padding.
        starts = [maximum(-first, 0) for first in before]
        kept = [dim - start + minimum(last, 0) for dim, start, last in zip(x.shape, starts, after, strict=True)]
        x, before = strided(x, starts, kept, [1] * x.rank), [maximum(first, 0) for first in before]
    y = strided(
        x, [-first for first in before], shape, [1] * x.rank, mode, value.reshape(()) if mode == "FILL" else None
    )
    if y is not x and y.emitted is not None and mode == "FILL" and value.constant == 0:
        x.emitter.layers.operands[y.emitted] = ZeroPadding(x, tuple(before), tuple(after))
    return y


def pad_to(x: Value, shape: Sequence[Dim]) -> Value:
    """With zeros at the far end of each axis."""
    return pad(x, [0] * x.rank, [wanted - dim for wanted, dim in zip(shape, x.shape, strict=True)])


def cut_to(x: Value, shape: Sequence[Dim]) -> Value:
    """The first elements along each axis, which must exist."""
    y = strided(x, [0] * x.rank, shape, [1] * x.rank)
    if y is not x and y.known is None:
        y.cut_from = x if x.cut_from is None else x.cut_from
    return y
