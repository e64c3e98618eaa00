"""Hands the nodes that meet a length that depends on data, or on a loop's trip, to their rules in `ops/ragged/`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeAlias, TypeVar

from onnx2trt_py.arrays import primitives as p
from onnx2trt_py.arrays.ragged import handover, movement
from onnx2trt_py.arrays.ragged.array import AnyArray, Ragged, as_ragged, elementwise, settled, stored
from onnx2trt_py.arrays.ragged.lengths import bound
from onnx2trt_py.arrays.value import Value
from onnx2trt_py.emit.loop_body import obstacle_to_loop
from onnx2trt_py.errors import ModelError
from onnx2trt_py.importer.context import Attempt, Context, context_of
from onnx2trt_py.importer.dispatch import Route
from onnx2trt_py.importer.formulas import comes_late, is_data, traced
from onnx2trt_py.importer.position import NodeInfo
from onnx2trt_py.importer.registry import Converter
from onnx2trt_py.overriding import overriding
from onnx2trt_py.symbolic import dtypes
from onnx2trt_py.symbolic.bounds import symbols
from onnx2trt_py.symbolic.shapes import Dim

F = TypeVar("F", bound=Callable[..., Any])
Convert: TypeAlias = Callable[[list[Any], dict[str, Any]], Any]


@dataclass(frozen=True)
class Plain:
    """The node's ordinary converter, with its attributes. A formula may call it long after the node."""

    ctx: Context
    node: NodeInfo
    convert: Convert
    attributes: dict[str, Any]

    def __call__(self, *inputs: Any) -> Any:
        with overriding(self.ctx, "node", self.node):
            return self.convert(list(inputs), dict(self.attributes))


class Rule(NamedTuple):
    function: Callable[..., Any]  # Takes `Plain`, and then what the converter does.
    sizes: Sequence[int]  # The inputs whose values decide a shape.
    always: bool
    only_in_loops: bool

    def applies_to(self, tensors: Sequence[Any], varies: Callable[[Any], bool] = is_data) -> bool:
        return self.always or any(varies(tensors[at]) for at in self.sizes if at < len(tensors))


RULES: dict[str, Rule] = {}


def rule(
    *op_types: str, sizes: Sequence[int] = (), always: bool = False, only_in_loops: bool = False
) -> Callable[[F], F]:
    """For standard nodes that get a ragged array, or whose `sizes` depend on the trip or on data."""

    def register(function: F) -> F:
        RULES.update(dict.fromkeys(op_types, Rule(function, sizes, always, only_in_loops)))
        return function

    return register


def convert_in_loop(ctx: Context, found: Route, inputs: list[Any], attributes: dict[str, Any]) -> Any:
    """None leaves the node to its converter."""
    if not isinstance(found, Converter) or not found.is_built_in:
        return None
    ragged, own = [item for item in inputs if isinstance(item, Ragged)], _rule_for(found)
    if own is None and ragged:
        raise ragged[0].refusal(found.op_type)
    if own is None or not (ragged or own.applies_to(inputs)):
        return None
    found.check(inputs, attributes)
    return [*map(settled, _apply(own, Plain(ctx, ctx.node, partial(found, ctx), attributes), inputs))]


def convert_padded(ctx: Context, found: Route, inputs: list[Any], attributes: dict[str, Any], plain: Convert) -> Any:
    """Outside loops. None leaves the node to its converter, which hands the lengths over to TensorRT."""
    if not isinstance(found, Converter) or (own := _rule_for(found)) is None or own.only_in_loops:
        return None
    if not (any(map(handover.is_cut, inputs)) or own.applies_to(inputs, comes_late)) or not handover.keeps_lengths(ctx):
        return None
    if not all(x is None or isinstance(x, Value) for x in inputs):  # Such as a tensor of more than eight axes.
        return None
    arrays = [ctx.once(as_ragged, x) if handover.is_cut(x) else x for x in inputs]
    operands = [x for x in arrays if x is not None]
    try:
        found.check(inputs, attributes)
        results = _apply(own, Plain(ctx, ctx.node, plain, attributes), arrays)
        return [handover.as_cut(y, operands) if isinstance(y, Ragged) else y for y in results]
    except ModelError:  # The converter takes more, and tells best what is wrong with a node.
        return None


def _apply(own: Rule, plain: Plain, inputs: list[Any]) -> list[Any]:
    results = own.function(plain, *inputs, **plain.attributes)
    return [_narrowed(plain.ctx, item) for item in (results if isinstance(results, list | tuple) else [results])]


def foresee(attempt: Attempt, found: Route, inputs: list[Any]) -> None:
    """Ends an attempt before a node that needs its rule. Only the layers can tell for an If, or a Slice that moves."""
    own = _rule_for(found) if isinstance(found, Converter) and found.op_type not in ("If", "Slice") else None
    if own is not None and own.applies_to(inputs):
        values = [item for item in inputs if isinstance(item, Value)]
        sizes = symbols(dim for x in values if x.constant is None and x.known is not None for dim in x.known.flat)
        tensors = [*(x.emitted for x in values), *(one.operands[0] for one in sizes if one.kind == "ELEMENT")]
        if any(map(attempt.covers, tensors)):
            raise obstacle_to_loop("a size depends on the trip or on data")


def _rule_for(found: Converter) -> Rule | None:
    return RULES.get(found.op_type) if found.is_built_in and not found.domain else None


def _narrowed(ctx: Context, item: Any) -> Any:
    is_wide = isinstance(item, Ragged) and item.dtype == dtypes.INT64 and ctx.settings.int64 == "narrow"
    return elementwise(lambda x: x.astype(dtypes.INT32), item) if is_wide else item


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
        return traced(item)
    return [item] if isinstance(item, int) else list(item)
