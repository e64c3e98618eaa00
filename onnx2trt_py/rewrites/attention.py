"""Recognizes attention that an exporter spelled out.

TensorRT fuses the plain form by itself, so this is only for PyTorch's, whose NaN guard after the softmax prevents that.
An import in 16 bits takes any form, since its float32 mask must be brought within range. So does one with
caches that are updated in place, whose padding must be hidden.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import ml_dtypes
from onnx import TensorProto

from onnx2trt_py import arrays as xp
from onnx2trt_py.arrays import primitives as p
from onnx2trt_py.arrays.primitives.attention import gains_from_float32
from onnx2trt_py.arrays.ragged.handover import is_tight
from onnx2trt_py.arrays.value import Value
from onnx2trt_py.importer.context import Context
from onnx2trt_py.importer.patterns import Call, Pattern, Traced, either, op
from onnx2trt_py.importer.rewriting import Emit, Match
from onnx2trt_py.model.graph import Body
from onnx2trt_py.model.tensors import Array
from onnx2trt_py.ops.nn.dot_product_attention import ABSORBING_MASK, Attention, Window
from onnx2trt_py.symbolic import dtypes, shapes
from onnx2trt_py.symbolic.broadcasting import broadcast_shapes
from onnx2trt_py.symbolic.dtypes import FLOAT16
from onnx2trt_py.symbolic.shapes import Shape


def _scaled(x: Pattern, label: str) -> Pattern:
    return either(op.Mul(x, f"{label} factor"), op.Div(x, f"{label} divisor"), x)


def _reshape(x: Pattern, sizes: str) -> Call:
    return op.Reshape(x, sizes, may_have="allowzero")


def _expanded(x: str) -> Call:
    return op.Expand(op.Unsqueeze(x, f"{x} axis"), f"{x} repeats")


def _repeated(x: str) -> Pattern:
    """How grouped queries get their keys and values."""
    return either(_reshape(_expanded(x), f"{x} heads"), x)


def _transposed(label: str) -> Pattern:
    def swapped(x: Pattern) -> Call:
        return op.Transpose(x, may_have="perm").named("swap")

    # PyTorch merges batch and heads for it, and its optimizer makes one reshape of that and the repetition's.
    x = _repeated(label)
    merged = _reshape(either(_expanded(label), x), "merged sizes")
    return either(swapped(x), _reshape(swapped(merged), "split sizes"), x)


def _attention(query: Pattern, key: Pattern, value: Pattern) -> Call:
    scores = _scaled(op.MatMul(query, key), "scores")
    mask = Traced("mask", op.Where("visible", "mask zero", "lowest"))
    weights = op.Softmax(either(op.Add(scores, mask), scores), may_have="axis").named("softmax")
    return op.MatMul(op.Where(op.IsNaN(weights), "zero", weights), value)


def _any_attention(query: Pattern, key: Pattern, value: Pattern) -> Call:
    scores = _scaled(op.MatMul(query, key), "scores")
    scores = either(op.Where("visible", scores, "fill"), op.Where("hidden", "fill", scores), scores)
    softmax = op.Softmax(either(op.Add(scores, "mask"), scores), may_have="axis").named("softmax")
    weights = either(op.Where(op.IsNaN(softmax), "zero", softmax), softmax)
    for label in ("cast", "second cast"):  # To float32 and back, which in a float32 model is nothing.
        weights = either(op.Cast(weights, may_have="to saturate").named(label), weights)
    return op.MatMul(weights, value)


_OPERANDS = _scaled("query", "query"), _scaled(_transposed("key"), "key"), _repeated("value")
BARE, WITH_OPERANDS = _attention("query", "key", "value"), _attention(*_OPERANDS)
ANY, ANY_WITH_OPERANDS = _any_attention("query", "key", "value"), _any_attention(*_OPERANDS)

_SOFTMAX = op.Softmax("scores").named("softmax")
WEIGHING = op.MatMul(Traced("weights", either(op.Where("hidden", "zero", _SOFTMAX), _SOFTMAX)), "value")


def plan(match: Match) -> Emit | None:
    if (found := _recognized(match)) is None or ("mask" in match and not _is_plain_mask(match, found.scores)):
        return None

    def compute(query: Value, key: Value, value: Value) -> Value:
        key = key.transpose(found.key_order)
        return _masked(match, Attention(query, key, value, found.scale, found.window.masks), found.window)

    return _in_precision(match, compute, found.window)


def takes_any_form(ctx: Context, body: Body) -> bool:
    return ctx.precision is not None or ctx.caches is not None


def plan_any(match: Match) -> Emit | None:
    query = match["query"]
    if query.dtype != xp.float32 or (found := _recognized(match)) is None:
        return None
    if any(match.attribute(label, "to") != TensorProto.FLOAT for label in ("cast", "second cast") if label in match):
        return None
    types = {"mask": xp.float32, "visible": dtypes.BOOL, "hidden": dtypes.BOOL}
    if any(one in match and (match[one].dtype != types[one] or _widens(match[one], found.scores)) for one in types):
        return None
    if "fill" in match and not _scalar(match["fill"], query) <= ABSORBING_MASK:  # Only then is it as good as added.
        return None

    def compute(query: Value, key: Value, value: Value) -> Value:
        given = {label: found.window.mask(match[label]) for label in types if label in match}
        masks = found.window.masks + ([given["mask"]] if "mask" in match else [])
        if "fill" in match:
            masks.append(xp.where(given["visible"] if "visible" in match else ~given["hidden"], 0, match["fill"]))
        key = key.transpose(found.key_order)
        return Attention(query, key, value, found.scale, masks, zero_blind_rows="zero" in match).output()

    return _in_precision(match, compute, found.window)


def _in_precision(match: Match, compute: Callable[[Value, Value, Value], Value], window: Window) -> Emit:
    query, key, value, policy = match["query"], match["key"], match["value"], match.ctx.precision

    def emit() -> Value:
        operands = query, window.whole(key), window.whole(value)
        return policy.fused(compute, *operands, nodes=match.names) if policy else compute(*operands)

    return emit


class _Recognized(NamedTuple):
    scale: float
    key_order: list[int]
    scores: Shape
    window: Window


def _recognized(match: Match) -> _Recognized | None:
    query, key, value = match["query"], match["key"], match["value"]
    if not query.rank == key.rank == value.rank == 4 or not query.dtype == key.dtype == value.dtype:
        return None
    scale = _scale(match)
    if scale is None or _softmax_axis(match) not in (3, -1) or ("zero" in match and _scalar(match["zero"], query) != 0):
        return None
    keys, values = _repeated_shape(match, "key"), _repeated_shape(match, "value")
    order = None if keys is None else _key_order(match, keys)
    if keys is None or values is None or order is None or ("key repeats" in match and order != [0, 1, 2, 3]):
        return None
    keys = tuple(keys[axis] for axis in order)
    if not _fits(query, keys, values) or key.shape[order[1]] != value.shape[1]:
        return None
    if (window := Window(keys[2])).is_padded and keys[2] != values[2]:
        return None
    return _Recognized(scale, order, (*query.shape[:3], keys[2]), window)


def plan_weighing(match: Match) -> Emit | None:
    """The end of an attention that gains from float32, as `Attention` computes it."""
    weights, value, scores = match["weights"], match["value"], match["scores"]
    if weights.rank != 4 or value.rank != 4 or weights.dtype != value.dtype or not gains_from_float32(value):
        return None
    if scores.shape != weights.shape or is_tight(scores.shape) or match.ctx.frame.opsets[""] < 13:
        return None
    if "zero" in match and ((zero := match["zero"].constant) is None or zero.any()):
        return None

    def emit() -> Value:
        wide = xp.softmax(scores.astype(xp.float32), _softmax_axis(match))
        wide = xp.where(match["hidden"], 0, wide) if "hidden" in match else wide
        return (wide @ value.astype(xp.float32)).astype(value.dtype)

    return emit


def _softmax_axis(match: Match) -> int:
    axis: int = match.attribute("softmax", "axis", -1 if match.ctx.frame.opsets[""] >= 13 else 1)
    return axis


def _scale(match: Match) -> float | None:
    scale = 1.0
    for label in match.operands:
        if label.endswith(("factor", "divisor")):
            number = _scalar(match[label], match["query"])
            if not 0 < abs(number) < math.inf:
                return None
            scale *= number if label.endswith("factor") else 1 / number
    return scale


def _integers(setting: Value) -> Array | None:
    """Sizes or axes, if they are known."""
    return setting.known if dtypes.is_integer(setting.dtype) else None


def _reshaped(source: Shape, setting: Value) -> Shape | None:
    sizes = _integers(setting)
    return None if sizes is None else setting.emitter.symbols[_plainly_reshaped, source, tuple(sizes.ravel().tolist())]


def _repeated_shape(match: Match, label: str) -> Shape | None:
    """The shape after the repetition, if that is `x[:, :, None].expand(...).reshape(...)`."""
    shape = match[label].shape
    if f"{label} repeats" not in match:
        return shape
    axes, sizes = _integers(match[f"{label} axis"]), _integers(match[f"{label} repeats"])
    if axes is None or sizes is None or axes.tolist() not in ([2], [-3]) or sizes.shape != (5,):
        return None
    batch, groups, tokens, size = shape
    expanded = broadcast_shapes((batch, groups, 1, tokens, size), tuple(sizes.tolist()))
    merged = (batch, groups * expanded[2], tokens, size)
    is_merged = f"{label} heads" not in match or _reshaped(expanded, match[f"{label} heads"]) == merged
    return merged if is_merged and expanded[:2] + expanded[3:] == shape else None


def _key_order(match: Match, keys: Shape) -> list[int] | None:
    """The transposition that leads to [batch, heads, tokens, size], undoing the exporter's."""
    if "swap" not in match:
        return [0, 1, 3, 2]
    order = match.attribute("swap", "perm")
    if "merged sizes" not in match:
        is_valid = isinstance(order, list) and sorted(order) == [0, 1, 2, 3]
        return [*order[:2], order[3], order[2]] if is_valid else None
    batch, heads, tokens, size = keys
    merged = _integers(match["merged sizes"])
    is_open = merged is not None and merged.tolist() == [-1, tokens, size]  # Sizes cannot be divided by a sum.
    swaps_last_two = (
        (is_open or _reshaped(keys, match["merged sizes"]) == (batch * heads, tokens, size))
        and order == [0, 2, 1]
        and _reshaped((batch * heads, size, tokens), match["split sizes"]) == (batch, heads, size, tokens)
    )
    return [0, 1, 2, 3] if swaps_last_two else None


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


def _is_plain_mask(match: Match, scores: Shape) -> bool:
    """Whether it is `Where(visible, 0, lowest)`, and leaves the scores their shape."""
    mask, query = match["mask"], match["query"]
    lowest = (-math.inf, float(ml_dtypes.finfo(query.dtype).min))
    is_plain = _scalar(match["mask zero"], query) == 0 and _scalar(match["lowest"], query) in lowest
    return is_plain and not _widens(mask, scores)


def _widens(mask: Value, scores: Shape) -> bool:
    return mask.rank > 4 or any(a == 1 and b != 1 for a, b in zip(scores[::-1], mask.shape[::-1], strict=False))


def _masked(match: Match, attention: Attention, window: Window) -> Value:
    """With the model's own result for a query that sees no key."""
    if "mask" not in match:
        return attention.output()
    ctx, visible, query = match.ctx, match["visible"], attention.query
    origin = ctx.origins.get(visible)
    source = origin.inputs[0] if origin and origin.op_type == "Expand" else visible
    if source.constant is not None and ctx.once(_is_all_true, source):
        return attention.output()
    visible = window.mask(visible)
    if _scalar(match["lowest"], match["query"]) == -math.inf:
        return replace(attention, masks=[*window.masks, visible], zero_blind_rows=True).output()
    if match["mask"].dtype == FLOAT16:
        # Beside -65504 a score still counts, so the mask is added. Where all sums overflow, the guard gives zeros.
        output = replace(attention, masks=[*window.masks, window.mask(match["mask"])]).output()
        return xp.where(xp.isnan(output), 0, output)
    # The lowest number of a wider range swallows the scores, so that such a query weighs all keys alike.
    sees, opened = ctx.once(_open_blind_rows, visible)
    assert attention.scale is not None
    query = query * xp.where(sees, ctx.literal(attention.scale, query.dtype), 0)
    return replace(attention, query=query, scale=1.0, masks=[*window.masks, opened]).output()


def _is_all_true(flags: Value) -> bool:
    return bool(flags.require_constant("the mask").all())


def _open_blind_rows(visible: Value) -> tuple[Value, Value]:
    visible = p.with_rank(visible, 4)
    sees = visible.max(axis=3, keepdims=True)
    return sees, visible | ~sees
