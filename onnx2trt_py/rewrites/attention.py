"""Recognizes attention that an exporter spelled out.

TensorRT fuses the plain form by itself, so this is only for PyTorch's, whose NaN guard after the softmax prevents that.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import ml_dtypes

from onnx2trt_py.arrays import primitives as p
from onnx2trt_py.arrays.value import Value
from onnx2trt_py.errors import invalid
from onnx2trt_py.importer.context import Context
from onnx2trt_py.importer.patterns import FINDERS, Emit, Match, Wiring
from onnx2trt_py.model.graph import Node
from onnx2trt_py.model.tensors import Array
from onnx2trt_py.ops.nn.dot_product_attention import Attention
from onnx2trt_py.symbolic import dtypes, shapes
from onnx2trt_py.symbolic.shapes import Shape

_Step: TypeAlias = tuple[str, int] | tuple[str, int, str]  # An operator, its number of inputs, and its attribute.
_RESHAPE: _Step = ("Reshape", 2, "allowzero")
_TRANSPOSE: _Step = ("Transpose", 1, "perm")
_SCALINGS: Sequence[Sequence[_Step]] = ([("Mul", 2)], [("Div", 2)])
_TRANSPOSITIONS = ([_TRANSPOSE], [_RESHAPE, _TRANSPOSE, _RESHAPE])  # PyTorch merges batch and heads for it.
_REPETITIONS = ([_RESHAPE, ("Expand", 2), ("Unsqueeze", 2)],)  # How grouped queries get their keys.


@dataclass
class _Trail:
    """Follows first inputs back from a name."""

    wiring: Wiring
    name: str
    taken: list[Node]

    def follow(self, *choices: Sequence[_Step]) -> list[Node]:
        """The first of these chains that leads here, last node first; or nothing."""
        for steps in choices:
            name, chain = self.name, []
            for step in steps:
                if (node := self.wiring.producer(name, *step)) is None:
                    break
                chain.append(node)
                name = node.inputs[0]
            else:
                self.name = name
                self.taken += chain
                return chain
        return []


@dataclass
class _SpelledOut:
    """The names and nodes of one attention. The lists are empty for steps that it lacks."""

    ctx: Context
    query: str
    key: str
    value: str
    zero: str
    softmax: Node
    masking: list[Node]
    scalings: list[Node]
    transposition: list[Node]
    key_repetition: list[Node]
    value_repetition: list[Node]

    def plan(self) -> Emit | None:
        query, key, value, zero = map(self._value, (self.query, self.key, self.value, self.zero))
        if not query.rank == key.rank == value.rank == 4 or not query.dtype == key.dtype == value.dtype:
            return None
        axis = self.softmax.attributes().get("axis", -1 if self.ctx.frame.opsets[""] >= 13 else 1)
        factors = [_scalar(self._value(node.inputs[1]), query) for node in self.scalings]
        if axis not in (3, -1) or _scalar(zero, query) != 0 or not all(0 < abs(one) < math.inf for one in factors):
            return None
        scale = math.prod(
            factor if node.op_type == "Mul" else 1 / factor for factor, node in zip(factors, self.scalings, strict=True)
        )
        keys, values = self._repeated(key, self.key_repetition), self._repeated(value, self.value_repetition)
        order = None if keys is None else self._key_order(keys)
        if keys is None or values is None or order is None or (self.key_repetition and order != [0, 1, 2, 3]):
            return None
        keys = tuple(keys[axis] for axis in order)
        if not _fits(query, keys, values) or key.shape[order[1]] != value.shape[1]:
            return None
        if not self.masking:
            return lambda: Attention(query, key.transpose(order), value, scale).output()
        mask = self._value(self.masking[0].inputs[1])
        if not _is_plain_mask(mask, query, (*query.shape[:3], keys[2])):
            return None
        return lambda: _masked(query, key.transpose(order), value, scale, mask).output()

    def _value(self, name: str) -> Value:
        item = self.ctx.scopes.lookup(name)
        if not isinstance(item, Value):
            raise invalid(f"'{name}' is no tensor")
        return item

    def _integers(self, node: Node) -> Array | None:
        """The node's sizes or axes, if they are known."""
        setting = self._value(node.inputs[1])
        return setting.known if dtypes.is_integer(setting.dtype) else None

    def _reshaped(self, source: Shape, node: Node) -> Shape | None:
        sizes = self._integers(node)
        return None if sizes is None else self.ctx.symbols[_plainly_reshaped, source, tuple(sizes.ravel().tolist())]

    def _repeated(self, x: Value, repetition: list[Node]) -> Shape | None:
        """The shape after these nodes, if they are `x[:, :, None].expand(...).reshape(...)`."""
        if not repetition:
            return x.shape
        merge, expand, unsqueeze = repetition
        axes, sizes = self._integers(unsqueeze), self._integers(expand)
        if axes is None or sizes is None or axes.tolist() not in ([2], [-3]) or sizes.shape != (5,):
            return None
        batch, groups, tokens, size = x.shape
        expanded = shapes.broadcast_shapes((batch, groups, 1, tokens, size), tuple(sizes.tolist()))
        merged = (batch, groups * expanded[2], tokens, size)
        return merged if expanded[:2] + expanded[3:] == x.shape and self._reshaped(expanded, merge) == merged else None

    def _key_order(self, keys: Shape) -> list[int] | None:
        """The transposition that leads to [batch, heads, tokens, size], undoing the exporter's."""
        if not self.transposition:
            return [0, 1, 3, 2]
        if len(self.transposition) == 1:
            order = self.transposition[0].attributes().get("perm")
            is_valid = isinstance(order, list) and sorted(order) == [0, 1, 2, 3]
            return [*order[:2], order[3], order[2]] if order and is_valid else None
        split, swap, merge = self.transposition
        batch, heads, tokens, size = keys
        swaps_last_two = (
            self._reshaped(keys, merge) == (batch * heads, tokens, size)
            and swap.attributes().get("perm") == [0, 2, 1]
            and self._reshaped((batch * heads, size, tokens), split) == (batch, heads, size, tokens)
        )
        return [0, 1, 2, 3] if swaps_last_two else None


def find_attention(wiring: Wiring) -> Iterator[Match]:
    if any(node.op_type == "IsNaN" for node in wiring.nodes):
        for node in wiring.nodes:
            if node.op_type == "MatMul" and (match := _match(wiring, node, with_operands=True)):
                yield match


FINDERS.append(find_attention)


def _match(wiring: Wiring, last: Node, *, with_operands: bool) -> Match | None:
    """`p = Softmax(q @ k + mask); Where(IsNaN(p), 0, p) @ v`, with or without the nodes that prepare q, k and v."""
    if not last.inputs or not (guard := wiring.producer(last.inputs[0], "Where", 3)) or not wiring.is_plain(last, 2):
        return None
    is_nan, zero, weights = guard.inputs
    taken = [guard]
    scores = _Trail(wiring, is_nan, taken)
    if not (tested := scores.follow([("IsNaN", 1), ("Softmax", 1, "axis")])) or tested[0].inputs != [weights]:
        return None
    masking, scalings = scores.follow([("Add", 2)]), scores.follow(*_SCALINGS)
    if not (product := scores.follow([("MatMul", 2)])):
        return None
    query, key, value = (_Trail(wiring, name, taken) for name in (*product[0].inputs, last.inputs[1]))
    layout: list[list[Node]] = [[], [], []]
    if with_operands:
        scalings += query.follow(*_SCALINGS) + key.follow(*_SCALINGS)
        layout = [key.follow(*_TRANSPOSITIONS), key.follow(*_REPETITIONS), value.follow(*_REPETITIONS)]
    attention = _SpelledOut(wiring.ctx, query.name, key.name, value.name, zero, tested[1], masking, scalings, *layout)
    settings = [name for node in itertools.chain(masking, scalings, *layout) for name in node.inputs[1:]]
    operands = [query.name, key.name, value.name, zero, *settings]
    return Match(
        last,
        taken,
        operands,
        attention.plan,
        lambda: _match(wiring, last, with_operands=False) if with_operands else None,
    )


def _plainly_reshaped(source: Shape, sizes: Shape) -> Shape | None:
    """None also for sizes whose meaning depends on `allowzero`, or is known only at run time."""
    is_plain = all(size == -1 or (size != 0 and shapes.is_nonnegative(size)) for size in sizes)
    return p.plan_reshape(source, sizes)[0] if is_plain else None


def _scalar(x: Value, like: Value) -> float:
    """NaN unless it is one known number that changes neither the type nor the rank of `like`."""
    is_scalar = x.constant is not None and x.constant.size == 1 and x.rank <= like.rank and x.dtype == like.dtype
    return float(x.constant.item()) if x.constant is not None and is_scalar else math.nan


def _fits(query: Value, keys: Shape, values: Shape) -> bool:
    """Whether nothing broadcasts."""
    return (
        dtypes.is_float(query.dtype)
        and dtypes.carrier(query.dtype) == query.dtype
        and query.shape[:2] == keys[:2] == values[:2]
        and shapes.is_static((query.shape[1], query.shape[3], values[3]))
    )


def _is_plain_mask(mask: Value, query: Value, scores: Shape) -> bool:
    """Whether it is `Where(visible, 0, lowest)`, and leaves the scores their shape."""
    if not (inputs := mask.inputs_of("Where")) or mask.rank > 4:
        return False
    lowest = (-math.inf, float(ml_dtypes.finfo(query.dtype).min))
    widens = any(own == 1 and other != 1 for own, other in zip(scores[::-1], mask.shape[::-1], strict=False))
    return not widens and _scalar(inputs[1], query) == 0 and _scalar(inputs[2], query) in lowest


def _masked(query: Value, key: Value, value: Value, scale: float, mask: Value) -> Attention:
    """With the same result for a query that sees no key."""
    visible, _, lowest = mask.inputs_of("Where")
    source = (visible.inputs_of("Expand") or [visible])[0]
    if source.constant is not None and query.emitter.once(_is_all_true, source):
        return Attention(query, key, value, scale)
    if _scalar(lowest, query) == -math.inf:
        return Attention(query, key, value, scale, [visible], zero_blind_rows=True)
    # The lowest finite number swallows the scores, so that such a query weighs all keys alike.
    sees, opened = query.emitter.once(_open_blind_rows, visible)
    return Attention(query * p.where(sees, query.emitter.literal(scale, query.dtype), 0), key, value, 1.0, [opened])


def _is_all_true(flags: Value) -> bool:
    return bool(flags.require_constant("the mask").all())


def _open_blind_rows(visible: Value) -> tuple[Value, Value]:
    visible = p.with_rank(visible, 4)
    sees = p.reduce("MAX", visible, [3], keepdims=True)
    return sees, visible | ~sees
