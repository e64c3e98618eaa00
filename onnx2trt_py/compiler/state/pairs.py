"""Which inputs are state, and what their names and declared shapes say about them."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TypeAlias

from onnx2trt_py.errors import UsageError, quoted
from onnx2trt_py.model.graph import Graph
from onnx2trt_py.settings.patterns import near_names
from onnx2trt_py.settings.state import CACHE_SWITCH, TOKEN_AXIS, Axis, Form, StateLayout, StateTensor

Declared: TypeAlias = dict[str, list[int | str]]
"""The shapes of the inputs, in which every dynamic dimension has a name."""
Traced: TypeAlias = Callable[[str, int], tuple[Sequence[Axis], bool]]
"""For an output and its axis: the inputs' axes from which its size is computed, and whether it just repeats them."""

TOKEN_INPUTS = ("decoder_input_ids", "input_ids", "decoder_inputs_embeds", "inputs_embeds")
_PAST = re.compile(r"past(_key_values)?([._].+|)", re.DOTALL)
_CROSS_ATTENTION = re.compile(r"past_key_values\.\d+\.encoder\.(key|value)")
_ADVICE = 'name the pairs, as in state={"h": "hn"} or --state h=hn'


def declared_shapes(graph: Graph) -> Declared:
    def name_of(dim: str | None, place: str) -> str:
        return dim if dim and dim != "?" and not dim.startswith("-") else place

    return {
        port.name: [
            dim if isinstance(dim, int) else name_of(dim, f"{port.name}[{axis}]")
            for axis, dim in enumerate(port.dimensions)
        ]
        for port in graph.inputs
        if port.dimensions is not None
    }


def describe(graph: Graph, wanted: str | Mapping[str, str], shapes: Declared, traced: Traced) -> StateLayout:
    """In the form that copies, and with no room yet. It parts the dimensions in `shapes` that wrongly share a name."""
    pairs = _by_their_names(graph) if isinstance(wanted, str) else dict[str, str | None](wanted)
    _check(graph, pairs, shapes)
    others = {name: dims for name, dims in shapes.items() if name not in pairs}
    tokens = _token_axis(others)
    if tokens is not None and tokens.input in TOKEN_INPUTS:
        _part_lengths(shapes, pairs, tokens)
    tensors = tuple(_tensor(name, output, shapes[name], others, tokens, traced) for name, output in pairs.items())
    grows = any(one.grows_along is not None for one in tensors)
    return StateLayout(tensors, tokens=tokens, mask=_mask(others, tokens) if grows else None)


def _by_their_names(graph: Graph) -> dict[str, str | None]:
    pairs: dict[str, str | None] = {}
    for port in graph.inputs:
        if match := _PAST.fullmatch(port.name):
            spellings = dict.fromkeys([f"present{match[2]}", f"present{match[1] or ''}{match[2]}"])
            found = [name for name in spellings if name in graph.output_names]
            if len(found) == 1 or (not found and _CROSS_ATTENTION.fullmatch(port.name)):
                pairs[port.name] = next(iter(found), None)
            elif found or len(port.dimensions or ()) > 1:  # Else it is a number, such as past_sequence_length.
                raise UsageError(f"state: input {port.name!r} needs one output such as {quoted(spellings)}; {_ADVICE}")
    if not any(pairs.values()):
        raise UsageError(f"state: no input named past... has an output named present...; {_ADVICE}")
    return pairs


def _check(graph: Graph, pairs: Mapping[str, str | None], shapes: Declared) -> None:
    inputs, outputs = ({port.name: port for port in ports} for ports in (graph.inputs, graph.outputs))
    if shared := [name for name, count in Counter(pairs.values()).items() if name and count > 1]:
        raise UsageError(f"state: output {quoted(shared)} is paired with several inputs")
    for name, output in pairs.items():
        if name not in inputs:
            raise UsageError(f"state: the model has no input {name!r}{near_names(name, inputs)}")
        if name not in shapes:
            raise UsageError(f"state: the model declares no shape for input {name!r}")
        if output is None:
            continue
        if output not in outputs:
            raise UsageError(f"state: the model has no output {output!r}{near_names(output, outputs)}")
        dtype = outputs[output].dtype
        if dtype is not None and dtype != inputs[name].dtype:
            raise UsageError(f"state: input {name!r} is {inputs[name].dtype}, and output {output!r} is {dtype}")


def _token_axis(others: Declared) -> Axis | None:
    """Without a usual name this is a guess, which only a cache that is updated in place can confirm."""
    name = next((name for name in (*TOKEN_INPUTS, *others) if len(others.get(name, ())) > 1), None)
    return None if name is None else Axis(name, TOKEN_AXIS if len(others[name]) == 4 else 1)


def _part_lengths(shapes: Declared, pairs: Collection[str], tokens: Axis) -> None:
    """Some files have one name for the lengths of the new tokens, of the mask and of the past."""
    mask, count = _mask_name(shapes, tokens), shapes[tokens.input][tokens.axis]
    lengths = {dim for dim in (count, *(shapes[mask][1:] if mask else ())) if isinstance(dim, str)}
    caches = [name for name in pairs if not _CROSS_ATTENTION.fullmatch(name) and lengths & {*shapes[name]}]
    for name in caches:
        shapes[name][:] = [f"past {dim}" if dim in lengths else dim for dim in shapes[name]]
    if caches and mask and shapes[mask][1] == count:
        shapes[mask][1] = f"total {count}"


def _mask_name(shapes: Declared, tokens: Axis) -> str | None:
    # Beside decoder_input_ids, a plain attention_mask is the encoder's.
    name = "decoder_attention_mask" if tokens.input.startswith("decoder_") else "attention_mask"
    return name if len(shapes.get(name, ())) == 2 else None


def _mask(others: Declared, tokens: Axis | None) -> str | None:
    if tokens is None or (name := _mask_name(others, tokens)) is None:
        return None
    width = others[name][1]
    is_shared = any(width in dims for other, dims in others.items() if other == tokens.input or "encoder" in other)
    return None if isinstance(width, int) or is_shared else name


def _tensor(
    name: str, output: str | None, dims: Sequence[int | str], others: Declared, tokens: Axis | None, traced: Traced
) -> StateTensor:
    places = {dim: Axis(other, axis) for other in reversed(others) for axis, dim in enumerate(others[other])}
    sized_by = [places.get(dim) if isinstance(dim, str) else None for dim in dims]
    free = [axis for axis, dim in enumerate(dims) if isinstance(dim, str) and sized_by[axis] is None]
    growing = [axis for axis in free if "past" in str(dims[axis]).removeprefix(f"{name}[")]
    is_decoder = tokens is not None and tokens.input in TOKEN_INPUTS
    for axis in () if growing or is_decoder else free:
        sources, is_same = traced(output or "", axis)
        if is_same:
            sized_by[axis] = next((one for one in sources if one.input in others), None)
        elif Axis(name, axis) in sources:
            growing.append(axis)
    free = [axis for axis in free if axis not in growing and sized_by[axis] is None]
    # Exporters often give the batch another name in each input, or none.
    if tokens is not None and isinstance(others[tokens.input][0], str) and free and not any(sized_by):
        sized_by[free.pop(0)] = Axis(tokens.input, 0)
    if _CROSS_ATTENTION.fullmatch(name):
        if CACHE_SWITCH not in others or output is None:
            return StateTensor(name, output, Form.GIVEN, None, tuple(sized_by))
        if free == [TOKEN_AXIS] and len(others.get("encoder_hidden_states", ())) == 3:
            sized_by[TOKEN_AXIS] = Axis("encoder_hidden_states", 1)
        return StateTensor(name, output, Form.FIRST, None, tuple(sized_by))
    along = next(iter(growing or (free if is_decoder else ())), None)
    return StateTensor(name, output, Form.HANDED_ON if along is None else Form.COPIED, along, tuple(sized_by))
