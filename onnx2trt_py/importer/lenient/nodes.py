"""Turns a standard operator's node into one that its built-in converter takes."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx

from onnx2trt_py.importer.context import NEWEST_OPSET, OP_OPSET, Context
from onnx2trt_py.importer.lenient.agreement import settings_agree
from onnx2trt_py.importer.lenient.attributes import (
    fit_attributes,
    is_harmless,
    refusal,
    repeats_own,
    require_plain_flags,
)
from onnx2trt_py.importer.lenient.dialects import DIALECTS
from onnx2trt_py.importer.lenient.operand_types import SAME_TYPE, in_one_type
from onnx2trt_py.importer.lenient.verdicts import ambiguous, take
from onnx2trt_py.importer.registry import BUILT_IN, NVIDIA_DOMAINS, Converter
from onnx2trt_py.symbolic.dtypes import is_float

_REDUCTIONS = "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare"
# The attributes that later opsets made inputs, by the input's position.
_NOW_INPUTS: dict[str, dict[str, int]] = {
    **{f"Reduce{kind}": {"axes": 1} for kind in _REDUCTIONS.split()},
    "Clip": {"min": 1, "max": 2},
    "DFT": {"axis": 2},
    "Dropout": {"ratio": 1},
    "Pad": {"pads": 1, "value": 2},
    "Reshape": {"shape": 1},
    "Resize": {"scales": 2, "sizes": 3},
    "Slice": {"starts": 1, "ends": 2, "axes": 3, "steps": 4},
    "Split": {"split": 1},
    "Squeeze": {"axes": 1},
    "TopK": {"k": 1},
    "Unsqueeze": {"axes": 1},
    "Upsample": {"scales": 1},
}
_DEFAULTS = {"min": float(np.finfo(np.float32).min), "max": float(np.finfo(np.float32).max), "value": 0.0}
# Tools put standard operators into these, and the stock parser and onnxruntime run them as such.
_DOMAINS_WITH_NAMESAKES = (*NVIDIA_DOMAINS, "com.microsoft")


def standard_namesake(ctx: Context, op_type: str, domain: str, attributes: dict[str, Any]) -> Converter | None:
    """The standard operator that a node in a vendor's domain stands for, if nothing says that it is another."""
    is_same = domain and domain in _DOMAINS_WITH_NAMESAKES and (domain, op_type) != ("com.microsoft", "Unique")
    found = BUILT_IN.find("", op_type, _standard_opset(ctx)) if is_same else None
    if found is None or not onnx.defs.has(op_type):
        return None
    return found if attributes.keys() <= _attributes_of(op_type, NEWEST_OPSET) | _taken_in_any_opset(op_type) else None


def _is_misspelled(found: Converter, inputs: list[Any], attributes: dict[str, Any]) -> bool:
    """Whether a standard operator's node has attributes or inputs that its converter does not declare."""
    schema = found.schema
    has_more = not attributes.keys() <= schema.attribute_types.keys() or (
        len(inputs) > len(schema.input_names) and not schema.any_inputs and found.op_type in _NOW_INPUTS
    )
    return has_more and not found.domain and onnx.defs.has(found.op_type)


def read_attributes(ctx: Context, route: object, attributes: dict[str, Any]) -> None:
    """Comes before all else that looks at a node's attributes. Users' converters get them as they are."""
    if attributes and isinstance(route, Converter) and route.is_built_in:
        for reading in fit_attributes(route, attributes):
            take(ctx, reading)


def repair(
    ctx: Context, found: Converter, inputs: list[Any], attributes: dict[str, Any]
) -> tuple[Converter, list[Any]]:
    """Edits the attributes. A valid node stays as it is."""
    if found.domain:
        is_standard = _has_standard_spelling(found, inputs, attributes)
        if not is_standard or not (namesake := standard_namesake(ctx, found.op_type, found.domain, attributes)):
            return found, inputs
        found = namesake
    op_type = found.op_type
    if ctx.node.domain:
        take(ctx, f"it is read as the standard operator, although its domain is '{ctx.node.domain}'")
        ctx.node = ctx.node._replace(domain="", opset=_standard_opset(ctx))
    if op_type in DIALECTS and inputs and inputs[0] is not None:
        inputs = DIALECTS[op_type](ctx, inputs, attributes)
    if _is_misspelled(found, inputs, attributes):
        for name in _foreign(found, ctx.node.opset, inputs, attributes):
            del attributes[name]
            take(ctx, f"the attribute '{name}' is ignored")
        if _is_misspelled(found, inputs, attributes) and not found.schema.any_attributes:
            found, inputs = _respell(ctx, found, inputs, attributes)
    require_plain_flags(ctx, inputs, attributes)
    if op_type in SAME_TYPE:
        inputs = in_one_type(ctx, inputs, SAME_TYPE[op_type])
    return found, inputs


def check_spelling(found: Converter, opset: int, inputs: list[Any], attributes: dict[str, Any]) -> None:
    """Raises what no values of the inputs could excuse."""
    if found.is_built_in:
        fit_attributes(found, attributes)
    if found.is_built_in and _is_misspelled(found, inputs, attributes):
        _foreign(found, opset, inputs, attributes)
    else:
        found.check(inputs, attributes)


def _has_standard_spelling(found: Converter, inputs: list[Any], attributes: dict[str, Any]) -> bool:
    """For the vendors' operators that ONNX later took over, with more attributes or another order of inputs."""
    if found.op_type == "RotaryEmbedding":  # The vendor's has the positions second.
        return len(inputs) > 1 and inputs[1] is not None and is_float(inputs[1].dtype)
    is_adopted = found.op_type in ("Gelu", "QuantizeLinear", "DequantizeLinear")
    return is_adopted and not attributes.keys() <= found.schema.attribute_types.keys()


def _standard_opset(ctx: Context) -> int:
    return ctx.frame.opsets.get("", OP_OPSET)


def _attributes_of(op_type: str, opset: int) -> set[str]:
    return set(onnx.defs.get_schema(op_type, opset).attributes) if onnx.defs.has(op_type, opset) else set()


def _taken_in_any_opset(op_type: str) -> set[str]:
    declared = (name for one in BUILT_IN.versions("", op_type) for name in one.schema.attribute_types)
    return {*declared, *_NOW_INPUTS.get(op_type, ())}


def _foreign(found: Converter, opset: int, inputs: list[Any], attributes: dict[str, Any]) -> list[str]:
    """The attributes that can be left out. Raises for one that the operator lacks, and that might mean something."""
    op_type, extra = found.op_type, [name for name in attributes if name not in found.schema.attribute_types]
    own = _taken_in_any_opset(op_type) | _attributes_of(op_type, opset) | _attributes_of(op_type, NEWEST_OPSET)
    given = [name for name, at in _NOW_INPUTS.get(op_type, {}).items() if at < len(inputs) and inputs[at] is not None]
    harmless = [name for name in extra if is_harmless(name, attributes[name], is_own=name in own)]
    harmless += [name for name in extra if name not in (*own, *harmless) and repeats_own(found, name, attributes)]
    for name in extra:
        if name not in own and name not in harmless and not found.is_for_lookup(name):
            raise refusal(op_type, name, attributes[name], own.difference(attributes, given))
    return harmless


def _respell(
    ctx: Context, found: Converter, inputs: list[Any], attributes: dict[str, Any]
) -> tuple[Converter, list[Any]]:
    """For a node in another opset's spelling, or in a mixture of two."""
    versions, positions = BUILT_IN.versions("", found.op_type), _NOW_INPUTS.get(found.op_type, {})
    spelled = ", ".join(f"'{name}'" for name in attributes if name not in found.schema.attribute_types)
    if positions:
        found = versions[-1]
        if found.op_type == "Resize" and ctx.node.opset < 11 and len(inputs) <= 2:
            attributes.setdefault("coordinate_transformation_mode", "asymmetric")
            attributes.setdefault("nearest_mode", "floor")
            inputs = [inputs[0], None, *inputs[1:]]
        inputs = [*inputs, *[None] * (max(positions.values()) + 1 - len(inputs))]
        moved = {name: attributes.pop(name) for name in positions if name in attributes}
        inputs = _with_inputs(ctx, found.op_type, inputs, moved, may_differ=not attributes.get("allowzero"))
    else:
        fitting = [one for one in versions if attributes.keys() <= one.schema.attribute_types.keys()]
        if not fitting:
            return found, inputs
        found = fitting[-1]
    take(ctx, f"{spelled or 'an input'} is read as in another opset than {ctx.node.opset}")
    return found, inputs


def _with_inputs(
    ctx: Context, op_type: str, inputs: list[Any], moved: dict[str, Any], *, may_differ: bool
) -> list[Any]:
    """Makes inputs of the attributes. With `may_differ`, one that is given twice need only have the same effect."""
    by_inputs, by_attributes, conflict = [*inputs], [*inputs], None
    for name, setting in moved.items():
        at, value = _NOW_INPUTS[op_type][name], ctx.value([setting] if name == "k" else setting)
        value, given = value.astype(inputs[0].dtype) if name in _DEFAULTS else value, inputs[at]
        if given is None or given.size == 0:
            by_inputs[at] = by_attributes[at] = value if value.size else given
            continue
        known = given.try_constant()
        agrees = known is not None and np.array_equal(known.reshape(-1), np.reshape(setting, -1).astype(known.dtype))
        says_nothing = not value.size or name == "ratio" or (name in _DEFAULTS and setting == _DEFAULTS[name])
        if not agrees and not says_nothing:
            by_attributes[at], theirs = value, repr(given) if known is None else known.tolist()
            conflict = ambiguous(f"'{name}' is given twice", f"the attribute's {setting}", f"the input's {theirs}")
    if conflict and not (may_differ and settings_agree(op_type, by_inputs, by_attributes)):
        raise conflict
    return by_inputs
