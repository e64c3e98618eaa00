"""Imports a model's main graph: its inputs and outputs become the network's."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from contextlib import closing
from functools import partial

import numpy as np

from onnx2trt_py.arrays.primitives import attention, doubles, sampling
from onnx2trt_py.arrays.tracing import emitting_into
from onnx2trt_py.arrays.value import Value
from onnx2trt_py.backend.api import Tensor, create_network
from onnx2trt_py.bindings.profiles import largest_sizes, size_ranges
from onnx2trt_py.emit.conversion import convert_tensor
from onnx2trt_py.emit.record import Binding
from onnx2trt_py.emit.storage import output_type
from onnx2trt_py.emit.unique_names import MAX_NAME_BYTES, is_too_long
from onnx2trt_py.errors import ErrorCode, ModelError, invalid_graph, unsupported
from onnx2trt_py.importer import runtime_checks, walk
from onnx2trt_py.importer.barriers import add_barriers
from onnx2trt_py.importer.binding_types import BindingTypes, saturating_cast
from onnx2trt_py.importer.caches import Caches
from onnx2trt_py.importer.context import NEWEST_OPSET, Context
from onnx2trt_py.importer.idle_reshapes import keep_reshapes_apart
from onnx2trt_py.importer.lenient import inputs
from onnx2trt_py.importer.merged_reads import keep_reads_apart
from onnx2trt_py.importer.passes.sparsity import Pruning
from onnx2trt_py.importer.precision.policy import Policy
from onnx2trt_py.importer.precision.refinement import refine
from onnx2trt_py.importer.precision.rehearsal import Work
from onnx2trt_py.importer.recovery import Diagnosis
from onnx2trt_py.importer.respelling import respell
from onnx2trt_py.importer.single_rows import keep_numbers_out_of_products
from onnx2trt_py.importer.tuning.forms import take_faster_forms
from onnx2trt_py.model.graph import Port
from onnx2trt_py.model.limits import check_expansion
from onnx2trt_py.settings.shapes import Dimensions
from onnx2trt_py.symbolic import dtypes
from onnx2trt_py.symbolic.shapes import MAX_RANK, Dim, Symbol

_OLDEST_OPSET = 7


def import_graph(ctx: Context, *, is_rehearsal: bool = False, looks_ahead: bool = True) -> None:
    """A rehearsal for 16 bits computes in float32. Unless it is the first, it looks ahead by an earlier one."""
    graph = ctx.model.graph
    if ctx.model.opsets.get("", _OLDEST_OPSET) < _OLDEST_OPSET:
        ctx.log.warning(f"Opset {ctx.model.opsets['']} is older than {_OLDEST_OPSET}, and is read by its own rules.")
    if ctx.model.opsets.get("", 0) > NEWEST_OPSET:
        ctx.log.warning(
            f"Opset {ctx.model.opsets['']} is newer than {NEWEST_OPSET}, and is read as that: verify the results."
        )
    outputs = {port.name: port for port in graph.outputs}
    if not outputs:
        raise invalid_graph("the graph has no outputs")
    for port in (*graph.inputs, *graph.outputs):
        if is_too_long(port.name):  # A caller could not find it under a shorter one.
            reason = f"the name '{port.name:.60}...' has more than the {MAX_NAME_BYTES} bytes of an input's or output's"
            raise unsupported(reason, ErrorCode.UNSUPPORTED_GRAPH)
    ctx.naming.tensor_names.reserve([*outputs, *(port.name for port in graph.inputs)])
    ctx.naming.layer_names.reserve(initializer.name for initializer in graph.initializers)

    check_expansion(graph, ctx.model.functions)
    runtime_checks.begin(ctx, is_wanted=ctx.settings.runtime_checks and not is_rehearsal)

    settings, record, io_types = ctx.settings, ctx.layers.record, BindingTypes(graph, ctx.settings)
    failed_rehearsal = None
    if settings.precision:
        ctx.precision = Policy(ctx, ctx.model, settings, is_rehearsal=is_rehearsal)
        try:
            ctx.precision.needs_float32 = _rehearse(ctx) if looks_ahead else {}
        except ModelError as error:  # The import will say the same, and leave a network that can be examined.
            failed_rehearsal = error
    if settings.sparsity == "force":
        record.pruned = []
        ctx.passes.append(Pruning(record.pruned))
    diagnosis = Diagnosis(ctx)
    # Folding overflows and divides by zero as the engine would.
    with np.errstate(all="ignore"), emitting_into(ctx):
        _add_inputs(ctx, outputs, io_types, diagnosis)
        # A refitter must find the same layers, and knows no profile.
        if settings.profiles and settings.trusts_maxima and not settings.is_refittable and not diagnosis.errors:
            ctx.symbols.limit_of = partial(_limit_of, ctx, largest_sizes(ctx.layers.network, settings.profiles))
            ctx.size_ranges = size_ranges(ctx.layers.network, settings.profiles)
        record.state = settings.state_layout
        if record.state and record.state.in_place and not diagnosis.errors:
            ctx.caches = Caches(ctx, ctx.scopes, record.state)
        _add_initializers(ctx, diagnosis)
        diagnosis.import_nodes(graph)
        try:
            ctx.naming.apply()
        except ModelError as error:
            diagnosis.errors.append(error)
        for port in outputs.values():
            if not diagnosis.is_tainted(port.name):
                try:
                    _mark_output(ctx, port, io_types)
                except ModelError as error:
                    diagnosis.errors.append(error)
        if ctx.checks.is_reporting and not diagnosis.errors:
            runtime_checks.add_output(ctx)
        if not diagnosis.errors:
            attention.spell_out_beside_loops(ctx.layers)
            sampling.resize_before_loops(ctx)
    if diagnosis.errors:
        first, *others = diagnosis.errors
        first.further = others
        raise first
    if failed_rehearsal:
        raise failed_rehearsal
    io_types.require_all_used()
    if ctx.caches:
        ctx.caches.check()
    if not is_rehearsal and (settings.quantized or settings.calibration_table is not None):
        from onnx2trt_py.importer.quantizer.placement import quantize_products  # It needs the evaluator.

        quantize_products(ctx)
    if ctx.precision:
        ctx.precision.finish(ctx.log)
    if not is_rehearsal:
        if record.state and record.state.shares_weights:
            from onnx2trt_py.importer.step_weights import share_weights_between_profiles  # It needs the evaluator.

            share_weights_between_profiles(ctx)
        keep_numbers_out_of_products(ctx)
        keep_reshapes_apart(ctx)
        refine(ctx)
        take_faster_forms(ctx)
        if settings.respell:
            respell(ctx, settings.respell)
        keep_reads_apart(ctx)
        if settings.barriers:
            add_barriers(ctx, settings.barriers)
    if ctx.weak_typing:
        ctx.weak_typing.pin()
    if ctx.clamped:
        ctx.log.warning(f"Values beyond INT32 were clamped in: {', '.join(ctx.clamped)}")


def _rehearse(ctx: Context) -> dict[Work, str]:
    """Imports the model in float32, into a network that is dropped, to see what must not take 16 bits."""
    log = copy.copy(ctx.log)
    log.is_verbose = False
    with closing(Context(create_network(ctx.layers.network.builder), log, ctx.model, ctx.settings, ctx.state)) as trial:
        trial.weights.copies_mapped = False  # It needs no copies of them.
        import_graph(trial, is_rehearsal=True, looks_ahead=False)
        assert trial.precision is not None
        return trial.precision.findings()


def _add_inputs(ctx: Context, outputs: dict[str, Port], io_types: BindingTypes, diagnosis: Diagnosis) -> None:
    named_sizes: dict[str, Dim] = {}
    needs_sizes = ctx.settings.profiles and inputs.ranks_depend_on_sizes(ctx.model)
    for port in ctx.model.graph.inputs:
        try:
            value = _add_input(ctx, port, port.name in outputs, io_types, named_sizes)
            walk.define(ctx, port.name, inputs.with_given_sizes(ctx, port, value) if needs_sizes else value)
        except ModelError as error:
            code = ErrorCode.INVALID_GRAPH if error.code == ErrorCode.INVALID_GRAPH else ErrorCode.UNSUPPORTED_GRAPH
            diagnosis.errors.append(ModelError(code, f"input '{port.name}': {error}", input_name=port.name))
            diagnosis.give_up_on(port.name)


def _add_input(ctx: Context, port: Port, is_output: bool, io_types: BindingTypes, named_sizes: dict[str, Dim]) -> Value:
    declared = port.dtype
    dimensions: Dimensions | None = port.dimensions
    if declared is None:
        kind = (port.type.WhichOneof("value") or "tensor_type").removesuffix("_type")
        raise unsupported("it has no element type" if kind == "tensor" else f"TensorRT binds tensors, and no {kind}")
    if dimensions is None:
        dimensions = inputs.undeclared_dimensions(ctx, port.name)
    if len(dimensions) > MAX_RANK:
        raise unsupported(f"it has rank {len(dimensions)}, and TensorRT allows {MAX_RANK}")
    if port.is_optional:
        ctx.log.warning(f"Optional input '{port.name}' is bound as a required tensor, so it always counts as present.")
    bound = io_types.of_input(port.name, declared)
    dtype = ctx.graph_type(bound)
    # Two bindings cannot share a name, and as in the stock parser the output keeps it.
    name = ctx.naming.tensor_names.claim(f"__{port.name}" if is_output else port.name, owner=not is_output)
    sizes = tuple(dim if isinstance(dim, int) else -1 for dim in dimensions)
    tensor = ctx.network.add_input(name, ctx.types[dtypes.binding_type(dtype, dimensions)], sizes)
    ctx.naming.name_binding(tensor, name, port.name)
    ctx.layers.record.inputs[name] = Binding(port.name, bound)

    shape = list(ctx.wrap(tensor).shape)
    for axis, dim in enumerate(dimensions):
        # Some exporters write "-1" or "?" for any unknown size, which does not make them equal.
        if isinstance(dim, str) and dim != "?" and not dim.startswith("-"):
            if not is_too_long(dim):
                tensor.set_dimension_name(axis, dim)
            shape[axis] = named_sizes.setdefault(dim, shape[axis])
    return saturating_cast(ctx.wrap(tensor, dtype, shape), ctx.graph_type(declared))


def _limit_of(ctx: Context, limits: Mapping[str, tuple[int, ...]], symbol: Symbol) -> int | None:
    """For a dimension or an element of a tensor. The build checks its profiles against each limit that was used."""
    tensor, index = symbol.operands
    limit = limits.get(tensor.name) if tensor.is_network_input else None
    if limit is None or (symbol.kind == "DIMENSION") != (-1 in tuple(tensor.shape)):
        return None
    if symbol.kind == "DIMENSION":  # A size may have been inferred since the limits were worked out.
        limit = tuple(most if size < 0 else size for size, most in zip(tensor.shape, limit, strict=True))
    ctx.layers.record.limits[tensor.name] = limit
    return int(limit[index])


def _add_initializers(ctx: Context, diagnosis: Diagnosis) -> None:
    given = ctx.state.initializers
    for initializer in ctx.model.graph.initializers:
        name = initializer.name
        try:
            value = walk.define(ctx, name, ctx.constant(given[name] if name in given else initializer.view()))
        except ModelError as error:
            # One missing or short data file fails every tensor in it.
            if not any(
                error.code == earlier.code == ErrorCode.MODEL_DESERIALIZE_FAILED for earlier in diagnosis.errors
            ):
                diagnosis.errors.append(error)
            diagnosis.give_up_on(name)
            continue
        assert isinstance(value, Value)
        value.is_initializer = True
        if ctx.log.is_verbose:
            ctx.log.verbose(f"Registering initializer: {name} {value!r}")


def _mark_output(ctx: Context, port: Port, io_types: BindingTypes) -> None:
    ctx.node = ctx.node._replace(name=f"output_{port.name}")
    value = ctx.scopes.lookup(port.name)
    if not isinstance(value, Value):
        raise value.objection("") or unsupported(
            f"output '{port.name}' is no tensor, and TensorRT binds only those", ErrorCode.UNSUPPORTED_GRAPH
        )
    declared = port.dtype
    if declared is None:
        declared = value.dtype
    elif declared != value.dtype:
        value = _as_declared(ctx, port, value)
    bound = io_types.of_output(port.name, declared)
    if ctx.caches is None or (tensor := ctx.caches.output(port.name, value)) is None:
        tensor = _own_tensor(ctx, value if bound == declared else saturating_cast(value, ctx.graph_type(bound)))
    ctx.naming.name_binding(tensor, ctx.naming.tensor_names.claim(port.name, owner=True), port.name)
    ctx.naming.note_node(ctx.node.name)
    ctx.naming.apply()
    (ctx.weak_typing or ctx.network).mark_output(tensor)
    ctx.layers.record.outputs[tensor.name] = Binding(port.name, bound)
    ctx.layers.check()


def _as_declared(ctx: Context, port: Port, value: Value) -> Value:
    """The caller allocates what the file declares, so the binding must have that type."""
    assert port.dtype is not None
    dtype = ctx.graph_type(port.dtype)
    if dtype != value.dtype:
        ctx.log.warning(f"Output '{port.name}' is declared as {dtype} and computed as {value.dtype}, so it is cast.")
    return value.astype(dtype)


def _own_tensor(ctx: Context, value: Value) -> Tensor:
    if value.dtype == dtypes.FLOAT64:
        ctx.warn_of_double()
        value = doubles.as_output(value)
    if value.dtype == dtypes.UINT8:  # Only inputs and outputs may have this type, so each gets a cast of its own.
        return convert_tensor(ctx.layers, value.tensor(dtypes.FLOAT32), dtypes.FLOAT32, dtypes.UINT8)
    tensor = value.tensor(output_type(value))
    if value.known is None and not value.is_weight and not tensor.is_network_input and not tensor.is_network_output:
        return tensor
    return ctx.network.add_identity(tensor).get_output(0)
