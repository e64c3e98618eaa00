"""The nodes that stay in float32 because the user names them, or because sample inputs overflow in them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import ml_dtypes

from onnx2trt_py.backend.api import Network
from onnx2trt_py.bindings.feeds import each_sample, naming_sample
from onnx2trt_py.emit.record import record_of
from onnx2trt_py.errors import ErrorCode, ModelError, Onnx2TrtError
from onnx2trt_py.importer.precision.constants import peak
from onnx2trt_py.model.reader import Model
from onnx2trt_py.model.tensors import Array
from onnx2trt_py.settings.patterns import matcher, near_names
from onnx2trt_py.settings.samples import Sample
from onnx2trt_py.symbolic import dtypes

TYPES = {"fp16": dtypes.FLOAT16, "bf16": dtypes.BFLOAT16}
_HEADROOM = 4  # For inputs that go further than the samples.


def asked_for(model: Model, patterns: Iterable[str]) -> dict[str, str]:
    """Only `*` and `?` are special, since names are full of brackets. After `!`, a pattern releases nodes again.

    A node's own name means just that node.
    """
    nodes = [(node.name, node.op_type) for node in model.all_nodes()] if patterns else []
    names, kept = {name for name, _ in nodes}, set[str]()
    for given in patterns:
        pattern = given if given in names else given.removeprefix("!")
        fits = pattern.__eq__ if pattern in names else matcher(pattern, any_character="?")
        if not (found := {name for name, operator in nodes if fits(name) or fits(operator)}):
            near = near_names(pattern, (word for node in nodes for word in node))
            raise ModelError(ErrorCode.INVALID_VALUE, f"keep_fp32 {given!r} matches no node or operator type{near}")
        kept = kept | found if pattern == given else kept - found
    return dict.fromkeys(sorted(kept), "asked for")


class Peaks:
    """The largest magnitude that samples give each tensor which a rehearsal would round."""

    def __init__(self, rehearsal: Network) -> None:
        report = record_of(rehearsal).precision
        assert report is not None
        self._rounded, self._limits = report.rounded, ml_dtypes.finfo(TYPES[report.precision])
        self.tensors = {tensor for _, tensor in report.rounded}
        self._peaks = dict.fromkeys(self.tensors, 0.0)

    def observe(self, name: str, array: Array) -> None:
        if name in self._peaks:
            self._peaks[name] = max(self._peaks[name], peak(array))

    def out_of_range(self) -> dict[str, str]:
        """The nodes that would round a tensor that does not fit 16 bits, and why."""
        smallest, largest = float(self._limits.smallest_normal), float(self._limits.max) / _HEADROOM
        peaks = [(node, self._peaks[name]) for node, name in self._rounded]
        kept = {node: "underflows on the samples" for node, size in peaks if 0 < size < smallest}
        return kept | {node: "near overflow on the samples" for node, size in peaks if size > largest}


def out_of_range(rehearsal: Network, samples: Sequence[Sample]) -> dict[str, str]:
    from onnx2trt_py.evaluator import evaluate  # A parser without samples does not pay for importing it.

    peaks = Peaks(rehearsal)
    try:
        for index, feeds in enumerate(each_sample(rehearsal, samples)):
            with naming_sample(samples, index):
                evaluate(rehearsal, feeds, observe=peaks.observe)
    except Onnx2TrtError as error:
        raise ModelError(ErrorCode.INVALID_VALUE, f"the model does not run on the samples: {error}") from error
    return peaks.out_of_range()
