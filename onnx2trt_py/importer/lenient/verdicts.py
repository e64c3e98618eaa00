"""The two things that can be said of a slightly invalid node."""

from __future__ import annotations

from onnx2trt_py.errors import ErrorCode, ModelError
from onnx2trt_py.importer.context import Context


def take(ctx: Context, reading: str) -> None:
    """Warns at the first node that is read this way: an exporter repeats its habits in every layer."""
    key = (ctx.node.op_type, reading)
    if key not in ctx.readings:
        ctx.readings.add(key)
        ctx.log.warning(f"{ctx.node.op_type} node '{ctx.node.name}', and any like it: {reading}.")


def ambiguous(flaw: str, first: str, second: str, code: ErrorCode = ErrorCode.INVALID_NODE) -> ModelError:
    error = ModelError(code, f"{flaw}, which may mean {first}, or {second}")
    error.remedy = "Edit the node so that it says which."
    return error
