"""Ragged arrays as a user's converter sees them: values like any other, on which the primitives follow these rules.

Outside loops, a primitive that has no rule reads the cut tensor. In a loop there is none, so it refuses the value.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from onnx2trt_py.arrays import primitives as p
from onnx2trt_py.arrays.primitives.routing import routing
from onnx2trt_py.arrays.ragged import guards, handover, movement, products, reduction, selection
from onnx2trt_py.arrays.ragged.array import AnyArray, Ragged, as_ragged, elementwise, settled, stored
from onnx2trt_py.arrays.ragged.lengths import varies
from onnx2trt_py.arrays.tracing import current
from onnx2trt_py.arrays.trees import leaves, tree_map
from onnx2trt_py.arrays.value import Value
from onnx2trt_py.errors import ModelError, invalid
from onnx2trt_py.model.tensors import DType
from onnx2trt_py.symbolic import dtypes, shapes
from onnx2trt_py.symbolic.axes import normalize_axes, normalize_axis
from onnx2trt_py.symbolic.shapes import Dim

Primitive = Callable[..., Value]


class RaggedValue(Value):
    """In a loop, where no tensor can have its shape."""

    __slots__ = ("array",)

    def __init__(self, array: Ragged) -> None:
        super().__init__(current(), array.dtype, array.shape)
        self.array = array

    def tensor(self, dtype: DType | None = None) -> NoReturn:
        raise self.array.refusal("this function")


def as_value(item: Any) -> Any:
    return RaggedValue(item) if isinstance(item, Ragged) else item


def as_array(item: Any) -> Any:
    return item.array if isinstance(item, RaggedValue) else item


def route(primitive: Primitive, *arguments: Any, **keywords: Any) -> Value:
    if not _is_concerned(primitive.__name__, arguments):
        return primitive(*arguments, **keywords)
    arrays = tree_map(lambda x: current().once(as_ragged, x) if handover.is_cut(x) else as_array(x), arguments)
    with routing(None):
        try:
            result = _RULES[primitive.__name__](primitive, *arrays, **keywords)
            if current().loop_depth:
                value: Value = as_value(settled(result))
                return value
            return handover.as_cut(result, [x for x in leaves(arrays) if isinstance(x, Value | Ragged)])
        except ModelError:
            if current().loop_depth:
                raise
        return primitive(*arguments, **keywords)


def _is_concerned(name: str, arguments: Sequence[Any]) -> bool:
    emitter = current()
    if not emitter.allows_ragged and not handover.keeps_lengths(emitter):
        return False
    is_ragged = (lambda x: isinstance(x, RaggedValue)) if emitter.loop_depth else handover.is_cut
    if name == "strided" and not any(map(varies, arguments[0].shape)):
        return any(map(varies, [*arguments[1], *arguments[2], *arguments[3]]))
    if name == "true_positions":
        return arguments[0].size != 0 and arguments[0].try_constant() is None
    return varies(arguments[1]) if name == "iota" else any(map(is_ragged, leaves(arguments)))


def _each_element(primitive: Primitive, *arguments: Any, **keywords: Any) -> Ragged:
    emitter, serves_user = current(), current().symbols.serves_user
    items = [emitter.operand(x) if getattr(x, "ndim", 0) else x for x in arguments]
    places = [place for place, x in enumerate(items) if isinstance(x, Value | Ragged)]

    def compute(*operands: Value) -> Value:
        given = dict(zip(places, operands, strict=True))
        with emitter.symbols.serving(user=serves_user), routing(None):  # It may be read long after the converter.
            return primitive(*(given.get(place, x) for place, x in enumerate(items)), **keywords)

    return guards.broadcasting(compute, *(items[place] for place in places))


def _reduce(_: Primitive, operation: str, x: Ragged, axes: Any = None, *, keepdims: bool = False) -> Ragged:
    along = normalize_axes(range(x.rank) if axes is None else axes, x.rank)
    numbers = elementwise(lambda y: y.astype(dtypes.INT32), x) if x.dtype == dtypes.BOOL else x
    total = reduction.mean(numbers, along) if operation == "AVG" else reduction.reduce(operation, numbers, along)
    result = elementwise(lambda y: y.astype(x.dtype), total)
    return result if keepdims else movement.without(result, along)


def _reshape(_: Primitive, x: Ragged, shape: Sequence[Dim]) -> Ragged:
    if (target := p.plan_reshape(x.shape, tuple(shape))[0]) is None:
        raise invalid(f"cannot reshape {x!r} to {list(shape)}")
    return guards.reshaped(x, target)


def _strided(_: Primitive, x: AnyArray, *settings: Any) -> Ragged:
    starts, shape, steps, *border = settings
    if border[:1] in ([], ["STRICT_BOUNDS"]):
        return movement.strided(x, starts, shape, steps)
    if border[0] != "FILL" or any(step != 1 for step in steps):
        raise as_ragged(x).refusal("this kind of padding")
    after = [new - old + start for new, old, start in zip(shape, x.shape, starts, strict=True)]
    fill = next(iter(border[1:]), current().literal(0, x.dtype))
    return movement.pad(x, [-start for start in starts], after, "constant", fill)


def _iota(_: Primitive, emitter: Any, count: Dim, dtype: DType = dtypes.INT32) -> Ragged:
    return Ragged(dtype, [count], lambda index: index[0].astype(dtype))


def _matmul(primitive: Primitive, a: AnyArray, b: AnyArray, **flags: bool) -> Ragged:
    a, b = (
        movement.transpose(x, [*range(x.rank - 2), x.rank - 1, x.rank - 2]) if flags.get(name) and x.rank > 1 else x
        for x, name in ((a, "transpose_a"), (b, "transpose_b"))
    )
    return products.matmul(primitive, a, b)


def _softmax(primitive: Primitive, x: Ragged, axis: int) -> Ragged:
    return stored(primitive(x.padded(dtypes.limits(x.dtype)[0]), axis), x.shape)


def _cumsum(primitive: Primitive, x: Ragged, axis: Dim, **keywords: bool) -> Ragged:
    return stored(primitive(x.padded(0), axis, **keywords), x.shape)


_RULES: dict[str, Callable[..., Ragged]] = {
    **dict.fromkeys(["activation", "binary", "cast", "spoiled", "unary", "where"], _each_element),
    "concat": lambda _, parts, axis: guards.joined(parts, normalize_axis(axis, parts[0].rank)),
    "cumsum": _cumsum,
    "gather": lambda _, x, indices, axis=0: movement.take(x, indices, normalize_axis(axis, x.rank)),
    "iota": _iota,
    "matmul": _matmul,
    "reduce": _reduce,
    "reshape": _reshape,
    "softmax": _softmax,
    "strided": _strided,
    "transpose": lambda _, x, order: movement.transpose(x, normalize_axes(shapes.fixed(order), x.rank)),
    "true_positions": lambda _, mask: selection.true_positions(mask),
    "update_rows": lambda _, *arguments: selection.update_rows(*arguments),
}
