"""The calibration tables of earlier releases of TensorRT and of onnxruntime, which give INT8 scales by tensor name."""

from __future__ import annotations

import json
import re
import struct
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from onnx2trt_py.arrays.value import Value
from onnx2trt_py.backend.api import Tensor
from onnx2trt_py.emit.layer_names import node_name_of, node_of
from onnx2trt_py.errors import ErrorCode, ModelError, Onnx2TrtError
from onnx2trt_py.files import read_text
from onnx2trt_py.importer.context import Context
from onnx2trt_py.importer.precision import operators
from onnx2trt_py.importer.quantizer.products import CARRYING, Product
from onnx2trt_py.importer.quantizer.rounding import GRIDS, SMALLEST_SCALE
from onnx2trt_py.settings.scales import Rounding

_HEADER = re.compile(r"TRT-\S+", re.IGNORECASE)
_ENTRY = re.compile(r"(.*\S)\s*:\s*(?:0x)?([0-9a-f]{1,8})", re.IGNORECASE)  # A name may hold colons.
_RANGE = re.compile(r"(.*[^\s:]) (-?(?:\d+\.\d*(?:e[-+]?\d+)?|\d+e[-+]?\d+|inf)|nan)")  # As onnxruntime writes it.
_STEPS = GRIDS["int8"].highest


def read_table(path: Path) -> dict[str, float]:
    """Scales by tensor name."""
    if path.suffix == ".flatbuffers":
        raise Onnx2TrtError(f"{path} cannot be read: give the calibration.json that onnxruntime wrote beside it")
    text = read_text(path)
    lines = [(number, line.strip()) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    ranges = [_RANGE.fullmatch(line) for _, line in lines]
    if text.lstrip().startswith("{"):
        scales = _from_json(text, path)
    elif all(ranges):
        scales = {found[1]: abs(float(found[2])) / _STEPS for found in ranges if found}
    else:
        scales = _from_hex(lines, path)
    if not scales:
        raise Onnx2TrtError(f"{path} holds no scales")
    return scales


def _from_json(text: str, path: Path) -> dict[str, float]:
    """onnxruntime's, which has each tensor's lowest and highest number: as a pair, or in later releases by name."""

    def peak(item: object) -> float:
        if isinstance(item, dict):
            item = item["data"] if "data" in item else [item["lowest"], item["highest"]]
        return max(map(peak, item)) if isinstance(item, list) else abs(float(item))  # type: ignore[arg-type]

    try:
        items = json.loads(text)
        return {name: peak(item) / _STEPS for name, item in (items["data"] if "CLS" in items else items).items()}
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise Onnx2TrtError(f"{path} is not onnxruntime's table of ranges by tensor name: {error!r}") from error


def _from_hex(lines: list[tuple[int, str]], path: Path) -> dict[str, float]:
    if lines and _HEADER.fullmatch(lines[0][1]) and not _ENTRY.fullmatch(lines[0][1]):
        del lines[0]
    scales: dict[str, float] = {}
    for number, line in lines:
        place = f"{path}, line {number}"
        if not (entry := _ENTRY.fullmatch(line)):
            raise Onnx2TrtError(
                f"{place}: {line[:80]!r} is not a tensor's name and its scale in hex, such as 'input: 3c010a14'. "
                "Only one header, such as TRT-8601-EntropyCalibration2, may come before those"
            )
        name, digits = entry.groups()
        (scale,) = struct.unpack(">f", bytes.fromhex(digits.zfill(8)))
        # TensorRT writes no leading zeros, but only a scale below 1e-29 has any.
        if len(digits) < 8 and scale:
            raise Onnx2TrtError(f"{place}: the scale {digits} of {name!r} has fewer than 8 digits, so it is cut short")
        if scales.setdefault(name, scale) != scale and not np.isnan(scale):
            raise Onnx2TrtError(f"{place}: {name!r} has the scale {scale:g} here, and {scales[name]:g} earlier")
    return scales


class Table:
    """Finds a table's scales for the tensors of a finished import."""

    def __init__(self, ctx: Context, scales: Mapping[str, float]) -> None:
        self._ctx, self._scales = ctx, scales
        known = ctx.model.graph.given.union(*((*node.inputs, *node.outputs) for node in ctx.model.all_nodes()))
        self._operators = {node.name: node.op_type for node in ctx.model.all_nodes() if not node.domain}
        self.unmatched = [name for name in scales if name not in known]
        if self.unmatched and len(self.unmatched) == len(scales):
            reason = f"no name in the calibration table, such as {self.unmatched[0]!r}, matches a tensor"
            raise ModelError(ErrorCode.INVALID_VALUE, f"{reason}: it was made for another model")
        values = {name: ctx.scopes.lookup(name) for name in reversed(list(scales)) if name in ctx.scopes}
        self._names = {
            x: name for name, value in values.items() if isinstance(value, Value) for x in value.tensors.values()
        }

    def roundings(self, product: Product) -> dict[int, Rounding] | str:
        """Of its computed factors, or why there are none."""
        if (operator := self._operators.get(product.node, "MatMul")) not in operators.PRODUCTS:
            return f"it is only how {operator} is computed"
        found = {}
        for factor in product.computed:
            if (name := self._name_of(factor.tensor)) is None:
                return f"the table has no scale for {self._ctx.layers.index.source(factor.tensor, CARRYING).name!r}"
            if not SMALLEST_SCALE <= (scale := self._scales[name]) < np.inf:
                return f"the scale of {name!r} is {scale:g}"
            found[factor.slot] = Rounding(np.array(scale, np.float32))
        return found

    def _name_of(self, tensor: Tensor) -> str | None:
        """The nearest that the table has, on the way back through the layers that change no number."""
        while tensor not in self._names:
            if (step := self._ctx.layers.index.producer(tensor)) is None:
                return None
            # A subgraph's tensors go by their own names. A function's are not the graph's.
            is_in_function = node_of(step.layer) != node_name_of(step.layer)
            if tensor.name in self._scales and tensor.name not in self._ctx.scopes and not is_in_function:
                return str(tensor.name)
            if step.kind not in CARRYING and tensor not in self._ctx.layers.copies:
                return None
            tensor = step.inputs[0]
        return self._names[tensor]
