"""What an import has to remember for its run-time checks. `arrays/primitives/checks.py` emits them."""

from __future__ import annotations

from typing import Generic, TypeVar

from onnx2trt_py.backend.api import Network, Tensor, outputs_of
from onnx2trt_py.emit.layer_index import SIZE_ARITHMETIC
from onnx2trt_py.emit.layers import Layers
from onnx2trt_py.emit.shape_tensors import ShapeTensors
from onnx2trt_py.emit.spans import Spans
from onnx2trt_py.overriding import overriding
from onnx2trt_py.symbolic.bounds import symbols
from onnx2trt_py.symbolic.shapes import Dim

V = TypeVar("V")

CHECK_OUTPUT = "ONNXTRT_runtime_check"

_ON_HOST = SIZE_ARITHMETIC | {"REDUCE"}


def model_outputs_of(network: Network) -> list[Tensor]:
    return [tensor for tensor in outputs_of(network) if tensor.name != CHECK_OUTPUT]


class Checks(Generic[V]):
    def __init__(self, layers: Layers, shape_tensors: ShapeTensors) -> None:
        self.spans = Spans(layers, shape_tensors)
        self.is_trusting = True  # While our own lowerings run, whose indices and sizes are right by construction.
        self.is_reporting = False  # `runtime_checks=True`. What follows serves only that.
        self.messages: dict[str, int] = {"": 0}
        self.faults: list[V] = []  # Codes, in the innermost loop.
        self.marks: dict[Tensor, V] = {}  # The code of each tensor that is watched for NaN and infinity.
        self.passed: dict[Tensor, V] = {}  # The code that stands for a padded tensor, or one of a finished loop.
        self.station = 0  # The last part of a large graph in which a tensor is watched.
        self._layers, self._data_sizes = layers, shape_tensors.data_sizes
        self._scanned = 0
        self._values_from_data: set[Tensor] = set()
        self._shapes_from_data: set[Tensor] = set()

    def trusting(self, is_trusting: bool) -> overriding:
        return overriding(self, "is_trusting", is_trusting)

    def muted(self) -> overriding:
        return overriding(self, "is_reporting", False)

    def precedes_run(self, dim: Dim) -> bool:
        """Whether TensorRT knows this size before it starts any kernel."""
        for symbol in symbols([dim]):
            if symbol.kind in ("DIMENSION", "ELEMENT") and not (tensor := symbol.operands[0]).is_network_input:
                self._scan()
                if tensor in (self._shapes_from_data if symbol.kind == "DIMENSION" else self._values_from_data):
                    return False
                if symbol.kind == "ELEMENT" and self._data_sizes.comes_from_data(tensor):
                    return False
        return True

    def _scan(self) -> None:
        values, shapes = self._values_from_data, self._shapes_from_data
        for step in self._layers.index.steps_since(self._scanned):
            self._scanned += 1
            inputs = step.inputs
            is_counted = step.kind in ("NON_ZERO", "NMS", "CONDITIONAL_OUTPUT") and -1 in step.outputs[0].shape[:]
            if is_counted or not shapes.isdisjoint(inputs) or not values.isdisjoint(step.size_inputs):
                shapes.update(step.outputs)
                values.update(step.outputs)
            elif step.kind != "SHAPE" and (step.kind not in _ON_HOST or not values.isdisjoint(inputs)):
                values.update(step.outputs)
