"""The beginning of a converter for a node. Text from the model appears only as string literals and plain names."""

from __future__ import annotations

import keyword
import re
from typing import Any

from onnx import AttributeProto

from onnx2trt_py.importer.registry import ATEN_SELECTORS
from onnx2trt_py.importer.scopes import Scopes
from onnx2trt_py.model.graph import Node

_ANNOTATIONS = {
    AttributeProto.INT: ": int",
    AttributeProto.FLOAT: ": float",
    AttributeProto.STRING: ": str",
    AttributeProto.INTS: ": list[int]",
    AttributeProto.FLOATS: ": list[float]",
    AttributeProto.STRINGS: ": list[str]",
}


def _is_name(text: object) -> bool:
    return isinstance(text, str) and text.isascii() and text.isidentifier() and not keyword.iskeyword(text)


def converter_skeleton(node: Node, domain: str, operator: str, scopes: Scopes[Any]) -> str:
    inputs = [f"x{index}" for index in range(len(node.inputs))]
    taken = {"ctx", "other_attributes", "__debug__", *inputs}
    attributes = {attribute.name: _ANNOTATIONS.get(attribute.type, "") for attribute in node.proto.attribute}
    if operator != node.op_type:
        attributes = {name: kind for name, kind in attributes.items() if name not in ATEN_SELECTORS}
    plain = [name + kind for name, kind in attributes.items() if _is_name(name) and name not in taken]
    first_omitted = node.inputs.index("") if "" in node.inputs else len(inputs)
    parameters = ["ctx", *inputs[:first_omitted], *(f"{name}=None" for name in inputs[first_omitted:])]
    parameters += ["*", *plain] if plain else []
    parameters += ["**other_attributes"] if len(plain) < len(attributes) else []

    function = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", str(operator)).lower()
    arguments = ascii(operator) + (f", domain={domain!a}" if domain else "")
    known = [(ours, name) for ours, name in zip(inputs, node.inputs, strict=True) if name in scopes]
    count = len(node.outputs)
    return "\n".join(
        [
            f"@onnx2trt_py.converter({arguments})",
            f"def {function if _is_name(function) else 'convert'}({', '.join(parameters)}):",
            *(f"    # {ours}: {scopes.lookup(name)!r}" for ours, name in known),
            f"    raise NotImplementedError  # Return {'a value' if count == 1 else f'{count} values'}.",
        ]
    )
