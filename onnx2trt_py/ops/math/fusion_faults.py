"""Keeps TensorRT from fusing what it then computes wrongly."""

from __future__ import annotations

from collections.abc import Iterator

from onnx2trt_py.arrays import primitives as p
from onnx2trt_py.arrays.value import Value

_STEPS_BACK = 6
_NEVER_FUSED = ("MatMul", "Gemm", "Conv", "ConvTranspose")


def apart_from_earlier_reductions(x: Value) -> Value:
    """The input of a reduction.

    TensorRT-RTX 1.6 puts two small reductions into one kernel even if a concatenation or padding between them
    changes the length, and gets the second wrong.
    """
    joined = (one for one in _sources(x) if _op_type(one) in ("Concat", "Pad"))
    if not any(_op_type(one).startswith("Reduce") for join in joined for one in _sources(join)):
        return x
    return p.snapshot(x)


def _op_type(x: Value) -> str:
    return x.producer.op_type if x.producer else ""


def _sources(x: Value) -> Iterator[Value]:
    """`x`, and the nearby values that could be computed in one kernel with it."""
    level = [x]
    for _ in range(_STEPS_BACK):
        yield from level
        nodes = [one.producer for one in level if one.producer and one.producer.op_type not in _NEVER_FUSED]
        level = list({id(item): item for node in nodes for item in node.inputs if isinstance(item, Value)}.values())
