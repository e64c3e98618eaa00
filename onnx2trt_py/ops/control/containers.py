"""Sequences and optionals. TensorRT has neither, so they exist only while a model is imported."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NoReturn, TypeAlias

from onnx2trt_py import arrays as xp
from onnx2trt_py.arrays import primitives as p
from onnx2trt_py.arrays.primitives.choice import check_alike, pick
from onnx2trt_py.arrays.primitives.counts import as_size
from onnx2trt_py.arrays.ragged.array import AnyArray, Ragged
from onnx2trt_py.arrays.value import Composite, Value
from onnx2trt_py.errors import ErrorCode, ModelError, invalid, unsupported
from onnx2trt_py.importer.context import Context
from onnx2trt_py.importer.ragged import as_single
from onnx2trt_py.importer.walk import Item
from onnx2trt_py.ops.control.padded import Padded, one_after_another
from onnx2trt_py.symbolic import shapes
from onnx2trt_py.symbolic.shapes import Dim, Shape, Size, conflict

MAX_SEPARATE_TENSORS = 4096
FEW_TENSORS = 16


@dataclass(frozen=True, eq=False)
class LazySlice:
    """One slice of a tensor, which needs no layer until it is read."""

    whole: Value
    axis: int
    start: Dim
    width: Dim
    count = 1

    def slice_at(self, position: Dim) -> Value:
        return p.cut_along(self.whole, self.axis, self.start, self.width)

    def stacked(self) -> Value:
        return xp.expand_dims(self.slice_at(0), 0)


@dataclass(frozen=True, eq=False)
class LazySplit:
    """Consecutive slices of one tensor, which need no layer each. The last may be narrower."""

    whole: Value
    axis: int = 0
    width: Dim = 1
    keeps_axis: bool = False

    @property
    def count(self) -> Dim:
        return shapes.ceil_divide(self.whole.shape[self.axis], self.width)

    @property
    def is_even(self) -> bool:
        return self.count * self.width == self.whole.shape[self.axis]

    def slice_at(self, position: Dim) -> Value:
        start = position * self.width
        width = self.width if self.is_even else shapes.minimum(self.width, self.whole.shape[self.axis] - start)
        piece = LazySlice(self.whole, self.axis, start, width).slice_at(0)
        return piece if self.keeps_axis else xp.squeeze(piece, self.axis)

    def stacked(self) -> Value:
        """A last slice that is narrower makes the reshape fail."""
        before, after = self.whole.shape[: self.axis], self.whole.shape[self.axis + 1 :]
        split = self.whole.reshape((*before, self.count, self.width, *after)) if self.keeps_axis else self.whole
        return xp.moveaxis(split, self.axis, 0)


@dataclass(frozen=True, eq=False)
class Joined:
    """Tensors that a loop has already concatenated, since their lengths had no bound."""

    whole: Value
    axis: int

    @property
    def count(self) -> NoReturn:
        self.stacked()

    def stacked(self) -> NoReturn:
        raise unsupported(
            f"a loop collects tensors whose lengths have no bound, so they can only be concatenated along axis "
            f"{self.axis}; cap that length in the model, with Min against a constant or a dimension",
            ErrorCode.UNSUPPORTED_NODE_DYNAMIC,
        )


class ContentsNeeded(ModelError):
    def __init__(self, prefix: SequencePrefix) -> None:
        super().__init__(ErrorCode.UNSUPPORTED_NODE, "a loop reads a sequence that it also appends to")
        self.prefix = prefix


class SequencePrefix:
    """In a loop's body: all that the sequence held before this trip. It can be appended to, and nothing else."""

    @property
    def count(self) -> NoReturn:
        raise ContentsNeeded(self)

    def stacked(self) -> NoReturn:
        raise ContentsNeeded(self)


Part: TypeAlias = Value | LazySlice | LazySplit | Padded | Joined | SequencePrefix | Ragged


def _count(part: Part) -> Dim:
    return 1 if isinstance(part, Value | Ragged) else part.count


class Tensors(Composite):
    """A sequence. One that grows or shrinks at an end shares its parts with the next, so that n steps cost n."""

    def __init__(self, parts: Iterable[Part] = ()) -> None:
        self._shared = dict(enumerate(part for part in parts if not (isinstance(part, LazySplit) and part.count == 0)))
        self._span = range(len(self._shared))
        # Whether each part is one tensor.
        self._is_plain = all(isinstance(part, Value | LazySlice) for part in self._shared.values())

    def __repr__(self) -> str:
        return "a sequence"

    @cached_property
    def parts(self) -> tuple[Part, ...]:
        return tuple(self._parts_at(self._span))

    def _parts_at(self, places: Iterable[int]) -> Iterator[Part]:
        return map(self._shared.__getitem__, places)

    def _spanning(self, span: range) -> Tensors:
        other = Tensors()
        other._shared, other._span, other._is_plain = self._shared, span, self._is_plain
        return other

    def appended(self, tensor: AnyArray) -> Tensors:
        if self._shared.setdefault(self._span.stop, tensor) is not tensor:
            return Tensors([*self.parts, tensor])
        return self._spanning(range(self._span.start, self._span.stop + 1))

    def prepended(self, tensor: Value) -> Tensors:
        if self._shared.setdefault(self._span.start - 1, tensor) is not tensor:
            return Tensors([tensor, *self.parts])
        return self._spanning(range(self._span.start - 1, self._span.stop))

    def without_end(self, end: int) -> Tensors | None:
        """`end` is 0 or -1. None unless the part there is a single tensor."""
        if not self._span or not isinstance(self._shared[self._span[end]], Value):
            return None
        return self._spanning(self._span[:-1] if end else self._span[1:])

    @property
    def length(self) -> Dim:
        return len(self._span) if self._is_plain else sum(map(_count, self.parts))

    @property
    def is_bulk(self) -> bool:
        """Whether it is handled as one stacked tensor, rather than tensor by tensor."""
        length = self.length
        if isinstance(length, Size):
            return True
        cuts = [part for part in self.parts if isinstance(part, LazySplit) and part.is_even]
        return length > FEW_TENSORS and len(cuts) == len(self.parts) == 1

    def stacks_with(self, dims: Shape) -> bool:
        """For a bulk sequence: whether a tensor of this shape could be stacked with it."""
        return isinstance(self.length, Size) or self.stacked().shape[1:] == dims

    def separate(self) -> list[Value]:
        length = self.length
        if isinstance(length, Size):
            raise unsupported(
                "this needs the sequence's length, which is known only at run time; fix the dimension behind it",
                ErrorCode.UNSUPPORTED_NODE_DYNAMIC,
            )
        if length > MAX_SEPARATE_TENSORS:
            raise unsupported(f"this needs layers for each of {length} tensors; the limit is {MAX_SEPARATE_TENSORS}")
        return [
            part.slice_at(index) if isinstance(part, LazySlice | LazySplit) else _one_of(part, index)
            for part in self.parts
            for index in range(_count(part))
        ]

    def stacked(self) -> Value:
        """Along a new first axis. The tensors must have one shape."""
        if not self.parts:
            raise invalid("the sequence is empty")
        stacks = [
            xp.expand_dims(as_tensor(part), 0) if isinstance(part, Value | Ragged) else part.stacked()
            for part in self.parts
        ]
        check_alike(stacks)
        if any(map(conflict, *(stack.shape[1:] for stack in stacks))):
            raise unsupported("this needs a sequence whose tensors have one shape", ErrorCode.UNSUPPORTED_NODE_SHAPE)
        return xp.concat(stacks)

    def at(self, position: Value) -> AnyArray:
        """Negative positions count from the end."""
        if not self._is_plain and any(isinstance(part, Padded) for part in self.parts):
            stacks = [one if isinstance(one, Padded) else Padded(Tensors([one]).stacked(), {}) for one in self.parts]
            return one_after_another(stacks).at(position)
        if position.constant is not None and (found := self._at_known(int(position.constant))) is not None:
            return found
        first, *others = self.parts or (None,)
        if isinstance(first, LazySplit) and not others:
            if first.is_even:
                return first.stacked()[position]
            return first.slice_at(as_size(from_start(position, first.count)))
        if isinstance(self.length, Size):
            return self.stacked()[position]
        if not self.parts:
            raise invalid("the sequence is empty")
        return pick(from_start(position, self.length), self.separate())

    def _at_known(self, position: int) -> Value | None:
        backwards = position < 0
        left = ~position if backwards else position
        places = self._span[:: -1 if backwards else 1]
        if self._is_plain:
            places, left = places[left:], 0
        for part in self._parts_at(places):
            count = _count(part)
            if isinstance(count, Size):
                return None
            if left < count:
                return (
                    part.slice_at(count - 1 - left if backwards else left)
                    if isinstance(part, LazySlice | LazySplit)
                    else as_tensor(part)
                )
            left -= count
        raise invalid(f"position {position} is out of range for a sequence of {self.length}")


@dataclass(frozen=True, eq=False)
class OptionalValue(Composite):
    """An optional that is empty, or may be. One that is known to be present is just its content."""

    content: Item | None
    present: Value

    def __repr__(self) -> str:
        return "an optional"


def _one_of(part: Part, index: int) -> Value:
    return as_tensor(part.at(xp.asarray(index)) if isinstance(part, Padded) else part)


def as_array(item: object) -> AnyArray:
    return item if isinstance(item, Ragged) else as_tensor(item)


def as_tensor(item: object) -> Value:
    if isinstance(item, Ragged):
        raise item.refusal("this operator")
    if not isinstance(item, Value):
        raise invalid(f"expected a tensor, and got {item!r}")
    return item


def as_sequence(item: Item) -> Tensors:
    if not isinstance(item, Tensors):
        raise invalid(f"expected a sequence, and got {item!r}")
    return item


def as_scalar(item: object) -> Value:
    return as_single(as_array(item))


def from_start(position: Value, length: Dim) -> Value:
    return xp.where(position < 0, position + length, position)


def merge(ctx: Context, candidates: Sequence[Item], choose: Callable[[Sequence[Value]], Value]) -> Item:
    """Applies a run-time choice between tensors to sequences and optionals too."""
    if all(one is candidates[0] for one in candidates):
        return candidates[0]
    if any(isinstance(one, OptionalValue) for one in candidates):
        options = [one if isinstance(one, OptionalValue) else OptionalValue(one, ctx.value(True)) for one in candidates]
        filler = next((one.content for one in options if one.content is not None), None)
        if filler is None:
            return candidates[0]
        contents = [filler if one.content is None else one.content for one in options]
        return OptionalValue(merge(ctx, contents, choose), choose([one.present for one in options]))
    if not isinstance(candidates[0], Tensors):
        return choose([as_tensor(one) for one in candidates])
    return _merge_sequences(ctx, [as_sequence(one) for one in candidates], choose)


def _merge_sequences(ctx: Context, candidates: list[Tensors], choose: Callable[[Sequence[Value]], Value]) -> Tensors:
    shared = 0
    while all(len(one.parts) > shared and one.parts[shared] is candidates[0].parts[shared] for one in candidates):
        shared += 1
    head, tails = candidates[0].parts[:shared], [Tensors(one.parts[shared:]) for one in candidates]
    if all(isinstance(tail.length, int) and tail.length == tails[0].length for tail in tails):
        columns = zip(*(tail.separate() for tail in tails), strict=True)
        return Tensors([*head, *(as_tensor(merge(ctx, column, choose)) for column in columns)])
    stacks = [tail.stacked() if tail.parts else None for tail in tails]
    sample = next(stack for stack in stacks if stack is not None)
    empty = xp.zeros((0, *sample.shape[1:]), dtype=sample.dtype)
    return Tensors([*head, LazySplit(choose([empty if stack is None else stack for stack in stacks]))])
