"""`layer.precision` and `layer.set_output_type`.

A layer's Python object lasts only as long as the script holds it, so what it asks for is noted in the layer's metadata.
"""

from __future__ import annotations

from collections import defaultdict
from typing import Any, NamedTuple

from onnx2trt_py.backend.api import Layer, Network, TensorRT, module_of
from onnx2trt_py.errors import Onnx2TrtError

_MARK = " [asks for] "
_PRECISION = "precision"
_FLOATS = ("FLOAT", "HALF", "BF16")


class Constraint(NamedTuple):
    position: int
    asked: str  # This and the next are names of `trt.DataType`.
    given: str
    is_of_output: bool

    @property
    def narrows(self) -> bool:
        """Whether it is about the precision of floats, and not about a conversion."""
        return self.given in _FLOATS and self.asked in (*_FLOATS, "INT8", "FP8")


def restore_constraints(trt: TensorRT) -> None:
    def precision(layer: Layer) -> Any:
        return trt.DataType.__members__[_noted(layer).get(_PRECISION, "FLOAT")]

    members = {
        "precision": property(precision, lambda layer, dtype: _note(layer, _PRECISION, dtype)),
        "precision_is_set": property(lambda layer: _PRECISION in _noted(layer)),
        "reset_precision": lambda layer: _note(layer, _PRECISION, None),
        "set_output_type": lambda layer, index, dtype: _note(layer, str(index), dtype),
        "output_type_is_set": lambda layer, index: str(index) in _noted(layer),
        "reset_output_type": lambda layer, index: _note(layer, str(index), None),
    }
    for name, member in members.items():
        setattr(trt.ILayer, name, member)


def _noted(layer: Layer) -> dict[str, str]:
    return dict(word.split("=") for word in layer.metadata.partition(_MARK)[2].split())


def _note(layer: Layer, what: str, dtype: Any) -> None:
    noted = _noted(layer) | {what: "" if dtype is None else dtype.name}
    words = " ".join(f"{key}={name}" for key, name in noted.items() if name)
    layer.metadata = _own_metadata(layer) + (words and _MARK + words)


def _own_metadata(layer: Layer) -> str:
    return str(layer.metadata.partition(_MARK)[0])


def constraints_of(network: Network) -> list[Constraint]:
    found = []
    for position, layer in enumerate(network):
        for what, asked in _noted(layer).items():
            slot = 0 if what == _PRECISION else int(what)
            if slot < layer.num_outputs:
                found.append(Constraint(position, asked, layer.get_output(slot).dtype.name, what != _PRECISION))
    return found


def require_met(network: Network, built: Network, parsed_layers: int, *, is_strict: bool) -> None:
    """`built` stands in for the script's `network`. The layers of a node, which share their metadata, count as one."""
    if not (constraints := constraints_of(network)):
        return
    trt, types = module_of(network), defaultdict(set)
    for layer in built:
        if layer.num_outputs:
            types[_own_metadata(layer)].add(layer.get_output(0).dtype.name)
    for one in constraints:
        layer = network.get_layer(one.position)
        if one.position < parsed_layers:
            # Constants and the casts between nodes follow the layers that read them.
            node = _own_metadata(layer) if trt.ILayer.type.fget(layer) != trt.LayerType.CONSTANT else ""
            given = types[node].intersection(_FLOATS) if node else set()
            is_broken = is_strict and one.narrows and bool(given) and one.asked not in types[node]
        else:
            given = {one.given}
            is_broken = one.asked != one.given and (is_strict if one.narrows else one.is_of_output)
        if is_broken:
            raise Onnx2TrtError(
                f"the script asks for {one.asked} in layer {layer.name!r}, which computes in {min(given)}. "
                "Without weak typing, a constraint can only keep a float32 node of the model in float32"
            )
