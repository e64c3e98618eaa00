"""The one route by which layers enter the network and report failure."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np

from onnx2trt_py.backend import features
from onnx2trt_py.backend.api import Layer, Network, Tensor, TensorRT, layer_classes, module_of, outputs_of
from onnx2trt_py.emit.layer_index import LayerIndex, Step
from onnx2trt_py.emit.layer_names import Naming
from onnx2trt_py.emit.log import Log
from onnx2trt_py.emit.record import record_of
from onnx2trt_py.emit.storage import Storage
from onnx2trt_py.errors import ModelError, invalid
from onnx2trt_py.model.tensors import DType

_OPERATION_SETTINGS = {"ELEMENTWISE": "op", "UNARY": "op", "ACTIVATION": "type"}
_SOURCE_LOCATION = re.compile(r"\s*In \S+ at /\S+:\d+")


@functools.cache
def recorder_class(trt: TensorRT) -> Callable[[], Any]:
    class Recorder(trt.IErrorRecorder):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.errors: list[tuple[Any, str]] = []

        def report_error(self, code: Any, description: str) -> bool:
            # Without a GPU, a complaint about the driver follows every real error.
            if "catchCudaError" not in description:
                self.errors.append((code, description))
            return False

        def num_errors(self) -> int:
            return len(self.errors)

        def get_error_code(self, index: int) -> Any:
            return self.errors[index][0]

        def get_error_desc(self, index: int) -> str:
            return self.errors[index][1]

        def has_overflowed(self) -> bool:
            return False

        def clear(self) -> None:
            self.errors.clear()

    return Recorder


class Layers:
    """The network, and what TensorRT has to say about its layers."""

    def __init__(self, network: Network, log: Log, literal: Callable[[Any, DType, int], Tensor]) -> None:
        self.trt = trt = module_of(network)
        self.types = features.Types(trt)
        self.network = network
        self.proxy = NetworkProxy(self)
        self.index = LayerIndex(network)
        self.naming = Naming(network, self.index, log)
        self.literal = literal  # The shared constant for some numbers, a type and a least rank.
        self.record = record_of(network)
        self.used: set[str] = set()  # The network's `add_*` methods, so far.
        self.multiplied_weights: set[str] = set()  # The quantized ones, by name.
        self.quantized: set[Tensor] = set()  # What the quantize layers in branches read.
        self.trip_counts: set[object] = set()
        self.grouped: dict[int, Hashable] = {}  # The geometry of the grouped convolutions with so many channels.
        self.allows_tf32 = True  # If not, all float32 products are split in the end.
        self.quantizers: set[int] = set()  # The positions of the layers that spell out a quantizer.
        self.boxes: list[Tensor] = []  # What a non-maximum suppression that is spelled out compares.
        self.spelled_out: dict[Tensor, Callable[[], Storage]] = {}  # For an attention layer's result, another way.
        self.operands: dict[Tensor, Any] = {}  # For the result of a convolution, a product or a padding.
        # The slices that pad, skip elements, or leave only one along an axis, with its position where that is known.
        self.picks: dict[Tensor, dict[int, int]] = {}
        self.copies: set[Tensor] = set()  # The results of the scatters that serve as barriers.
        self.exact_forms: dict[Tensor, Callable[[], Any]] = {}  # For a mean that is scaled, the same from its sum.
        self._callers_recorder = network.error_recorder
        self._recorder = network.error_recorder = recorder_class(trt)()

    def close(self) -> None:
        self.network.error_recorder = self._callers_recorder
        vars(self.proxy).clear()
        vars(self).clear()

    def failure(self) -> ModelError:
        """Takes TensorRT's complaints."""
        reasons = dict.fromkeys(_SOURCE_LOCATION.sub("", description) for _, description in self._recorder.errors)
        self._recorder.clear()
        return invalid(f"TensorRT refuses a layer: {'; '.join(reasons) or 'it gives no reason'}")

    def forget_failure(self) -> None:
        self._recorder.clear()

    def check(self) -> None:
        """A setting that TensorRT refuses raises nothing, and leaves the old value in force."""
        if self._recorder.errors:
            raise self.failure()

    def unharmed_by_tf32(self) -> AbstractContextManager[None]:
        """For products whose factors fit TF32. They are then not split to make them precise."""
        return self._noting(self.record.tf32_safe)

    def splitting(self) -> AbstractContextManager[None]:
        """For arithmetic that takes a number apart. The evaluator's nudged runs leave it exact."""
        return self._noting(self.record.splitting)

    def quantizing(self) -> AbstractContextManager[None]:
        """For a quantizer that is spelled out. Its rounding is meant to be coarse, and asks nothing of its input."""
        return self._noting(self.quantizers)

    @contextmanager
    def _noting(self, positions: set[int]) -> Iterator[None]:
        first = self.network.num_layers
        yield
        positions.update(range(first, self.network.num_layers))

    def typed(self, step: Step) -> Layer:
        """The step's layer, in the class that has its settings."""
        step.layer.__class__ = layer_classes(self.trt)[step.kind]
        return step.layer

    def operation(self, step: Step) -> str:
        """What a layer computes: the name of its operation or activation, or else its kind."""
        setting = _OPERATION_SETTINGS.get(step.kind)
        return step.kind if setting is None else str(getattr(self.typed(step), setting).name)

    def substitute(self, tensors: dict[Tensor, Tensor]) -> None:
        """In a finished network, whatever read a key reads its value instead. The builder drops what is left unused."""
        for step in self.index.steps_since(0):
            for index, tensor in enumerate(step.inputs):
                if tensor in tensors:
                    step.layer.set_input(index, tensors[tensor])
        outputs = outputs_of(self.network)
        for old in outputs if tensors.keys() & outputs else ():  # All of them, to keep their order.
            self.network.unmark_output(old)
            self.network.mark_output(tensors.get(old, old))
        for old, new in tensors.items():
            name, old.name = old.name, self.naming.tensor_names.claim(f"{old.name}_unused")
            new.name = name

    def dimensions(self, tensor: Tensor) -> tuple[int, ...]:
        try:
            dims: tuple[int, ...] = tuple(tensor.shape[:])
        except (RuntimeError, ValueError, IndexError):
            raise self.failure() from None
        return dims

    def reshape(self, tensor: Tensor, dims: Iterable[Any]) -> Tensor:
        """To fixed sizes, of which one may be -1."""
        layer = self.proxy.add_shuffle(tensor)
        layer.reshape_dims, layer.zero_is_placeholder = tuple(dims), False
        return layer.get_output(0)


class NetworkProxy:
    """`ctx.network`: the network, whose `add_*` methods also take values, keep arrays alive, and raise on failure."""

    def __init__(self, layers: Layers) -> None:
        self._layers = layers

    def __getattr__(self, name: str) -> Any:
        features.require_method(self._layers.trt, name)
        member = getattr(self._layers.network, name)
        if not name.startswith("add_"):
            return member
        layers, adapt = self._layers, self._adapt
        layers.used.add(name)

        def add(*arguments: Any, **keywords: Any) -> Any:
            if keywords:
                keywords = dict(zip(keywords, adapt(keywords.values()), strict=True))
            added = member(*adapt(arguments), **keywords)
            if added is None:
                raise layers.failure()
            return added

        setattr(self, name, add)
        return add

    def _adapt(self, arguments: Iterable[Any]) -> list[Any]:
        adapted = []
        for argument in arguments:
            kind = type(argument)
            if isinstance(argument, Storage):
                argument = argument.tensor()
            elif kind is list:
                argument = self._adapt(argument)
            elif kind is np.ndarray:
                argument = (np.array if argument.flags.writeable else np.asarray)(argument, order="C")
                self._layers.record.buffers.append(argument)
            adapted.append(argument)
        return adapted
