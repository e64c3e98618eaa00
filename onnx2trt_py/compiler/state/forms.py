"""Chooses between caches that are updated in place and caches that are copied."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from onnx2trt_py.backend.features import Feature
from onnx2trt_py.backend.loading import describe_backend, load_backend
from onnx2trt_py.compiler.bisect import quietly
from onnx2trt_py.compiler.importing import ImportFailed, edited_model, import_model
from onnx2trt_py.compiler.state.pairs import TOKEN_INPUTS, Declared, declared_shapes, describe
from onnx2trt_py.compiler.state.plain_import import PlainImport
from onnx2trt_py.compiler.state.sizes import with_sizes
from onnx2trt_py.errors import UsageError, printable
from onnx2trt_py.model.graph import Graph
from onnx2trt_py.model.reader import Model
from onnx2trt_py.settings.patterns import look_up
from onnx2trt_py.settings.record import Settings, type_name
from onnx2trt_py.settings.state import CACHE_SWITCH, TOKEN_AXIS, Form, StateLayout, StateTensor

_CACHE_TYPES = ("float32", "float16", "bfloat16")


def with_state(model: Model, settings: Settings) -> Settings:
    """With the layout of the state, and the shapes, types and profiles that follow from it."""
    if settings.state is None:
        return settings
    graph, plain = edited_model(model, settings).graph, PlainImport(model, settings)
    declared = declared_shapes(graph)
    layout = describe(graph, settings.state, declared, plain.traced)
    if unused := {one.output for one in layout.of_form(Form.GIVEN)} - {None}:  # They repeat the input, or are empty.
        tensors = tuple(replace(one, output=None) if one.output in unused else one for one in layout.tensors)
        layout = replace(layout, tensors=tensors)
        settings = replace(settings, outputs=tuple(name for name in graph.output_names if name not in unused))
    settings = replace(settings, io_types=_types(graph, layout, settings, plain))
    wanted = replace(layout, tensors=tuple(_in_place(graph, one, declared) for one in layout.tensors))
    if wanted.of_form(Form.COPIED, Form.APPENDED, Form.SCATTERED):
        if not (obstacle := _obstacle(wanted, declared, settings)):
            caches = [one.input for one in wanted.of_form(Form.APPENDED)]
            heads = {name: [*declared[name][:-1], plain.last_size(name, declared[name][-1])] for name in caches}
            trial = with_sizes(settings, wanted, declared | heads)
            if not (obstacle := _failure(model, trial)):
                assert trial.state_layout is not None
                return replace(trial, state_layout=replace(trial.state_layout, shares_weights=len(trial.profiles) > 1))
        layout = replace(layout, obstacle=obstacle)
    settings = with_sizes(settings, layout, declared)
    assert settings.state_layout is not None
    is_counted = layout.mask or (layout.tokens is not None and layout.tokens.input in TOKEN_INPUTS)
    return settings if is_counted else replace(settings, state_layout=replace(settings.state_layout, tokens=None))


def _types(graph: Graph, layout: StateLayout, settings: Settings, plain: PlainImport) -> dict[str, str]:
    """An input and its output get one type: the one that was asked for either, or the 16 bits that their nodes take."""
    declared = {port.name: port.dtype for port in graph.inputs}
    types: dict[str, str] = {}
    half = settings.half and type_name(settings.half)
    for one in layout.tensors:
        names = [one.input, *filter(None, [one.output])]
        asked = {look_up(settings.io_types, name) for name in names} - {None}
        if len(asked) > 1:
            raise UsageError(f"io_types: {one.input!r} and {one.output!r} are one state, so they need one type")
        narrows = half and not asked and declared[one.input] == np.float32 and plain.takes_16_bits(one)
        dtype = half if narrows else next(iter(asked), None)
        if dtype and ("float" in dtype) == ("float" in str(declared[one.input])):
            types |= dict.fromkeys(names, dtype)
    return {**types, **settings.io_types}


def _in_place(graph: Graph, one: StateTensor, declared: Declared) -> StateTensor:
    """The form to try. The import then shows whether the model allows it."""
    dtype = next(port.dtype for port in graph.inputs if port.name == one.input)
    if len(declared[one.input]) != 4 or str(dtype) not in _CACHE_TYPES:
        return one
    if one.grows_along == TOKEN_AXIS:
        return replace(one, form=Form.APPENDED)
    scatter = next((node for node in graph.users.get(one.input, ()) if node.op_type == "TensorScatter"), None)
    if one.form is not Form.HANDED_ON or scatter is None or not isinstance(declared[one.input][TOKEN_AXIS], int):
        return one
    return replace(one, form=Form.SCATTERED, starts=next(iter(scatter.inputs[2:]), None) or None)


def _obstacle(layout: StateLayout, declared: Declared, settings: Settings) -> str:
    """What shows without an import."""
    trt = load_backend(settings.backend)
    if not Feature.KV_CACHE_UPDATE.is_in(trt):
        return f"{describe_backend(trt)} has no layer for that"
    if copied := layout.of_form(Form.COPIED):
        return f"{copied[0].input!r} is not of floats in the order [batch, heads, tokens, size]"
    if CACHE_SWITCH in declared:
        return f"they grow inside the If on {CACHE_SWITCH!r}"
    if settings.runtime_checks and layout.of_form(Form.SCATTERED):
        return "a call that fails a runtime check would already have overwritten them"
    if computed := [one.starts for one in layout.tensors if one.starts and one.starts not in declared]:
        return f"{computed[0]!r} is no input, so a call could not be checked before it overwrites them"
    return "no input has an axis of tokens" if layout.tokens is None else ""


def _failure(model: Model, settings: Settings) -> str:
    try:
        with quietly():
            import_model(model, settings.in_float32())  # Converting the weights would take most of the time.
    except ImportFailed as error:
        first = error.errors[0]
        return f"at node {first.node_name()!r} " * bool(first.node_name()) + printable(first.cause)
    return ""
