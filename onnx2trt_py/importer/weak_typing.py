"""Weakly typed networks, which TensorRT 10 makes by default.

There an output is float32 unless its type is set, and with a flag such as `BuilderFlag.FP16` any float32 layer may run
in fewer bits. That is the caller's wish for the model's own arithmetic, but not for the indices, counts and roundings
that a converter computes in float32.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from onnx2trt_py.backend.api import Tensor, outputs_of
from onnx2trt_py.emit.layer_index import Step
from onnx2trt_py.emit.layers import Layers
from onnx2trt_py.emit.log import Log
from onnx2trt_py.importer.precision import operators

_MAY_BE_ROUNDED = frozenset(["DequantizeLinear", "GRU", "LSTM", "RNN"]).union(
    operators.PRODUCTS, operators.COMPOSED, operators.SELECTIONS, operators.NORMALIZATIONS, operators.ARITHMETIC
)
_PINNABLE = frozenset(
    "ACTIVATION CAST CONCATENATION CONVOLUTION DECONVOLUTION EINSUM ELEMENTWISE FILL GATHER GRID_SAMPLE "  # noqa: SIM905
    "MATRIX_MULTIPLY NMS POOLING REDUCE RESIZE SCATTER SELECT SHUFFLE SLICE SOFTMAX TOPK UNARY CUMULATIVE".split()
)
_ONLY_MOVE = frozenset(["CAST", "CONCATENATION", "GATHER", "SHUFFLE", "SLICE"])


def exact_steps(op_type: str, steps: Sequence[Step]) -> list[Step]:
    """Those of a node's layers whose float32 must not be rounded. `op_type` is empty for a user's converter."""
    steps = [step for step in steps if step.kind in _PINNABLE and any(map(_is_float32, (*step.inputs, *step.outputs)))]
    if op_type and op_type not in _MAY_BE_ROUNDED and sum(step.kind not in _ONLY_MOVE for step in steps) > 1:
        return steps
    exact = []
    widened: set[Tensor] = set()  # What the converter itself made float32, from integers or from fewer bits.
    for step in steps:
        widens = step.kind in ("CAST", "FILL") and _is_float32(step.outputs[0])
        if widens or not widened.isdisjoint(step.inputs):
            exact.append(step)
            widened.update(filter(_is_float32, step.outputs))
    return exact if len(exact) > 1 else []


def _is_float32(tensor: Tensor | None) -> bool:
    return tensor is not None and bool(tensor.dtype.name == "FLOAT")


class WeakTyping:
    def __init__(self, layers: Layers, log: Log, builder_config: Any) -> None:
        self._layers, self._log, self._config = layers, log, builder_config
        self._seen = 0  # The layers that belong to earlier nodes.
        self._output_types: dict[str, Any] = {}
        self._exact: list[tuple[str, Step]] = []

    def note_node(self, name: str, op_type: str) -> None:
        """After the node's last layer."""
        layers = self._layers
        steps = layers.index.steps_since(self._seen)
        for step in steps:
            if step.kind == "SCATTER" and step.inputs[1].dtype.name == "INT64":  # As the stock parser does.
                step.layer.set_input(1, layers.proxy.add_cast(step.inputs[1], layers.trt.int32).get_output(0))
        self._exact += [(name, step) for step in exact_steps(op_type, steps)]
        self._seen = layers.network.num_layers

    def mark_output(self, tensor: Tensor) -> None:
        dtype = self._output_types[tensor.name] = tensor.dtype
        self._layers.network.mark_output(tensor)
        tensor.dtype = dtype

    def restore_output_types(self) -> None:
        """After the outputs have been marked anew."""
        for tensor in outputs_of(self._layers.network):
            tensor.dtype = self._output_types.get(tensor.name, tensor.dtype)

    def pin(self) -> None:
        """Once the network is whole, since only then does it know its shape tensors, whose types must not be set."""
        float32 = self._layers.trt.float32
        pinned = [(name, step) for name, step in self._exact if not step.outputs[0].is_shape_tensor]
        for _, step in pinned:
            if step.kind != "CAST":
                step.layer.precision = float32
            if _is_float32(step.outputs[0]):
                step.layer.set_output_type(0, float32)
        if pinned and self._may_be_overridden():
            names = list(dict.fromkeys(name for name, _ in pinned))
            self._log.warning(
                f"The network is weakly typed, and {len(names)} node(s), such as '{names[0]}', need exact float32. "
                "With FP16, BF16 or INT8, also set BuilderFlag.OBEY_PRECISION_CONSTRAINTS, or use a strongly typed "
                'network with precision="fp16".'
            )

    def _may_be_overridden(self) -> bool:
        if self._config is None:
            return True
        flags = {name for name, flag in self._layers.trt.BuilderFlag.__members__.items() if self._config.get_flag(flag)}
        return "OBEY_PRECISION_CONSTRAINTS" not in flags and not flags.isdisjoint(["FP16", "BF16", "INT8", "FP8"])
