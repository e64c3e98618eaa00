"""The state of one import, and what a converter sees of it as `ctx`."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, Protocol, overload

from onnx2trt_py.arrays.value import Composite, Value
from onnx2trt_py.backend.api import Network, Tensor, is_weakly_typed
from onnx2trt_py.emit.log import Log
from onnx2trt_py.emit.record import InputAxis
from onnx2trt_py.emit.weights import NO_DOUBLE
from onnx2trt_py.importer import converter_sources
from onnx2trt_py.importer.caches import Caches
from onnx2trt_py.importer.plugin_layers import PluginLayers
from onnx2trt_py.importer.position import Frame, NodeEmitter, NodeInfo
from onnx2trt_py.importer.precision.policy import Policy
from onnx2trt_py.importer.registry import BUILT_IN, Converter
from onnx2trt_py.importer.scopes import Scopes
from onnx2trt_py.importer.weak_typing import WeakTyping
from onnx2trt_py.model.graph import Body, Node
from onnx2trt_py.model.reader import Model
from onnx2trt_py.model.tensors import Array, DType
from onnx2trt_py.overriding import overriding
from onnx2trt_py.plugins.creators import PluginId
from onnx2trt_py.settings.record import Settings
from onnx2trt_py.symbolic import dtypes

NEWEST_OPSET = 29
OP_OPSET = 28
"""The opset of `ctx.op`. It is part of the public interface, and never changes."""


class Pass(Protocol):
    """Sees a node with its inputs and attributes, and gives the inputs to convert it with."""

    def __call__(self, ctx: Context, node: Node, inputs: list[Any], attributes: dict[str, Any]) -> list[Any]: ...


class Attempt(NamedTuple):
    """At a loop's body with no size from data. It ends early: such a size can fail the build even if it is unused."""

    check_layers: Callable[[], object]  # Raises, after a node.
    covers: Callable[[Tensor], bool]  # Whether a node that reads this tensor belongs to the body.


@dataclass
class ParserState:
    """What a caller sets through the stock parser's methods, and not by keyword."""

    flags: frozenset[str] = frozenset()  # Names from `trt.OnnxParserFlag`.
    initializers: dict[str, Array] = field(default_factory=dict)  # Stand in for the main graph's own.
    builder_config: Any = None


class Origin(NamedTuple):
    """The standard node that a built-in converter made a tensor from, for rewrites and passes to look back."""

    name: str
    op_type: str
    inputs: list[Any]
    attributes: dict[str, Any]
    result: Value


class OpenIf(NamedTuple):
    """An If of which a branch is being imported."""

    body: Body
    outputs: Sequence[str]
    branch: Body


class _Operator(Protocol):
    @overload
    def __call__(self, *inputs: Any, outputs: int, **attributes: Any) -> tuple[Value, ...]: ...
    @overload
    def __call__(self, *inputs: Any, **attributes: Any) -> Value: ...


class Operators:
    """`ctx.op`: the built-in converters of the default domain, whatever the model's opset and the user's overrides."""

    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx

    def __getattr__(self, op_type: str) -> _Operator:
        ctx, found = self._ctx, BUILT_IN.find("", op_type, OP_OPSET)
        if found is None:
            raise AttributeError(f"ctx.op has no operator {op_type!r}")

        def call(*inputs: Any, outputs: int | None = None, **attributes: Any) -> Any:
            operands = [item if item is None or isinstance(item, Composite) else ctx.value(item) for item in inputs]
            node = NodeInfo(ctx.node.name, op_type, "", OP_OPSET, ["output"] * (outputs or 1))
            convert = partial(found, ctx)
            with overriding(ctx, "node", node), ctx.symbols.serving(user=False):
                if ctx.precision is None or not ctx.precision.opens_products:
                    result = convert(operands, attributes)
                else:
                    result = ctx.precision.convert(op_type, operands, attributes, convert)
            results = tuple(result) if isinstance(result, tuple | list) else (result,)
            if outputs is not None:
                return results[:outputs]
            results = tuple(item for item in results if item is not None)
            return results[0] if len(results) == 1 else results

        return call


class Context(NodeEmitter):
    """An emitter that knows the graph."""

    def __init__(self, network: Network, log: Log, model: Model, settings: Settings, state: ParserState) -> None:
        super().__init__(network, log, Value, narrows_indices=settings.int64 != "keep")
        self.model = model
        self.weights.copies_mapped = model.files.is_transient
        self.settings, self.state = settings, state
        self.layers.allows_tf32 = settings.tf32
        self.passes: list[Pass] = []
        self.user_registries = converter_sources.registries(settings.converters, log.warning)
        self.plugins = PluginLayers(self, state.flags)
        self.op = Operators(self)
        self.scopes: Scopes[Value | Composite] = Scopes()
        self.frame = Frame(model.opsets)
        self.body: Body = model.graph  # The innermost.
        self.node = NodeInfo("", "", "", 0, ())
        self.node_outputs: dict[str, list[Tensor]] = {}
        self.precision: Policy | None = None  # Set for a 16-bit import.
        self.caches: Caches | None = None  # Set if some are updated in place.
        self.origins: dict[Value | Composite, Origin] = {}
        self.weak_typing = WeakTyping(self.layers, log, state.builder_config) if is_weakly_typed(network) else None
        self.readings: set[tuple[str, str]] = set()  # Of invalid nodes, by operator: those warned of so far.
        self.open_ifs: list[OpenIf] = []
        self.branch_faults: list[Value] = []  # Where one holds, the innermost open branch has invalid results.
        self.size_ranges: dict[InputAxis, tuple[int, int]] = {}  # Over the profiles, where the import may rely on them.
        self.attempt: Attempt | None = None
        self.clamped: list[str] = []  # Constants that `int64="narrow"` changed.
        self.converters: dict[tuple[str, str, int], Converter | None] = {}  # Those looked up so far.
        self.folds: dict[tuple[Any, ...], tuple[Value, object]] = {}  # Results on sizes, by node and inputs.

    def substitute(self, tensors: dict[Tensor, Tensor]) -> None:
        """In a finished network, each value takes the place of its key."""
        self.naming.apply()
        if not tensors:
            return
        self.layers.substitute(tensors)
        for outputs in self.node_outputs.values():
            outputs[:] = [tensors.get(tensor, tensor) for tensor in outputs]
        if self.weak_typing:
            self.weak_typing.restore_output_types()

    def product(self, compute: Callable[..., Value], operands: Sequence[Value], op_type: str) -> Value:
        if self.precision is None or not self.precision.opens_products:
            return compute(*operands)
        result: Value = self.precision.convert(op_type, list(operands), {}, lambda inputs, _: compute(*inputs))
        return result

    def plugin(
        self,
        name: str,
        inputs: Sequence[Any],
        fields: Mapping[str, Any] | None = None,
        *,
        version: str = "1",
        namespace: str = "",
        shape_inputs: Sequence[Any] = (),
    ) -> Any:
        """Adds a layer for a registered plugin, and returns its one value or a tuple of them."""
        results = self.plugins.add(PluginId(name, str(version), namespace), inputs, shape_inputs, fields or {})
        return results[0] if len(results) == 1 else results

    def require_library(
        self, name_or_path: str | os.PathLike[str], plugin: str | None = None, major: int | None = None
    ) -> str:
        """Records that this node needs a plugin library, and returns its real path.

        A logical name stands for `lib<name>.so.<major>` or `<name>_<major>.dll`, by default with TensorRT's major.
        """
        return self.plugins.require_library(name_or_path, plugin, major)

    def graph_type(self, dtype: DType) -> DType:
        """The type that a tensor of the model has in this import."""
        if dtype == dtypes.FLOAT64:
            self.warn_of_double()
        elif dtype == dtypes.INT64 and self.settings.int64 == "narrow":
            self.log.warning('int64="narrow": INT64 weights, tensors and bindings become INT32.')
            return dtypes.INT32
        return dtype

    def warn_of_double(self) -> None:
        self.log.warning(NO_DOUBLE)


def context_of(value: Value) -> Context:
    """The import that a converter's input belongs to."""
    assert isinstance(value.emitter, Context)
    return value.emitter
