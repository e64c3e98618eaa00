"""In a loop whose sizes vary, hands the nodes that meet such a size to their rules in `ops/ragged/`."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from onnx2trt_py.arrays import primitives as p
from onnx2trt_py.arrays.ragged import movement
from onnx2trt_py.arrays.ragged.array import AnyArray, Ragged, elementwise, settled, stored
from onnx2trt_py.arrays.ragged.lengths import bound, varies
from onnx2trt_py.arrays.value import Value
from onnx2trt_py.importer.context import Context, context_of
from onnx2trt_py.importer.dispatch import Route
from onnx2trt_py.importer.position import NodeInfo
from onnx2trt_py.importer.registry import Converter
from onnx2trt_py.symbolic import dtypes, shapes
from onnx2trt_py.symbolic.shapes import Dim

F = TypeVar("F", bound=Callable[..., Any])

_RESHAPES = frozenset(["Reshape", "Squeeze", "Unsqueeze", "Flatten", "Cast"])
_ARITHMETIC: dict[str, Callable[[Dim, Dim], Dim]] = {
    "Add": operator.add, "Sub": operator.sub, "Mul": operator.mul, "Min": shapes.minimum, "Max": shapes.maximum,
}  # fmt: skip
_MAX_DEPTH = 8


@dataclass(frozen=True)
class Plain:
    """The node's ordinary converter, with its attributes. A formula may call it long after the node."""

    ctx: Context
    node: NodeInfo
    converter: Converter
    attributes: dict[str, Any]

    def __call__(self, *inputs: Any) -> Any:
        caller, self.ctx.node = self.ctx.node, self.node
        try:
            return self.converter(self.ctx, inputs, self.attributes)
        finally:
            self.ctx.node = caller


class Rule(NamedTuple):
    function: Callable[..., Any]  # Takes `Plain`, and then what the converter does.
    sizes: Sequence[int]  # The inputs whose values decide a shape.
    always: bool


RULES: dict[str, Rule] = {}


def rule(*op_types: str, sizes: Sequence[int] = (), always: bool = False) -> Callable[[F], F]:
    """For standard nodes that get a ragged array, or whose `sizes` depend on the trip or on data."""

    def register(function: F) -> F:
        RULES.update(dict.fromkeys(op_types, Rule(function, sizes, always)))
        return function

    return register


@contextmanager
def allowing_ragged(ctx: Context) -> Iterator[None]:
    outer, ctx.allows_ragged = ctx.allows_ragged, True
    try:
        yield
    finally:
        ctx.allows_ragged = outer


def convert(ctx: Context, found: Route, inputs: list[Any], attributes: dict[str, Any]) -> Any:
    """None leaves the node to its converter."""
    if not isinstance(found, Converter):
        return None
    ragged = [item for item in inputs if isinstance(item, Ragged)]
    own = RULES.get(found.op_type) if found.is_built_in and not found.domain else None
    if own is None:
        if ragged:
            raise ragged[0].refusal(found.op_type)
        return None
    if not (ragged or own.always or any(_is_data(inputs[at]) for at in own.sizes if at < len(inputs))):
        return None
    found.check(inputs, attributes)
    results = own.function(Plain(ctx, ctx.node, found, attributes), *inputs, **attributes)
    return [_finished(ctx, item) for item in (results if isinstance(results, list | tuple) else [results])]


def _finished(ctx: Context, item: Any) -> Any:
    if isinstance(item, Ragged) and item.dtype == dtypes.INT64 and ctx.options.int64 == "narrow":
        item = elementwise(lambda x: x.astype(dtypes.INT32), item)
    return settled(item)


def _is_data(item: Any) -> bool:
    if not isinstance(item, Value) or item.constant is not None or item.recipe is not None or item.size == 0:
        return False
    if item.known is not None:
        return any(map(varies, item.known.flat))
    return not item.emitter.layers.index.is_from_shapes(item.tensor())


def cut(whole: Value, shape: Sequence[Dim]) -> AnyArray:
    """The first elements along each axis, in the form that the graph around can take."""
    return settled(stored(whole, shape)) if context_of(whole).allows_ragged else p.cut_to(whole, shape)


def as_single(x: AnyArray) -> Value:
    """The element of an array that must have exactly one."""
    return movement.reshape(x, ()).padded() if isinstance(x, Ragged) else x.reshape(())


def sizes_in(item: AnyArray | Sequence[int] | int) -> list[Dim]:
    """The numbers of an attribute or a short tensor. It looks behind tensors for what is fixed, or has a bound."""
    if isinstance(item, Ragged):
        if any(bound(length) != 1 for length in item.shape):
            raise item.refusal("a list of sizes")
        item = as_single(item)
    if isinstance(item, Value):
        return _traced(item, _MAX_DEPTH)
    return [item] if isinstance(item, int) else list(item)


def _traced(x: Value, depth: int) -> list[Dim]:
    origin = context_of(x).origins.get(x) if depth and x.rank <= 1 and _is_data(x) else None
    operands = [] if origin is None else origin.inputs[:1] if origin.op_type in _RESHAPES else origin.inputs
    if origin is None or not all(_is_short_list(one) and one.dtype == x.dtype for one in operands):
        return x.dims()
    if origin.op_type == "Concat" or origin.op_type in _RESHAPES:
        return [dim for one in operands for dim in _traced(one, depth - 1)]
    if origin.op_type in _ARITHMETIC:
        lists, count = [_traced(one, depth - 1) for one in operands], len(x.dims())
        columns = zip(*(dims if len(dims) == count else dims * count for dims in lists), strict=True)
        return [functools.reduce(_ARITHMETIC[origin.op_type], column) for column in columns]
    if origin.op_type in ("ReduceMin", "ReduceMax") and len(operands) == 1 and x.size == 1 and operands[0].size != 0:
        return [functools.reduce(_ARITHMETIC[origin.op_type.removeprefix("Reduce")], _traced(operands[0], depth - 1))]
    return x.dims()


def _is_short_list(item: Any) -> bool:
    is_list = isinstance(item, Value) and dtypes.is_integer(item.dtype) and item.rank <= 1
    return is_list and isinstance(item.size, int) and item.size <= 2 * shapes.MAX_RANK
