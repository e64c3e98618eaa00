"""What calibration asks of its caller."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import TYPE_CHECKING, TypeAlias, TypeVar

from onnx2trt_py.bindings.ports import Arrays
from onnx2trt_py.model.tensors import Array
from onnx2trt_py.settings.record import Settings

if TYPE_CHECKING:
    from onnx2trt_py.evaluator.walk import Evaluator

T = TypeVar("T")
Observer: TypeAlias = Callable[[str, Array], None]
Run: TypeAlias = Callable[[Arrays, Observer], object]


class Host:
    """The parser's, which shows no progress and has no GPU. A build has both."""

    def track(self, phase: str, items: Sequence[T]) -> Iterator[T]:
        return iter(items)

    def runner(self, evaluator: Evaluator, settings: Settings, tensors: Collection[str]) -> Run:
        """For the evaluator's network. Its runs must show these tensors, each after its sources."""
        return evaluator.run
