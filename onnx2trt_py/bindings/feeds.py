"""Inputs for a run: read from files, or seeded random values."""

from __future__ import annotations

import math
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import onnx
from numpy.typing import ArrayLike, NDArray

from onnx2trt_py.backend.api import Network
from onnx2trt_py.bindings import dimension_formulas
from onnx2trt_py.bindings.layout import Layout
from onnx2trt_py.bindings.ports import Arrays, Bindings, Port, is_float
from onnx2trt_py.bindings.profiles import dimension_names, make_profile
from onnx2trt_py.emit.record import record_of
from onnx2trt_py.emit.seed import model_inputs_of
from onnx2trt_py.errors import Onnx2TrtError, quoted
from onnx2trt_py.model.tensors import from_proto
from onnx2trt_py.settings.patterns import look_up, matches, unquote
from onnx2trt_py.settings.samples import Sample
from onnx2trt_py.settings.shapes import Bounds, Shape, Shapes


def random_array(generator: np.random.Generator, shape: Shape, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Floats lie in [-1, 1], and narrow integers anywhere. Wide ones are 0 or 1, since they may be indices or masks."""
    if is_float(dtype):
        low = -1.0 if ml_dtypes.finfo(dtype).min < 0 else 0.5
        return np.asarray(generator.uniform(low, 1.0, shape)).astype(dtype)
    narrow = dtype != np.bool_ and dtype.itemsize < 4
    low, high = (ml_dtypes.iinfo(dtype).min, ml_dtypes.iinfo(dtype).max) if narrow else (0, 1)
    return np.asarray(generator.integers(int(low), int(high), shape, endpoint=True)).astype(dtype)


def sample_shapes(network: Network, shapes: Shapes, given: Mapping[str, ArrayLike]) -> dict[str, Shape]:
    """A shape for each input, by the model's names. A size that nothing fixes is 2 on the first axis, 8 elsewhere."""
    ports = Bindings.of_network(network).inputs
    inputs, dimensions = dict(shapes.inputs), dict(shapes.dimensions)
    for port, tensor in zip(ports, model_inputs_of(network), strict=True):
        if tensor.is_shape_tensor:
            inputs.setdefault(port.onnx_name, ())
        elif port.onnx_name in given:
            inputs[port.onnx_name] = np.shape(given[port.onnx_name])
    defaults: dict[str, int] = {}
    for tensor in model_inputs_of(network):
        for axis, name in dimension_names(tensor).items():
            defaults.setdefault(name, 8 if axis else 2)
    known = defaults | dimensions
    for name, size in defaults.items():
        if look_up(shapes.dimensions, name) is None and dimension_formulas.evaluate(name, known) is None:
            dimensions[name] = size
    profile = make_profile(network, Bounds(opt=Shapes(inputs, dimensions)))
    return {port.onnx_name: profile[port.name].opt if -1 in port.shape else port.shape for port in ports}


def complete_feeds(network: Network, given: Mapping[str, ArrayLike], shapes: Shapes, seed: int = 0) -> Arrays:
    """`given`, with random values for the other inputs."""
    generator = np.random.default_rng(seed)
    sizes = sample_shapes(network, shapes, given)
    feeds = {name: np.asarray(value) for name, value in given.items()}
    for port, tensor in zip(Bindings.of_network(network).inputs, model_inputs_of(network), strict=True):
        if port.onnx_name in feeds:
            continue
        if not tensor.is_shape_tensor:
            feeds[port.onnx_name] = random_array(generator, sizes[port.onnx_name], port.onnx_dtype)
        elif (values := shapes.values_of(port.onnx_name)) is not None:
            feeds[port.onnx_name] = shape_values(port, values)
        else:
            raise Onnx2TrtError(f"the values of input {port.onnx_name!r} decide a shape, so they must be given")
    return feeds


def made_up_feeds(
    ports: Sequence[Port], sizes: Mapping[str, Shape], shape_inputs: Collection[str], seed: int = 0
) -> Arrays:
    """Random inputs, by the model's names.

    `sizes` is one end of a profile: the shapes of dynamic inputs and the values of shape inputs, by binding.
    With an odd seed no float is negative, which suits a model that takes logarithms or roots of its inputs.
    """
    generator, feeds = np.random.default_rng(seed), {}
    for port in ports:
        size = sizes.get(port.name, port.shape)
        if port.name in shape_inputs:
            array = shape_values(port, size).astype(port.onnx_dtype)
        else:
            array = random_array(generator, size, port.onnx_dtype)
        feeds[port.onnx_name] = np.asarray(np.abs(array)) if seed % 2 and is_float(array.dtype) else array
    return feeds


def shape_values(port: Port, values: Shape) -> NDArray[Any]:
    """The array for an input that TensorRT takes as a shape tensor."""
    if len(values) != math.prod(port.shape):
        raise Onnx2TrtError(f"input {port.onnx_name!r} holds {math.prod(port.shape)} values, not {len(values)}")
    return np.array(values, np.int64).reshape(port.shape)


def read_feeds(
    items: Sequence[str], ports: Sequence[Port], raw_shapes: Mapping[str, Shape], noun: str = "input"
) -> Arrays:
    """Each item is `NAME:FILE`, or a file that names its own arrays. `raw_shapes` say how to read raw bytes."""
    feeds: Arrays = {}
    for item in items:
        pattern, path = split_item(item, ports, noun)
        if pattern is None:
            feeds |= _read_named(path, ports, noun)
            continue
        for port in ports:
            if matches(pattern, port.onnx_name):
                feeds[port.onnx_name] = _read_one(path, port, raw_shapes[port.onnx_name])
    types = {port.onnx_name: port.onnx_dtype for port in ports}
    return {name: _restore_type(array, types.get(name)) for name, array in feeds.items()}


def split_item(item: str, ports: Sequence[Port], noun: str) -> tuple[str | None, Path]:
    """Names and Windows paths both hold colons, so each is tried."""
    for position in reversed([index for index, character in enumerate(item) if character == ":"]):
        pattern = unquote(item[:position])
        if any(matches(pattern, port.onnx_name) for port in ports):
            return pattern, Path(item[position + 1 :])
    if ":" in item and not Path(item).exists():
        raise Onnx2TrtError(f"{item!r} names no {noun}; the {noun}s are {quoted(port.onnx_name for port in ports)}")
    return None, Path(item)


def _read_named(path: Path, ports: Sequence[Port], noun: str) -> Arrays:
    arrays = _read_arrays(path)
    if arrays is not None and "" not in arrays:
        return arrays
    if arrays is not None and len(ports) == 1:
        return {ports[0].onnx_name: arrays[""]}
    raise Onnx2TrtError(f"{path} does not say which {noun} it is for: write NAME:{path}")


def _read_one(path: Path, port: Port, raw_shape: Shape) -> NDArray[Any]:
    arrays = _read_arrays(path)
    return _read_raw(path, port, raw_shape) if arrays is None else _chosen(arrays, port.onnx_name, path)


def read_array(path: Path, name: str) -> NDArray[Any]:
    """A file's only array, or the one of this name."""
    arrays = _read_arrays(path)
    if arrays is None:
        raise Onnx2TrtError(f"the value of {name!r} is neither JSON nor a .npy, .npz or .pb file: {str(path)!r}")
    return _chosen(arrays, name, path)


def _chosen(arrays: Arrays, name: str, path: Path) -> NDArray[Any]:
    if name not in arrays and len(arrays) != 1:
        raise Onnx2TrtError(f"{path} holds no array {name!r}, only {quoted(arrays)}")
    return arrays[name] if name in arrays else next(iter(arrays.values()))


def _read_arrays(path: Path) -> Arrays | None:
    """None for a raw file. An array without a name gets an empty one."""
    suffix = path.suffix.lower()
    try:
        if suffix == ".pb":
            tensor = onnx.TensorProto.FromString(path.read_bytes())
            if tensor.data_location == onnx.TensorProto.EXTERNAL:
                raise ValueError("its data are in another file")
            return {tensor.name: from_proto(tensor)}
        if suffix not in (".npy", ".npz"):
            return None
        with path.open("rb") as file:
            content = np.load(file, allow_pickle=False)
            arrays = {"": content} if isinstance(content, np.ndarray) else dict(content)
        if others := [name for name, item in arrays.items() if not isinstance(item, np.ndarray)]:
            raise ValueError(f"{quoted(others)} in it is no array")
        return arrays
    except OSError as error:
        raise Onnx2TrtError(f"cannot read {path}: {error.strerror or error}") from error
    except Exception as error:  # Each decompressor and parser has errors of its own.
        raise Onnx2TrtError(f"{path} is damaged, or is not a {suffix} file of numbers: {error}") from error


def _read_raw(path: Path, port: Port, shape: Shape) -> NDArray[Any]:
    try:
        data = np.frombuffer(path.read_bytes(), np.uint8)
    except OSError as error:
        raise Onnx2TrtError(f"cannot read {path}: {error.strerror}") from error
    # trtexec's raw files are in the engine's type; those of other tools are in the model's.
    layouts = [Layout(shape, dtype) for dtype in (port.onnx_dtype, port.dtype)]
    for layout in layouts:
        if layout.size == data.size:
            return layout.decode(data)
    raise Onnx2TrtError(
        f"{path} has {data.size} bytes, but input {port.onnx_name!r} "
        f"({port.onnx_dtype.name}, shape {list(shape)}) takes {layouts[0].size}"
    )


def _restore_type(array: NDArray[Any], dtype: np.dtype[Any] | None) -> NDArray[Any]:
    """numpy saves the types of ml_dtypes as untyped bytes."""
    untyped = array.dtype.name.startswith("void")
    return array.view(dtype) if untyped and dtype is not None and dtype.itemsize == array.itemsize else array


def each_sample(network: Network, samples: Sequence[Sample]) -> Iterator[Arrays]:
    """As the network takes them, one at a time."""
    bindings = Bindings.of_network(network)
    for index, one in enumerate(samples):
        if isinstance(one, str | os.PathLike):
            one = read_feeds([os.fspath(one)], bindings.inputs, sample_shapes(network, Shapes(), {}))
        with naming_sample(samples, index):
            arrays = bindings.to_network(without_removed(network, one))
        yield arrays


@contextmanager
def naming_sample(samples: Sequence[Sample], index: int) -> Iterator[None]:
    try:
        yield
    except Onnx2TrtError as error:
        sample = samples[index]
        title = f"sample {index + 1}" if isinstance(sample, Mapping) else f"the sample {os.fspath(sample)}"
        raise Onnx2TrtError(f"{title}: {error}") from error


def without_removed(network: Network, feeds: Mapping[str, ArrayLike]) -> dict[str, ArrayLike]:
    """Inputs that were recorded for the whole model serve an edited one too."""
    return {name: value for name, value in feeds.items() if name not in record_of(network).removed_inputs}
