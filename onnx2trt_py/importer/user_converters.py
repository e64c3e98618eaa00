"""Calls users' converters, and traces their faults to their own source."""

from __future__ import annotations

import functools
import inspect
import os
import traceback
from collections.abc import Callable, Sequence
from typing import Any

from onnx2trt_py.arrays import aliasing
from onnx2trt_py.arrays.primitives.routing import routing
from onnx2trt_py.arrays.ragged import values
from onnx2trt_py.arrays.value import Composite, Value
from onnx2trt_py.errors import ModelError, Origin, invalid, unsupported
from onnx2trt_py.importer.context import Context
from onnx2trt_py.importer.registry import Converter


def call(ctx: Context, converter: Converter, inputs: Sequence[Any], attributes: dict[str, Any]) -> list[Any]:
    """Whatever goes wrong in here is reported with the user's file and line."""
    ctx.naming.apply()  # It may look at its inputs' names.
    try:
        with ctx.symbols.serving(user=True), aliasing.watching(), routing(values.route):
            returned = converter(ctx, _distinct([*map(values.as_value, inputs)]), attributes)
            results = [
                _as_output(ctx, item) for item in (returned if isinstance(returned, tuple | list) else [returned])
            ]
        for index, name in enumerate(ctx.node.outputs):
            if name and (index >= len(results) or results[index] is None):
                raise unsupported(f"the converter for {converter.op_type} gives nothing for output {index} ('{name}')")
        ctx.layers.check()
    except ModelError as error:
        if error.place is None:  # Otherwise a node inside a subgraph is at fault.
            _blame(converter, error, error)
        raise
    except Exception as error:
        wrapped = invalid(f"{type(error).__name__}: {error}")
        _blame(converter, wrapped, error)
        raise wrapped from error
    return results


def _distinct(inputs: Sequence[Any]) -> list[Any]:
    """A tensor that the node takes twice becomes two arrays, so that changing one leaves the other."""
    first = {id(item): place for place, item in reversed(list(enumerate(inputs)))}
    return [x.copy() if isinstance(x, Value) and first[id(x)] < place else x for place, x in enumerate(inputs)]


def _as_output(ctx: Context, item: Any) -> Value | Composite | None:
    if item is None or isinstance(item, Composite):
        return item
    value = ctx.value(item)
    _ = value.known  # Refused if it is outdated.
    array: Value | Composite = values.as_array(value)
    return array


def _blame(converter: Converter, error: ModelError, raised: Exception) -> None:
    error.blame(_origin(converter.function, raised))
    error.remedy = error.remedy or "Correct the converter, or the node that it is given."


def _origin(function: Callable[..., Any], error: Exception) -> Origin | None:
    """The deepest line in the converter's folder or package, or else its first line."""
    function = inspect.unwrap(function.func if isinstance(function, functools.partial) else function)
    code = getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)
    if code is None:
        return None
    origin = Origin(code.co_filename, code.co_firstlineno, code.co_name)
    folder, package = os.path.dirname(code.co_filename), (function.__module__ or "").partition(".")[0]
    for frame, line in traceback.walk_tb(error.__traceback__):
        file = frame.f_code.co_filename
        in_folder = file == code.co_filename or os.path.dirname(file) == folder != ""
        in_package = str(frame.f_globals.get("__package__")).partition(".")[0] == package != ""
        if in_folder or in_package:
            origin = Origin(file, line, frame.f_code.co_name)
    return origin
