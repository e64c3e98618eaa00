"""A spelled-out LayerNorm or RMSNorm in float16 gets its statistics in float32, since squares soon overflow."""

from __future__ import annotations

from onnx2trt_py import arrays as xp
from onnx2trt_py.arrays.value import Value
from onnx2trt_py.importer.patterns import Call, Pattern, either, op
from onnx2trt_py.importer.rewriting import Emit, Match
from onnx2trt_py.symbolic.dtypes import FLOAT16, FLOAT32

_SQUARE = either(op.Pow("x", "two"), op.Mul("x", "x"))  # In a LayerNorm, `x` is centred already.


def _mean(*inputs: Pattern) -> Call:
    return op.ReduceMean(*inputs, may_have="axes keepdims noop_with_empty_axes").named("mean")


_MEAN = either(_mean(_SQUARE, "axes"), _mean(_SQUARE))
_VARIANCE = either(op.Add(_MEAN, "epsilon"), op.Add("epsilon", _MEAN), _MEAN)
_INVERSE = either(op.Reciprocal(op.Sqrt(_VARIANCE)), op.Div("one", op.Sqrt(_VARIANCE)), op.Pow(_VARIANCE, "minus half"))

QUOTIENT = op.Div("x", op.Sqrt(_VARIANCE))
PRODUCT = op.Mul("x", _INVERSE)
REVERSED_PRODUCT = op.Mul(_INVERSE, "x")

_NUMBERS = {"two": 2, "one": 1, "minus half": -0.5}


def plan(match: Match) -> Emit | None:
    x = match["x"]
    if x.dtype != FLOAT16 or not match.attribute("mean", "keepdims", 1):
        return None
    if any(label in match and not _is_number(match[label], number, x) for label, number in _NUMBERS.items()):
        return None
    axes = match["axes"].require_constant("axes").tolist() if "axes" in match else match.attribute("mean", "axes")
    if not axes or not all(-x.rank <= axis < x.rank for axis in axes):
        return None
    if "epsilon" in match and match["epsilon"].dtype != FLOAT16:
        return None

    def emit() -> Value:
        wide = x.astype(xp.float32)
        variance = xp.mean(wide * wide, axis=axes, keepdims=True)
        if "epsilon" in match:
            variance = variance + match["epsilon"].astype(FLOAT32)
        return (wide / xp.sqrt(variance)).astype(xp.float16)

    return emit


def _is_number(value: Value, number: float, like: Value) -> bool:
    return (
        value.constant is not None and value.size == 1 and value.rank <= like.rank and value.constant.item() == number
    )
