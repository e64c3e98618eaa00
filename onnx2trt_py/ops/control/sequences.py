"""The operators on sequences and optionals."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from onnx2trt_py import arrays as xp
from onnx2trt_py.arrays.primitives import checks, guards
from onnx2trt_py.arrays.primitives.choice import pick
from onnx2trt_py.arrays.ragged.array import AnyArray
from onnx2trt_py.arrays.ragged.guards import spoiled
from onnx2trt_py.arrays.value import Value
from onnx2trt_py.errors import invalid
from onnx2trt_py.importer.context import Context
from onnx2trt_py.importer.registry import converter
from onnx2trt_py.importer.walk import Item, import_subgraph
from onnx2trt_py.model.graph import Graph
from onnx2trt_py.ops.control.containers import (
    FEW_TENSORS,
    Joined,
    LazySlice,
    LazySplit,
    OptionalValue,
    Tensors,
    as_array,
    as_scalar,
    as_sequence,
    as_tensor,
    from_start,
)
from onnx2trt_py.ops.control.loop_spec import Trip, counted, loop_tracker
from onnx2trt_py.ops.control.padded import Padded
from onnx2trt_py.ops.control.repetition import repeat
from onnx2trt_py.symbolic import dtypes, folding, shapes
from onnx2trt_py.symbolic.axes import normalize_axis
from onnx2trt_py.symbolic.shapes import Size, conflict

_UNEQUAL = "the sequences have different lengths"


@converter("SequenceEmpty")
def sequence_empty(ctx: Context, *, dtype: int = 1) -> Tensors:
    return Tensors()


@converter("SequenceConstruct")
def sequence_construct(ctx: Context, first: Value, *others: Value) -> Tensors:
    return Tensors(map(as_tensor, (first, *others)))


@converter("SequenceLength")
def sequence_length(ctx: Context, sequence: Item) -> Value:
    return ctx.value(as_sequence(sequence).length)


def _position(position: Value) -> Value:
    if not dtypes.is_integer(as_tensor(position).dtype):
        raise invalid(f"a position must be an integer, and is {position!r}")
    return as_scalar(position).astype(xp.int64)


@converter("SequenceAt")
def sequence_at(ctx: Context, sequence: Item, position: Value) -> AnyArray:
    """With a position that is known only at run time, the tensors must have one rank."""
    tensors = as_sequence(sequence)
    at, outside = _guarded(position, tensors, ends=0)
    found = tensors.at(at)
    return found if outside is None else spoiled(outside, found)


@converter("SequenceInsert")
def sequence_insert(ctx: Context, sequence: Item, tensor: Value, position: Value | None = None) -> Tensors:
    """With a position that is known only at run time, the tensors must have one rank."""
    old, new = as_sequence(sequence), as_tensor(tensor)
    if position is None:
        return old.appended(new)
    at, outside = _guarded(position, old, ends=1)
    return _spoiled(_inserted(old, new, from_start(at, old.length)), outside)


def _inserted(old: Tensors, new: Value, at: Value) -> Tensors:
    if at.constant is not None and at.constant == 0:
        return old.prepended(new)
    if at.constant is not None and int(at.constant) == old.length:
        return old.appended(new)
    if old.is_bulk and old.stacks_with(new.shape):
        index = xp.arange(old.length + 1, dtype=xp.int64)
        order = xp.where(index == at, old.length, index - (index > at).astype(xp.int64))
        return Tensors([LazySplit(Tensors([*old.parts, new]).stacked()[order])])
    items = old.separate() or [new]
    return Tensors(
        pick(xp.clip(at - index, -1, 1) + 1, [items[max(index - 1, 0)], new, items[min(index, len(items) - 1)]])
        for index in range(old.length + 1)
    )


@converter("SequenceErase")
def sequence_erase(ctx: Context, sequence: Item, position: Value | None = None) -> Tensors:
    """With a position that is known only at run time, the tensors must have one rank."""
    old = as_sequence(sequence)
    end = -1 if position is None else _position(position).constant
    if end is not None and end in (0, -1) and (rest := old.without_end(int(end))) is not None:
        return rest
    at, outside = _guarded(ctx.value(-1) if position is None else position, old, ends=0)
    return _spoiled(_erased(old, from_start(at, old.length)), outside)


def _erased(old: Tensors, at: Value) -> Tensors:
    if old.is_bulk:
        index = xp.arange(shapes.maximum(old.length - 1, 0), dtype=xp.int64)
        return Tensors([LazySplit(old.stacked()[index + (index >= at).astype(xp.int64)])])
    items = old.separate()
    return Tensors(pick((at <= index).astype(xp.int64), items[index : index + 2]) for index in range(len(items) - 1))


def _guarded(position: Value, sequence: Tensors, ends: int) -> tuple[Value, Value | None]:
    """As `guards.guard`. `ends` is 1 where the place after the last tensor counts too."""
    at, length = _position(position), sequence.length
    if at.constant is not None and not isinstance(length, Size) and not -length <= at.constant < length + ends:
        raise invalid(f"position {at.constant} is out of range for a sequence of {length}")
    with at.emitter.checks.trusting(False):
        return guards.guard(at, length, spare=ends)


def _spoiled(sequence: Tensors, outside: Value | None) -> Tensors:
    if outside is None:
        return sequence
    if sequence.is_bulk:
        return Tensors([LazySplit(checks.spoiled(outside, sequence.stacked()))])
    return Tensors(checks.spoiled(outside, one) for one in sequence.separate())


@converter("SplitToSequence")
def split_to_sequence(
    ctx: Context, x: Value, split: Value | None = None, *, axis: int = 0, keepdims: int = 1
) -> Tensors:
    """A list of lengths must itself have a fixed length, or hold one number throughout."""
    axis = normalize_axis(axis, x.rank)
    if split is None:
        return Tensors([LazySplit(x, axis, 1, bool(keepdims))])
    if split.rank == 1 and not folding.is_small(split.shape, FEW_TENSORS):
        width, highest, _ = ctx.checks.spans.of(split)
        if isinstance(width, int) and width == highest and width > 0:
            x = checks.require(x, checks.differ(split.size * width, x.shape[axis]), checks.NOT_ADDING_UP)
            return Tensors([LazySplit(x, axis, width, keeps_axis=True)])
    lengths = split.dims()
    if any(isinstance(length, int) and length < (0 if split.rank else 1) for length in lengths):
        raise invalid(f"cannot split into parts of {lengths}")
    if split.rank:
        if shapes.is_static(lengths) and conflict(sum(lengths), x.shape[axis]):
            raise invalid(f"parts of {lengths} do not add up to {x.shape[axis]}")
        x = checks.require(x, checks.differ(sum(lengths), x.shape[axis]), checks.NOT_ADDING_UP)
        starts = itertools.accumulate(lengths, initial=0)
        return Tensors(LazySlice(x, axis, start, length) for start, length in zip(starts, lengths, strict=False))
    x = checks.require(x, 1 - lengths[0], "the length of the parts is not positive")
    # ONNX says that `keepdims` is ignored here, but torch writes `unbind` this way, and onnxruntime follows torch.
    return Tensors([LazySplit(x, axis, shapes.maximum(lengths[0], 1), bool(keepdims) or lengths[0] != 1)])


@converter("ConcatFromSequence")
def concat_from_sequence(ctx: Context, sequence: Item, *, axis: int, new_axis: int = 0) -> Value:
    tensors = as_sequence(sequence)
    if new_axis:
        tensors = Tensors(
            LazySplit(as_tensor(part.as_one())) if isinstance(part, Padded) else part for part in tensors.parts
        )
    if new_axis or not tensors.parts:
        return xp.moveaxis(tensors.stacked(), 0, axis)
    return xp.concat(
        [part if isinstance(part, Value) else _joined(Tensors([part]), axis) for part in tensors.parts], axis=axis
    )


def _joined(slices: Tensors, axis: int) -> Value:
    (cut,) = slices.parts
    if isinstance(cut, LazySplit) and cut.keeps_axis and normalize_axis(axis, cut.whole.rank) == cut.axis:
        return cut.whole
    if isinstance(cut, Joined) and normalize_axis(axis, cut.whole.rank) == cut.axis:
        return cut.whole
    if isinstance(cut, Padded):
        return as_tensor(cut.joined(normalize_axis(axis, cut.whole.rank - 1)))
    if isinstance(cut, LazySlice):
        return cut.slice_at(0)
    stack = slices.stacked()
    count, *dims = stack.shape
    axis = normalize_axis(axis, len(dims))
    return xp.moveaxis(stack, 0, axis).reshape((*dims[:axis], count * dims[axis], *dims[axis + 1 :]))


@converter("SequenceMap")
def sequence_map(ctx: Context, first: Item, *others: Item, body: Graph) -> list[Tensors]:
    """Where the sequence's length is known only at run time, its tensors must have one shape."""
    inputs, length = (first, *others), as_sequence(first).length
    lengths = {one.length for one in inputs if isinstance(one, Tensors)}
    if conflict(*lengths):
        raise invalid(f"the sequences have different lengths: {list(lengths)}")
    fails = checks.unequal([one.length for one in inputs if isinstance(one, Tensors)])

    def apply(position: Value, _: Sequence[Item] = ()) -> Trip:
        outputs = import_subgraph(ctx, body, [one.at(position) if isinstance(one, Tensors) else one for one in inputs])
        return Trip(ctx.value(True), [], [as_tensor(one) for one in outputs])

    nodes = len(body.nodes) + 1
    if isinstance(length, Size) or all(one.is_bulk for one in inputs if isinstance(one, Tensors)):
        stacks = repeat(ctx, counted(ctx, apply, [], length, nodes))[1]
        return [Tensors([LazySplit(checks.require(as_tensor(stack), fails, _UNEQUAL))]) for stack in stacks]
    loop_tracker(ctx).spend(length * nodes)
    rows = (apply(ctx.value(position)).rows for position in range(length))
    results = [[checks.require(as_tensor(one), fails, _UNEQUAL) for one in row] for row in rows]
    return [Tensors(row[index] for row in results) for index in range(len(body.outputs))]


@converter("Optional")
def optional(ctx: Context, content: Item | None = None, *, type: Any = None) -> Item:
    return OptionalValue(None, ctx.value(False)) if content is None else content


@converter("OptionalHasElement")
def optional_has_element(ctx: Context, optional: Item | None = None) -> Value:
    """An optional input of the model is bound as a required tensor, so it always has an element."""
    return optional.present if isinstance(optional, OptionalValue) else ctx.value(optional is not None)


@converter("OptionalGetElement")
def optional_get_element(ctx: Context, optional: Item) -> Item:
    content = optional.content if isinstance(optional, OptionalValue) else optional
    if content is None:
        raise invalid("the optional is empty")
    if isinstance(optional, OptionalValue):
        checks.report(is_empty := ~optional.present, "the optional is empty")
        return _spoiled(content, is_empty) if isinstance(content, Tensors) else spoiled(is_empty, as_array(content))
    return content
