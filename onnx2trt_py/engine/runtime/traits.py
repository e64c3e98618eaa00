"""What a loaded engine's layers say about how it may safely be run."""

from __future__ import annotations

from functools import cached_property
from typing import Any

from onnx2trt_py.backend.api import TensorRT, is_rtx
from onnx2trt_py.engine.signature import Signature

_CONVOLUTIONS = ("corr", "conv", "fprop")  # In the types of layers, and in the names of kernels.


class Traits:
    """An engine that does not describe its layers counts as having every trait."""

    def __init__(self, trt: TensorRT, engine: Any, signature: Signature) -> None:
        self._trt, self._engine, self._signature = trt, engine, signature

    @cached_property
    def _layers(self) -> str:
        inspector = self._engine.create_engine_inspector()
        return str(inspector.get_engine_information(self._trt.LayerInformationFormat.ONELINE))

    @property
    def data_sizes(self) -> str | None:
        """Why it may have sizes that depend on data."""
        if self._engine.profiling_verbosity.name == "NONE":
            return "the engine was built with no profiling verbosity, so it may have sizes that depend on data"
        return "the engine has sizes that depend on data" if "trainStation" in self._layers else None

    @property
    def may_have_plugins(self) -> bool:
        """A plugin may do work on the host at each run, which a CUDA graph would leave out."""
        if is_rtx(self._trt):
            return False
        return self._engine.profiling_verbosity.name != "DETAILED" or "plugin" in self._layers.lower()

    @property
    def may_specialize(self) -> bool:
        """With kernels for single shapes, a convolutional model got wrong values once it met a second shape."""
        ends = {(name, end) for one in self._signature.profiles for name, each in one.items() for end in each}
        if len(ends) == len({name for name, _ in ends}) and not self.data_sizes:
            return True
        if self._engine.profiling_verbosity.name != "DETAILED":
            return False
        return not any(map(self._layers.lower().__contains__, _CONVOLUTIONS))
