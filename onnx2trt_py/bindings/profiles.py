"""A network's optimization profiles: from the user's bounds, or from sample inputs."""

from __future__ import annotations

import math
import operator
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from numpy.typing import NDArray

from onnx2trt_py.backend.api import Network, Tensor
from onnx2trt_py.backend.log import log
from onnx2trt_py.bindings import dimension_formulas
from onnx2trt_py.bindings.ports import Bindings, fits
from onnx2trt_py.emit.record import InputAxis, record_of
from onnx2trt_py.emit.seed import model_inputs_of
from onnx2trt_py.errors import UsageError, quoted
from onnx2trt_py.model.limits import MAX_ELEMENTS, too_many_elements
from onnx2trt_py.settings.patterns import look_up
from onnx2trt_py.settings.shapes import Bounds, Shape, Shapes


class Range(NamedTuple):
    min: Shape
    opt: Shape
    max: Shape


Profile: TypeAlias = dict[str, Range]
"""By the network's input names: shapes, or for an input that TensorRT takes as a shape tensor, its values."""


def largest_sizes(network: Network, profiles: Sequence[Bounds]) -> dict[str, Shape]:
    """The maxima over the profiles that `make_profile` will make from these, for the import to rely on."""
    try:
        maxima = [_maxima(network, bounds[:3]) for bounds in profiles]
    except UsageError:  # `make_profile` reports it.
        return {}
    shared = [name for name in maxima[0] if all(name in each for each in maxima)] if maxima else []
    return {name: tuple(map(max, zip(*(each[name] for each in maxima), strict=True))) for name in shared}


def size_ranges(network: Network, profiles: Sequence[Bounds]) -> dict[InputAxis, tuple[int, int]]:
    """The least and the greatest size of each dynamic axis, over the same profiles."""
    dynamic = [tensor for tensor in model_inputs_of(network) if dimension_names(tensor)]
    try:
        found = [_shape_ranges(network, bounds, dynamic)[0] for bounds in profiles]
    except UsageError:
        return {}
    return {
        (tensor.name, axis): (
            min(each[tensor.name].min[axis] for each in found),
            max(each[tensor.name].max[axis] for each in found),
        )
        for tensor in dynamic
        for axis in dimension_names(tensor)
    }


def _maxima(network: Network, bounds: Sequence[Shapes]) -> dict[str, Shape]:
    """Which inputs are shape tensors is not yet known, so a static one counts as one if its values may be given."""
    names = {name: (port.onnx_name, name) for name, port in record_of(network).inputs.items()}
    given = [{name: look_up(shapes.inputs, *names[name]) for name in names} for shapes in bounds]
    dynamic = [tensor for tensor in model_inputs_of(network) if -1 in tuple(tensor.shape)]
    sizes = [_sizes(shapes, named, dynamic) for shapes, named in zip(bounds, given, strict=True)]
    maxima = {}
    for tensor in model_inputs_of(network):
        if keys := _dimension_keys(tensor):
            found = {axis: completed([table.get(key) for table in sizes], 1)[2] for axis, key in keys.items()}
            maxima[tensor.name] = tuple(found.get(axis, size) for axis, size in enumerate(tensor.shape))
            continue
        values = completed([shapes.values_of(*names[tensor.name]) for shapes in bounds], ())[2]
        if len(values) == math.prod(tensor.shape):
            maxima[tensor.name] = values
    return maxima


def beyond_limits(network: Network, profiles: Sequence[Profile]) -> list[str]:
    """The inputs that these profiles would let grow or shrink beyond what the import relied on."""
    record, beyond = record_of(network), []
    for each in profiles or [{}]:
        for name, limit in record.limits.items():
            if name not in each or not all(map(operator.le, each[name].max, limit)):
                beyond.append(name)
        for (name, axis), (least, most) in record.ranges.items():
            if name not in each or each[name].min[axis] < least or each[name].max[axis] > most:
                beyond.append(name)
    return list(dict.fromkeys(beyond))


def make_profile(network: Network, wanted: Bounds) -> Profile:
    """A size with no bound at all is 1, with a warning."""
    bounds, from_one = wanted[:3], wanted.from_one
    inputs = [
        (tensor, (port.onnx_name, port.name))
        for tensor, port in zip(model_inputs_of(network), Bindings.of_network(network).inputs, strict=True)
    ]
    dimensions = [name for tensor, _ in inputs for name in dimension_names(tensor).values()]
    dimensions += [variable for name in dimensions for variable in dimension_formulas.variables(name)]
    dimensions += [name for tensor, names in inputs if tensor.is_shape_tensor for name in names]
    dimensions += record_of(network).inferred_dimensions
    for shapes in bounds:
        shapes.require_known([name for _, names in inputs for name in names], dimensions)

    profile: Profile = {}
    for tensor, names in inputs:
        if tensor.is_shape_tensor:
            profile[tensor.name] = _value_range(tensor, [shapes.values_of(*names) for shapes in bounds], from_one)
    ranges, unsized = _shape_ranges(network, wanted, [tensor for tensor, _ in inputs if not tensor.is_shape_tensor])
    if unsized:
        log.warning("no size was given for %s, so the engine takes only 1 there", quoted(dict.fromkeys(unsized)))
    return profile | ranges


def _shape_ranges(network: Network, wanted: Bounds, tensors: list[Tensor]) -> tuple[Profile, list[str]]:
    """For those of the inputs that are dynamic. The list names the dimensions that have no bound."""
    bounds, ports = wanted[:3], record_of(network).inputs
    names = {x.name: (ports[x.name].onnx_name if x.name in ports else x.name, x.name) for x in tensors}
    sizes = [
        _sizes(shapes, {name: look_up(shapes.inputs, *names[name]) for name in names}, tensors) for shapes in bounds
    ]
    if wanted.from_one:
        ones: dict[object, int] = {key: min(size, 1) for key, size in (bounds[2].dimensions | sizes[2]).items()}
        named = {key: size for key, size in (ones | bounds[0].dimensions | sizes[0]).items() if isinstance(key, str)}
        derived = {key: size for key in named if (size := dimension_formulas.evaluate(key, named)) is not None}
        sizes[0] = ones | derived | sizes[0]
    profile: Profile = {}
    unsized = []
    for tensor in tensors:
        axes = [(size, size, size) for size in tensor.shape]
        for axis, key in _dimension_keys(tensor).items():
            known = [table.get(key) for table in sizes]
            if known == [None] * 3:
                unsized.append(key if isinstance(key, str) else f"{tensor.name}[{axis}]")
            axes[axis] = completed(known, 1)
        if -1 in tuple(tensor.shape):
            profile[tensor.name] = Range(*zip(*axes, strict=True))
    return profile, unsized


def dimension_names(tensor: Tensor) -> dict[int, str]:
    """By axis, for the dynamic axes. An unnamed one has an empty name."""
    return {axis: tensor.get_dimension_name(axis) or "" for axis, size in enumerate(tensor.shape) if size < 0}


def _dimension_keys(tensor: Tensor) -> dict[int, str | tuple[str, int]]:
    """Dimensions with one name are one dimension."""
    return {axis: name or (tensor.name, axis) for axis, name in dimension_names(tensor).items()}


def _sizes(shapes: Shapes, given: Mapping[str, Shape | None], tensors: list[Tensor]) -> dict[object, int]:
    sizes: dict[object, int] = {}
    for tensor in tensors:
        shape, declared = given[tensor.name], tuple(tensor.shape)
        if shape is None:
            continue
        if not fits(shape, declared) or any(size < 0 for size in shape):
            raise UsageError(f"input {tensor.name!r} has shape {list(declared)}, which {list(shape)} does not fit")
        for axis, key in _dimension_keys(tensor).items():
            if sizes.setdefault(key, shape[axis]) != shape[axis]:
                raise UsageError(f"dimension {key!r} is given as both {sizes[key]} and {shape[axis]}")
    for tensor in tensors:
        for axis, key in _dimension_keys(tensor).items():
            if (size := look_up(shapes.dimensions, dimension_names(tensor)[axis])) is not None:
                sizes.setdefault(key, size)
    named = shapes.dimensions | {key: size for key, size in sizes.items() if isinstance(key, str)}
    for tensor in tensors:
        for name in dimension_names(tensor).values():
            if (size := dimension_formulas.evaluate(name, named)) is not None:
                sizes.setdefault(name, size)
    return sizes


def _value_range(tensor: Tensor, given: list[Shape | None], from_one: bool) -> Range:
    if given == [None] * 3:
        raise UsageError(
            f"the values of input {tensor.name!r} decide a shape, so the profile must bound them: "
            f"give them as a shape is given, such as {tensor.name}:2x8 for the values 2 and 8"
        )
    low, best, high = given
    if from_one and low is None and high is not None:
        low = tuple(min(value, 1) for value in high)
    return Range(*completed([low, best, high], ()))


def completed(bounds: list[Any], default: Any) -> tuple[Any, Any, Any]:
    """A minimum, optimum or maximum that is None takes the nearest one that is not."""
    low, best, high = bounds
    best = next((bound for bound in (best, high, low) if bound is not None), default)
    return (best if low is None else low, best, best if high is None else high)


def spanning(profiles: Sequence[Profile]) -> Profile:
    """One that takes all that these take, with the first one's optimum."""
    spanned = {}
    for name, first in profiles[0].items():
        lows, _, highs = zip(*(profile[name] for profile in profiles), strict=True)
        low, high = (tuple(map(pick, zip(*ends, strict=True))) for pick, ends in ((min, lows), (max, highs)))
        spanned[name] = Range(low, first.opt, high)
    return spanned


def profile_around(network: Network, arrays: Mapping[str, NDArray[Any]], *, growth: int = 1) -> Profile:
    """A profile that takes these inputs (by the network's names), and dynamic sizes up to `growth` times theirs."""
    profile: Profile = {}
    for tensor in model_inputs_of(network):
        array, declared = arrays[tensor.name], tuple(tensor.shape)
        if tensor.is_shape_tensor:
            values = tuple(array.astype("int64").ravel().tolist()) if array.dtype.kind in "iub" else ()
            profile[tensor.name] = Range(values, values, values)
        elif -1 in declared:
            largest = tuple(n * growth if size < 0 else n for n, size in zip(array.shape, declared, strict=True))
            profile[tensor.name] = Range(array.shape, array.shape, largest)
    return profile


def bounds_of(profile: Profile) -> Bounds:
    low, best, high = (Shapes({name: each[index] for name, each in profile.items()}) for index in range(3))
    return Bounds(low, best, high)


def add_profile(network: Network, config: Any, profile: Profile) -> None:
    tensors = {tensor.name: tensor for tensor in model_inputs_of(network)}
    if unknown := [name for name in profile if name not in tensors]:
        raise UsageError(f"no input is named {quoted(unknown)}; the inputs are {quoted(tensors)}")
    target = network.builder.create_optimization_profile()
    for name, bounds in profile.items():
        ordered = len(set(map(len, bounds))) == 1 and all(a <= b <= c for a, b, c in zip(*bounds, strict=True))
        if not ordered:
            sizes = ", ".join(str(list(bound)) for bound in bounds)
            raise UsageError(f"the profile of input {name!r} must run from min through opt to max, not {sizes}")
        if not tensors[name].is_shape_tensor and math.prod(bounds.max) > MAX_ELEMENTS:
            raise UsageError(f"the profile's largest input {name!r} {too_many_elements(bounds.max)}")
        setter = target.set_shape_input if tensors[name].is_shape_tensor else target.set_shape
        try:
            setter(name, *bounds)
        except (RuntimeError, ValueError, TypeError) as error:
            raise UsageError(f"TensorRT rejects the profile of input {name!r}: {error}") from error
    config.add_optimization_profile(target)
