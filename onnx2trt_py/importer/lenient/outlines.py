"""What the standard operators do to ranks, and to the small integers that tests of a rank are made of."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from onnx2trt_py.arrays.value import Value

_ANY_RANK = frozenset(range(16))
_KEEP_RANK = frozenset(
    "Abs Neg Exp Log Sqrt Erf Relu LeakyRelu PRelu Elu Selu Gelu Clip Sigmoid HardSigmoid HardSwish Tanh Softplus "  # noqa: SIM905
    "Sin Cos Floor Ceil Round Sign Reciprocal Mish Softmax LogSoftmax BatchNormalization InstanceNormalization LRN "
    "GroupNormalization LayerNormalization RMSNormalization Dropout CastLike QuantizeLinear DequantizeLinear Slice Pad "
    "Resize Upsample Tile Transpose CumSum Trilu ScatterND ScatterElements GatherElements Conv ConvTranspose Gemm "
    "MaxPool AveragePool GlobalAveragePool GlobalMaxPool".split()
)
_BROADCASTING = frozenset(["Div", "Pow", "Mod", "Min", "Max", "Sum", "Where"])
_ON_NUMBERS: dict[str, Callable[..., int]] = {
    "Add": operator.add, "Sub": operator.sub, "Mul": operator.mul, "Not": operator.not_, "And": operator.and_,
    "Or": operator.or_, "Xor": operator.xor, "Equal": operator.eq, "Less": operator.lt, "Greater": operator.gt,
    "LessOrEqual": operator.le, "GreaterOrEqual": operator.ge,
}  # fmt: skip
_OF_FIRST_INPUT = {"LSTM": 3, "GRU": 3, "RNN": 3, "RoiAlign": 4, "DepthToSpace": 4, "SpaceToDepth": 4, "Gemm": 2}
_BOOL = 9  # In `onnx.TensorProto`.


class Outline(NamedTuple):
    """What is known of a value that has not been imported."""

    ranks: frozenset[int] = _ANY_RANK  # Those that it may have.
    size: int | None = None  # The number of its elements.
    number: int | None = None  # Its only element, if that is an integer or a bool.


UNKNOWN = Outline()


def of_rank(rank: int, size: int | None = None, number: int | None = None) -> Outline:
    return Outline(frozenset([rank]), size if rank else 1, number)


def of_constant(shape: Sequence[int], read: Callable[[], Any]) -> Outline:
    array = np.asarray(read()) if math.prod(shape) == 1 else None
    number = int(array.item()) if array is not None and array.dtype.kind in "iub" else None
    return of_rank(len(shape), math.prod(shape), number)


def of_value(x: Value) -> Outline:
    if x.constant is not None:
        return of_constant(x.constant.shape, lambda: x.constant)
    return of_rank(x.rank, x.size if isinstance(x.size, int) else None)


def one_of(candidates: Sequence[Outline]) -> Outline:
    return candidates[0] if len(set(candidates)) == 1 else _with_ranks(r for one in candidates for r in one.ranks)


def demands(op_type: str, inputs: list[Outline], attributes: dict[str, Any], opset: int) -> Iterator[frozenset[int]]:
    """Sets of ranks. The first input must have one out of each."""
    if op_type in _OF_FIRST_INPUT and (op_type != "Gemm" or opset < 29):
        yield frozenset([_OF_FIRST_INPUT[op_type]])
    if op_type in ("Concat", "Conv", "ConvTranspose"):
        yield from (one.ranks for one in inputs[1 : None if op_type == "Concat" else 2] if one.size != 0)
    for attribute, more in (("kernel_shape", 2), ("perm", 0)):
        if isinstance(attributes.get(attribute), list):
            yield frozenset([len(attributes[attribute]) + more])
    if op_type in ("Tile", "Upsample", "Resize") and "axes" not in attributes and inputs[1:] and inputs[-1].size:
        yield frozenset([inputs[-1].size])


def results(op_type: str, inputs: list[Outline], attributes: dict[str, Any], count: int) -> list[Outline]:
    """The first outputs. A malformed node raises whatever Python does."""
    if op_type == "Constant":
        (content,) = map(np.asarray, attributes.values())
        return [of_constant(content.shape, lambda: content)]
    x, last = inputs[0], inputs[-1]
    if op_type in _KEEP_RANK or op_type == "Split":
        return [Outline(x.ranks)] * (count if op_type == "Split" else 1)
    if op_type in _BROADCASTING or op_type in _ON_NUMBERS:
        ranks = functools.reduce(lambda a, b: frozenset(max(m, n) for m in a for n in b), (one.ranks for one in inputs))
        if op_type in _ON_NUMBERS and all(one.number is not None for one in inputs):
            return [Outline(ranks, 1, int(_ON_NUMBERS[op_type](*(one.number for one in inputs))))]
        return [Outline(ranks)]
    axes = len(attributes["axes"]) if "axes" in attributes else last.size if inputs[1:] else None
    match op_type:
        case "Identity":
            return [x]
        case "Cast":
            return [x._replace(number=int(bool(x.number))) if x.number and attributes["to"] == _BOOL else x]
        case "Shape":
            lengths = {len(range(rank)[attributes.get("start") : attributes.get("end")]) for rank in x.ranks}
            number = x.size if x.ranks == lengths == {1} else None  # The shape of a shape is a rank.
            return [of_rank(1, lengths.pop() if len(lengths) == 1 else None, number)]
        case "Size":
            return [of_rank(0, number=x.size)]
        case "Squeeze" | "Unsqueeze" if axes:
            change = axes if op_type == "Unsqueeze" else -axes
            return [_with_ranks(rank + change for rank in x.ranks)._replace(size=x.size, number=x.number)]
        case "Gather":
            y = _with_ranks(a + b - 1 for a in x.ranks for b in last.ranks)
            return [y._replace(size=1, number=x.number) if x.size == last.size == 1 else y]
        case "Concat":
            sizes = [one.size for one in inputs if one.size is not None]
            y = _with_ranks(frozenset.intersection(*(one.ranks for one in inputs)))
            return [y._replace(size=sum(sizes) if len(sizes) == len(inputs) else None)]
        case "Reshape" | "ConstantOfShape" if last.size is not None and "shape" not in attributes:
            return [of_rank(last.size)]
        case "Expand" if last.size is not None:
            return [_with_ranks(max(rank, last.size) for rank in x.ranks)]
        case "Flatten":
            return [of_rank(2)]
        case "MatMul":
            return [_with_ranks(max(a, b) - (min(a, b) == 1) for a in x.ranks for b in last.ranks if a and b)]
        case "LSTM" | "GRU" | "RNN":
            return [of_rank(4), of_rank(3), of_rank(3)]
        case _ if op_type.startswith("Reduce") and attributes.get("keepdims", 1):
            return [Outline(x.ranks)]
        case _ if op_type.startswith("Reduce") and axes:
            return [_with_ranks(rank - axes for rank in x.ranks)]
    return []


def _with_ranks(ranks: Iterable[int]) -> Outline:
    return Outline(_ANY_RANK.intersection(ranks) or _ANY_RANK)
