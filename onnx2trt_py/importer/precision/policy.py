"""Decides, node by node, what is computed in 16 bits."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import ml_dtypes

from onnx2trt_py.arrays.ragged.values import RaggedValue
from onnx2trt_py.arrays.value import Value
from onnx2trt_py.backend.api import Tensor
from onnx2trt_py.emit.emitter import Emitter
from onnx2trt_py.emit.log import Log
from onnx2trt_py.emit.record import PrecisionReport
from onnx2trt_py.importer.precision import constants
from onnx2trt_py.importer.precision import operators as kinds
from onnx2trt_py.importer.precision.calls import Call
from onnx2trt_py.importer.precision.choice import TYPES
from onnx2trt_py.importer.precision.demands import Demands
from onnx2trt_py.importer.precision.rehearsal import EXACT, Emitted, Work, float32_work
from onnx2trt_py.importer.precision.twins import Twins
from onnx2trt_py.model.graph import Node
from onnx2trt_py.model.reader import Model
from onnx2trt_py.model.tensors import bit_width, dtype_to_onnx
from onnx2trt_py.overriding import overriding
from onnx2trt_py.settings.record import Settings
from onnx2trt_py.symbolic import dtypes, folding
from onnx2trt_py.symbolic.dtypes import FLOAT32

Convert: TypeAlias = Callable[[list[Any], dict[str, Any]], Any]

_LISTED = kinds.SELECTIONS | kinds.NORMALIZATIONS | kinds.ARITHMETIC | kinds.PRODUCTS | {"DequantizeLinear"}
_ROUNDED_ANYWAY = kinds.NORMALIZATIONS | {"QuantizeLinear"}
_VIEWS = {"Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"}
_LOOK_UPS = (kinds.SELECTIONS - _VIEWS) | {"EmbedLayerNormalization"}  # On a large weight, they start 16 bits.

DECODING = "decodes the outputs"
FOLLOWS = "its inputs are float32"
RAGGED = "its size changes from trip to trip of a loop"
UNLISTED = "no 16-bit form is known to be safe"
_UNMEASURED = (
    "The ranges of the float16 tensors were never measured. An input or activation beyond 65,504, or one that stays "
    "below 6e-5, gives wrong results that may look plausible. Give real inputs with --samples or samples=."
)


@dataclass
class _Owner:
    """The model's node that is being converted. What a converter or a schema's function does counts as its work."""

    name: str = ""
    kept: str | None = None  # Why all of its work stays in float32.
    opens_products: bool = False  # While its converter leaves it to the calls inside it to take 16 bits.
    calls: int = 0

    def next_work(self, op_type: str) -> Work:
        self.calls += 1
        return self.name, op_type, self.calls


class Policy:
    def __init__(self, emitter: Emitter[Value], model: Model, settings: Settings, *, is_rehearsal: bool) -> None:
        """A rehearsal rounds nothing, so that its layers can be analysed, and what would be rounded can be measured."""
        assert settings.half is not None
        self._dtype = TYPES[settings.half]
        self._layers = emitter.layers
        self._demands = Demands(model)
        self.needs_float32: dict[Work, str] = {}  # As a rehearsal has found, with the reason.
        self._emitted: list[Emitted] = []  # By a rehearsal.
        self._chosen = dict(settings.kept)
        self._twins = Twins(emitter, FLOAT32 if is_rehearsal else self._dtype)
        self._owner = _Owner()
        self.report = PrecisionReport(settings.half, self._chosen, settings.ranges_measured)
        emitter.layers.record.precision = self.report
        self._rounded: list[tuple[str, Value]] = []  # Each value that a node takes or gives in 16 bits.

    @property
    def opens_products(self) -> bool:
        """Whether the running converter was given float32, and leaves it to the calls inside it to take 16 bits."""
        return self._owner.opens_products

    def convert_node(
        self, node: Node, inputs: list[Any], attributes: dict[str, Any], convert: Convert, *, kind: str | None
    ) -> Any:
        """`kind` is the operator, if a built-in converter gets it; "" for a user's converter; otherwise None."""
        with self.owned_by(node, opens_products=kind == ""):
            return self.convert(kind or "", inputs, attributes, convert)

    def note_ragged(self, node: Node) -> None:
        """Such a node is converted without this policy. Of those, only a product would have taken 16 bits by itself."""
        if node.op_type in kinds.PRODUCTS:
            self.report.kept[node.name] = RAGGED

    def finish(self, log: Log) -> None:
        """Once the tensors have their final names."""
        if self._twins.dtype == FLOAT32:
            self.report.rounded = [(node, value.tensor().name) for node, value in self._rounded]
        elif self._dtype == dtypes.FLOAT16 and self.report.narrowed and not self.report.ranges_measured:
            log.warning(_UNMEASURED)

    def findings(self) -> dict[Work, str]:
        """Of a finished rehearsal, for the next import's `needs_float32`."""
        return float32_work(self._layers, self._emitted, self._dtype)

    def owned_by(self, node: Node, *, opens_products: bool) -> overriding:
        name = node.name if node.name in self._demands.names else self._owner.name
        return overriding(self, "_owner", _Owner(name, self._owner.kept or self._chosen.get(name), opens_products))

    def _opening(self, opens_products: bool) -> overriding:
        return overriding(self._owner, "opens_products", opens_products)

    def convert(self, op_type: str, inputs: list[Any], attributes: dict[str, Any], convert: Convert) -> Any:
        """`convert(inputs, attributes)`, on 16-bit twins if that is safe. The results have the model's types."""
        call, work = Call.of(op_type, inputs, attributes), self._owner.next_work(op_type)
        first, results = self._layers.network.num_layers, self._in_its_type(call, work, convert)
        self._note(call, work, first, _listed(results))
        return results

    def _note(self, call: Call, work: Work, first: int, results: Sequence[Any]) -> None:
        """In a rehearsal, after a call whose layers begin at `first`."""
        if self._twins.dtype == FLOAT32:
            fit, positions = call.constants_fit(self._dtype), slice(first, self._layers.network.num_layers)
            is_exposed = not fit or (not call.operands if call.op_type else self.opens_products)
            self._emitted.append(Emitted(work, positions, _tensors(call.operands), _tensors(results), fit, is_exposed))

    def _in_its_type(self, call: Call, work: Work, convert: Convert) -> Any:
        inputs, attributes, owner = call.inputs, call.attributes, self._owner
        if any(isinstance(x, Value) and dtypes.is_float(x.dtype) and x.dtype.itemsize == 2 for x in inputs):
            with self._opening(False):  # The model has chosen.
                return convert(inputs, attributes)
        if (reason := self._objection(call, self.needs_float32.get(work))) is None:
            if call.op_type in kinds.PRODUCTS:
                self.report.narrowed[owner.name] = True
            if call.dequantizes_bytes:
                # It writes 16 bits itself: a cast would part it from the product that it must fuse with.
                attributes = attributes | {"output_dtype": dtype_to_onnx(self._twins.dtype)}
                return self._in_16_bits(lambda: convert(inputs, attributes), [])
            return self._in_16_bits(lambda *twins: convert(call.with_operands(twins), attributes), call.operands)
        count = len(self._rounded)
        with self._opening(call.op_type in kinds.COMPOSED if call.op_type else owner.opens_products):
            results = convert(inputs, attributes)
        is_new = any(y.known is None and not any(y is x for x in inputs) for y in _float32(_listed(results)))
        if is_new and count == len(self._rounded) and owner.name not in self.report.narrowed:
            self.report.kept.setdefault(owner.name, owner.kept or reason)
        return results

    def fused(self, compute: Callable[..., Value], *operands: Value, nodes: Sequence[str] = ()) -> Value:
        """An attention, which stands for `nodes` too. It is safe inside, so only its operands are judged."""
        owner, work = self._owner, self._owner.next_work("Attention")
        self._note(Call.of("Attention", list(operands), {}), work, self._layers.network.num_layers, ())
        owner.kept = owner.kept or next(filter(None, map(self._chosen.get, nodes)), self.needs_float32.get(work))
        if owner.kept or any(x.dtype != FLOAT32 for x in operands):
            return compute(*operands)
        self.report.narrowed[owner.name] = True
        result: Value = self._in_16_bits(compute, operands)
        return result

    def _in_16_bits(self, compute: Callable[..., Any], operands: Sequence[Value]) -> Any:
        owner = self._owner
        with self._opening(False):
            results = self._twins.widened(compute(*map(self._twins.narrowed, operands)))
        rounded = (*operands, *_float32(_listed(results)))
        self._rounded += [(owner.name, x) for x in rounded if x.known is None and not isinstance(x, RaggedValue)]
        self.report.kept.pop(owner.name, None)
        self.report.narrowed.setdefault(owner.name, False)
        return results

    def _objection(self, call: Call, finding: str | None) -> str | None:
        """Why the call computes in float32, if it does."""
        op_type, operands, name = call.op_type, call.operands, self._owner.name
        if self._owner.kept:
            return self._owner.kept
        if finding not in (None, EXACT):
            return finding
        is_exact, is_decoding = finding == EXACT, name in self._demands.decoding
        if op_type not in _LISTED or not operands:
            return UNLISTED if operands and not is_exact else EXACT
        if name in self._demands.centring:
            return "centres a normalization"
        carried = [self._twins.is_carried(x) for x in operands if x.constant is None]
        if op_type in kinds.PRODUCTS:
            return EXACT if is_exact else None
        rounds_nothing = op_type in kinds.SELECTIONS and all(carried) and len(carried) == len(operands)
        if (is_exact or (is_decoding and op_type not in _ROUNDED_ANYWAY)) and not rounds_nothing:
            return EXACT if is_exact else DECODING
        if op_type == "DequantizeLinear":
            fits = self._dequantized_peak(call) <= float(ml_dtypes.finfo(self._dtype).max)
            return None if fits else "its scale may be beyond the type's range"
        is_table = op_type in _LOOK_UPS and operands[0].is_weight and not folding.is_small(operands[0].shape)
        return None if any(carried) or is_table else FOLLOWS

    @staticmethod
    def _dequantized_peak(call: Call) -> float:
        stored, scale = call.inputs[:2]
        if stored is None or scale is None or scale.constant is None:
            return math.inf
        if call.attributes.get("output_dtype") not in (None, 0, dtype_to_onnx(FLOAT32)):
            return math.inf
        if stored.constant is not None and stored.dtype == dtypes.INT32:  # A bias.
            return constants.peak(stored.constant.astype(FLOAT32)) * constants.peak(scale.constant)
        is_float = dtypes.is_float(stored.dtype)
        steps = ml_dtypes.finfo(stored.dtype).max if is_float else 2 ** bit_width(stored.dtype)
        return float(steps) * constants.peak(scale.constant)


def _listed(results: Any) -> Sequence[Any]:
    return results if isinstance(results, tuple | list) else [results]


def _float32(items: Sequence[Any]) -> list[Value]:
    return [item for item in items if isinstance(item, Value) and item.dtype == FLOAT32]


def _tensors(items: Sequence[Any]) -> list[Tensor]:
    return [x.emitted for x in _float32(items) if x.constant is None and x.emitted is not None]
