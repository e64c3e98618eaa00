"""Says where in a model an error lies."""

from __future__ import annotations

import contextlib
import dataclasses
import re
from typing import Any

from onnx2trt_py.arrays.value import Composite
from onnx2trt_py.errors import ErrorCode, ModelError, Place, invalid
from onnx2trt_py.importer import schemas
from onnx2trt_py.importer.scopes import Scopes
from onnx2trt_py.model.graph import Node

_PYTHON_FRAME = re.compile(r'File "([^"\n]{1,500})", line (\d+)')
_TORCHSCRIPT_FRAME = re.compile(r"^(\S{1,500}\.py)\((\d+)\): ", re.MULTILINE)


def place_error(
    error: Exception, node: Node, opsets: dict[str, int], functions: tuple[str, ...], scopes: Scopes[Any] | None
) -> ModelError:
    """Called for the guilty node, and then for each node around it."""
    if scopes is not None and getattr(error, "place", None) is None:
        items = [scopes.lookup(name) for name in node.inputs if name in scopes]
        error = next(filter(None, (one.objection(node.op_type) for one in items if isinstance(one, Composite))), error)
    if not isinstance(error, ModelError):
        cause = error
        error = _explained(cause, node, opsets.get(node.domain, 1))
        error.__cause__ = cause
    if error.place is None:
        inputs = tuple((name, _describe(name, scopes)) for name in node.inputs)
        opset = opsets.get(node.domain, 1)
        error.place = Place(node.index, node.name, node.op_type, functions, node.domain, opset, inputs, _source(node))
    else:
        *inner, outermost = error.place.path or ("the body",)
        path = (*inner, f"{outermost} of {node.op_type} node '{node.name}'")
        error.place = dataclasses.replace(error.place, index=node.index, path=path)
    return error


def _explained(error: Exception, node: Node, opset: int) -> ModelError:
    """For a node that is malformed in a way which its converter does not look for."""
    if isinstance(error, MemoryError):
        return ModelError(ErrorCode.MEM_ALLOC_FAILED, "out of memory")
    with contextlib.suppress(Exception):  # The attributes themselves may be what cannot be read.
        if problem := schemas.objection(node, opset):
            return invalid(problem)
    text = str(error)
    if isinstance(error, OverflowError) or "incompatible function arguments" in text:  # As TensorRT's bindings say it.
        return invalid("a size or an index in this node, or one that follows from it, is beyond TensorRT's range")
    return invalid(
        f"the inputs and attributes do not fit {node.op_type}; check their ranks, lengths and values "
        f"({type(error).__name__}: {' '.join(text.split()):.200})"
    )


def _describe(name: str, scopes: Scopes[Any] | None) -> str:
    if not name:
        return "omitted"
    if scopes is None:
        return "unknown"
    return repr(scopes.lookup(name)) if name in scopes else "undefined"


def _source(node: Node) -> str:
    """The line of the user's model that the exporter made this node from."""
    trace = "\n".join(str(entry.value) for entry in node.proto.metadata_props if str(entry.key).endswith("stack_trace"))
    # The first kind lists the innermost frame last, and the second first.
    frames = _PYTHON_FRAME.findall(trace)[::-1] or _TORCHSCRIPT_FRAME.findall(str(node.proto.doc_string))
    outside_torch = [frame for frame in frames if "/torch/" not in frame[0].replace("\\", "/")]
    return ":".join((outside_torch or frames or [()])[0])
