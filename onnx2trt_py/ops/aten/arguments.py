"""Binds a node to ATen's schema. PyTorch wrote numbers as attributes at first, and later as constant inputs."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from onnx2trt_py.errors import invalid
from onnx2trt_py.importer.context import Context
from onnx2trt_py.importer.registry import ATEN, BUILT_IN, Converter

F = TypeVar("F", bound=Callable[..., Any])


def aten(operator: str, reference: Callable[..., Any]) -> Callable[[F], F]:
    """Declares a converter whose parameters follow the schema. Those not annotated `Value` get Python's numbers."""

    def declare(function: F) -> F:
        def convert(ctx: Context, *inputs: Any, **attributes: Any) -> Any:
            try:
                bound = _bind(function, (ctx, *inputs), attributes)
            except TypeError as error:
                raise invalid(f"the node does not fit ATen's {operator}: {error}") from None
            for name, item in bound.arguments.items():
                is_number = "Value" not in bound.signature.parameters[name].annotation
                if is_number and item is not None and item is not ctx and name not in attributes:
                    bound.arguments[name] = item.require_constant(f"{operator}'s '{name}'").tolist()
            return function(*bound.args, **bound.kwargs)

        def in_numpy(*inputs: Any, **attributes: Any) -> Any:
            bound = _bind(reference, inputs, attributes)
            return reference(*bound.args, **bound.kwargs)

        convert.__doc__ = function.__doc__
        BUILT_IN.add(Converter(ATEN, operator, 1, convert, in_numpy))
        return function

    return declare


def _bind(function: Callable[..., Any], inputs: Sequence[Any], attributes: dict[str, Any]) -> inspect.BoundArguments:
    """The inputs fill, in order, the parameters that no attribute names."""
    signature, arguments = inspect.signature(function), list(inputs)
    keywords = dict(attributes)
    for position, name in enumerate(signature.parameters):
        if name in keywords and position <= len(arguments):
            arguments.insert(position, keywords.pop(name))
    return signature.bind(*arguments, **keywords)
