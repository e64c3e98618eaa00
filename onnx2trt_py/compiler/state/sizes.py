"""The shapes and profiles of an engine with state, from the few sizes that its user gives."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from onnx2trt_py.bindings import dimension_formulas
from onnx2trt_py.bindings.ports import fits
from onnx2trt_py.bindings.profiles import completed
from onnx2trt_py.compiler.state.pairs import Declared
from onnx2trt_py.errors import UsageError
from onnx2trt_py.settings.patterns import look_up
from onnx2trt_py.settings.record import Settings
from onnx2trt_py.settings.shapes import Bounds, Shapes
from onnx2trt_py.settings.state import TOKEN_AXIS, WINDOW_INPUT, Form, StateLayout

_POSITIONS = ("position_ids", "cache_position")
_WINDOW = "ONNXTRT_window"
_USUAL_PROMPT = 128


class _Range(NamedTuple):
    min: int
    opt: int
    max: int


def with_sizes(settings: Settings, layout: StateLayout, declared: Declared) -> Settings:
    """Sizes that must be equal get one name, and the profiles go by those names."""
    shapes = _unified(layout, declared)
    profiles = settings.profiles or (Bounds(from_one=True),)
    given = [[_by_new_names(one, declared, shapes) for one in bounds[:3]] for bounds in profiles]
    layout = replace(layout, room=_room(layout, declared, shapes, [one for each in given for one in each]))
    made: list[tuple[bool, Bounds]] = []
    for bounds, ends in zip(profiles, given, strict=True):
        ranges = _ranges(ends, bounds.from_one)
        ranges = _with_batches(layout, shapes, ranges) | ranges
        made += [(is_long, _bounds(one, ends, bounds)) for is_long, one in _with_lengths(layout, shapes, ranges)]
    if layout.has_window:
        for one in layout.of_form(Form.APPENDED):
            shapes[one.input][TOKEN_AXIS] = layout.room
        if layout.mask:
            shapes[layout.mask][1] = _WINDOW
        shapes[WINDOW_INPUT] = [_WINDOW]
    fixed = _fixed_sizes([one for _, one in made]) if layout.room else {}
    shapes = {name: [fixed.get(dim, dim) for dim in dims] for name, dims in shapes.items()}
    names = {dim for dims in shapes.values() for dim in dims}
    kept = tuple(_only(names, one) for _, one in sorted(made, key=lambda pair: pair[0]))
    return replace(settings, state_layout=layout, input_shapes=shapes, profiles=kept)


def _unified(layout: StateLayout, declared: Declared) -> Declared:
    shapes = {name: list(dims) for name, dims in declared.items()}

    def unify(dim: int | str, like: int | str) -> None:
        for dims in shapes.values() if isinstance(dim, str) else ():
            dims[:] = [like if one == dim else one for one in dims]

    for one in layout.tensors:
        for axis, source in enumerate(one.sized_by):
            if source is not None:
                unify(shapes[one.input][axis], shapes[source.input][source.axis])
    if layout.tokens is not None and _pasts(layout, shapes):
        tokens = shapes[layout.tokens.input]
        if layout.mask:
            unify(shapes[layout.mask][0], tokens[0])
        for name in _POSITIONS:
            for axis, like in ((-1, layout.tokens.axis), (-2, 0))[: len(shapes.get(name, ()))]:
                unify(shapes[name][axis], tokens[like])
    return shapes


def _by_new_names(sizes: Shapes, declared: Declared, shapes: Declared) -> Shapes:
    """The same sizes, by the dimensions in `shapes`. What stays by input are values that decide a shape."""
    names = [dim for dims in declared.values() for dim in dims if isinstance(dim, str)]
    scalars = {name: size for name, size in sizes.dimensions.items() if name in declared and name not in names}
    Shapes({}, {name: size for name, size in sizes.dimensions.items() if name not in scalars}).require_known(
        [], [*names, *(variable for name in names for variable in dimension_formulas.variables(name))]
    )
    result = Shapes({name: shape for name, shape in sizes.inputs.items() if name not in declared}, {})
    result.inputs.update({name: (size,) for name, size in scalars.items()})
    for name, dims in declared.items():
        static, shape = tuple(dim if isinstance(dim, int) else -1 for dim in dims), look_up(sizes.inputs, name)
        if shape is not None and -1 not in static:
            result.inputs[name] = shape
        elif shape is not None and not fits(shape, static):
            raise UsageError(f"input {name!r} has shape {list(static)}, which {list(shape)} does not fit")
        for axis, (old, new) in enumerate(zip(dims, shapes[name], strict=True)):
            if isinstance(old, str) and isinstance(new, str):
                size = look_up(sizes.dimensions, old) if shape is None else shape[axis]
                size = dimension_formulas.evaluate(old, sizes.dimensions) if size is None else size
                if size is not None:
                    result.dimensions[new] = max(size, result.dimensions.get(new, 0))
    for pattern in [one for one in result.inputs if "*" in one and any(look_up({one: 1}, name) for name in declared)]:
        del result.inputs[pattern]
    return result


def _pasts(layout: StateLayout, shapes: Declared) -> list[str]:
    return [str(shapes[one.input][one.grows_along]) for one in layout.tensors if one.grows_along is not None]


def _room(layout: StateLayout, declared: Declared, shapes: Declared, given: Iterable[Shapes]) -> int:
    if not (pasts := _pasts(layout, shapes)):
        return 0
    names = {*pasts, *(shapes[layout.mask][1:] if layout.mask else ())}
    if room := max((size for one in given for name, size in one.dimensions.items() if name in names), default=0):
        return room
    name = _pasts(layout, declared)[0]
    raise UsageError(
        f"state: the caches grow, so give their room in tokens, as in max_shapes={{{name!r}: 4096}} "
        f"or --max-shapes '{name}=4096'"
    )


def _ranges(ends: Sequence[Shapes], from_one: bool) -> dict[str, _Range]:
    ranges = {}
    for name in {name: None for one in ends for name in one.dimensions}:
        low, best, high = (one.dimensions.get(name) for one in ends)
        low = min(high, 1) if from_one and low is None and high is not None else low
        ranges[name] = _Range(*completed([low, best, high], 1))
    return ranges


def _with_batches(layout: StateLayout, shapes: Declared, ranges: Mapping[str, _Range]) -> dict[str, _Range]:
    """A decoder's batch is 1 unless it is given, and then it holds for the first axis of every input."""
    if not layout.room or layout.tokens is None:
        return {}
    batch = ranges.get(str(shapes[layout.tokens.input][0]), _Range(1, 1, 1))
    return {dims[0]: batch for dims in shapes.values() if len(dims) > 1 and isinstance(dims[0], str)}


def _with_lengths(
    layout: StateLayout, shapes: Declared, ranges: dict[str, _Range]
) -> list[tuple[bool, dict[str, _Range]]]:
    """Steps of one token get a profile of their own. The flag says whether a profile takes more."""
    if not (room := layout.room):
        return [(False, ranges)]
    tokens = shapes[layout.tokens.input][layout.tokens.axis] if layout.tokens else 1
    usual = _Range(1, min(room, _USUAL_PROMPT), room)
    counts = _Range(tokens, tokens, tokens) if isinstance(tokens, int) else ranges.get(tokens, usual)
    if layout.has_window:
        counts = _Range(*(min(count, room) for count in counts))

    def profile(count: _Range) -> dict[str, _Range]:
        pasts = _Range(0, max(room - count.opt, 0), room)
        total = _Range(count.min, room, room) if layout.has_window else _Range(*map(int.__add__, pasts, count))
        widths = [_WINDOW, *(shapes[layout.mask][1:] if layout.mask else ())]
        lengths = dict.fromkeys(_pasts(layout, shapes), pasts) | dict.fromkeys(map(str, widths), total)
        return ranges | lengths | ({tokens: count} if isinstance(tokens, str) else {})

    steps = [_Range(1, 1, 1)] * (layout.has_window and counts.min == 1 < counts.max)
    return [(one.max > 1, profile(one)) for one in (*steps, counts)]


def _bounds(ranges: Mapping[str, _Range], ends: Sequence[Shapes], given: Bounds) -> Bounds:
    low, best, high = (
        Shapes(one.inputs, {name: each[end] for name, each in ranges.items()}) for end, one in enumerate(ends)
    )
    return Bounds(low, best, high, given.from_one)


def _fixed_sizes(profiles: Sequence[Bounds]) -> dict[int | str, int]:
    """A decoder's usual batch is 1, and static sizes give better kernels."""
    ends = [one.dimensions for each in profiles for one in each[:3]]
    return {name: size for name, size in ends[0].items() if all(one.get(name) == size for one in ends)}


def _only(names: set[int | str], bounds: Bounds) -> Bounds:
    low, best, high = (
        Shapes(one.inputs, {name: size for name, size in one.dimensions.items() if name in names}) for one in bounds[:3]
    )
    return Bounds(low, best, high, bounds.from_one)
