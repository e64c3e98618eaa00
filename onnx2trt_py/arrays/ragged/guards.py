"""Makes invalid input loud where lengths stay on the GPU, so that no assertion can check them."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from onnx2trt_py.arrays import primitives as p
from onnx2trt_py.arrays.primitives import checks, guards
from onnx2trt_py.arrays.primitives.indexing import check_range
from onnx2trt_py.arrays.ragged import movement
from onnx2trt_py.arrays.ragged.array import AnyArray, Index, Ragged, as_ragged, elementwise
from onnx2trt_py.arrays.ragged.lengths import as_number
from onnx2trt_py.arrays.ragged.reduction import reduce
from onnx2trt_py.arrays.tracing import current
from onnx2trt_py.arrays.value import Value
from onnx2trt_py.symbolic.bounds import is_never_negative
from onnx2trt_py.symbolic.dtypes import INT32
from onnx2trt_py.symbolic.shapes import Dim, volume


def require(x: Ragged, fails: Dim, problem: str = checks.MISFIT) -> Ragged:
    """`x`, spoiled where `fails` is positive."""
    if is_never_negative(-fails):
        return x
    flag = current().value(as_number(fails)) > 0
    checks.report(flag, problem)
    return as_ragged(spoiled(flag, x))


def broadcasting(function: Callable[..., Value], *operands: AnyArray | None) -> Ragged:
    """`elementwise`, checked."""
    fails = checks.clash(*(x.shape for x in operands if x is not None))
    return require(elementwise(function, *operands), fails, checks.NO_BROADCAST)


def reshaped(x: AnyArray, shape: Sequence[Dim]) -> Ragged:
    return require(movement.reshape(x, shape), checks.differ(x.size, volume(shape)))


def joined(parts: Sequence[AnyArray], axis: int) -> Ragged:
    whole, columns = movement.concat(parts, axis), zip(*(part.shape for part in parts), strict=True)
    return require(whole, checks.unequal(*(lengths for at, lengths in enumerate(columns) if at != axis)))


def spoiled(flag: Value, x: AnyArray) -> AnyArray:
    """`flag` is a scalar."""
    if isinstance(x, Value):
        return checks.spoiled(flag, x)
    return Ragged(x.dtype, x.shape, lambda index: _unless(flag, x.at(index)))


def _unless(flags: Value, elements: Value) -> Value:
    return p.where(flags, current().literal(checks.loud_value(elements.dtype), elements.dtype), elements)


def report(flags: Ragged, problem: str) -> None:
    """As `checks.report`. It reads the flags at once, since a formula does not know for which node it is read."""
    if current().checks.is_reporting:
        found = reduce("MAX", elementwise(lambda flag: flag.astype(INT32), flags), range(flags.rank))
        checks.report(found.padded() > 0, problem)


def spoil_taken(taken: Ragged, indices: AnyArray, length: Dim, first_axis: int = 0) -> Ragged:
    """Where an index lies outside an axis of this length. The indices' axes begin at `first_axis` of the result."""
    if isinstance(indices, Value):
        check_range(indices, length)
        if guards.is_within(indices, length):
            return taken
    elif not current().loop_depth and guards.is_within(indices.padded(), length):
        return taken
    limit = as_number(length)
    outside = elementwise(lambda index: guards.is_outside(index, limit), indices)
    report(outside, guards.OUT_OF_RANGE)

    def read(index: Index) -> Value:
        return _unless(outside.at(index[first_axis : first_axis + outside.rank]), taken.at(index))

    return Ragged(taken.dtype, taken.shape, read)
