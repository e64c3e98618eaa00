"""CUDA graphs for calls that repeat."""

from __future__ import annotations

import contextlib
from collections.abc import Callable

from onnx2trt_py.backend.cuda import CudaError, call, is_capturing, runtime
from onnx2trt_py.backend.log import captured_errors
from onnx2trt_py.engine.runtime.device import release_with

_PLAIN_RUNS = 2  # The first run with new shapes does work that must not be captured, and two may be a coincidence.
_FIRST_RENEWAL = 64


class _Graph:
    def __init__(self, stream: int, enqueue: Callable[[], bool]) -> None:
        """Raises `CudaError` if the work cannot be captured. In either case none of it has run."""
        call("cudaStreamBeginCapture", stream, runtime().cudaStreamCaptureMode.cudaStreamCaptureModeThreadLocal)
        try:
            with captured_errors():
                is_whole = enqueue()
        finally:
            graph = call("cudaStreamEndCapture", stream)
        release_with(self, "cudaGraphDestroy", graph)
        if not is_whole:
            raise CudaError("TensorRT did not enqueue all of the run")
        self.handle = call("cudaGraphInstantiate", graph, 0)
        release_with(self, "cudaGraphExecDestroy", self.handle)


class Replay:
    """Launches the kernels of a run that repeats as one graph.

    It keeps a single graph, since TensorRT promises nothing for one whose context has changed since the capture.
    """

    def __init__(self) -> None:
        self._setup: object = None
        self._runs, self._renewal = 0, _FIRST_RENEWAL
        self._graph: _Graph | None = None
        self._can_capture = True

    def run(self, setup: object, stream: int, enqueue: Callable[[], bool]) -> bool:
        """`setup` stands for all that a graph fixes: the shapes, the addresses and the values on the host."""
        if is_capturing(stream):  # To destroy a graph now would spoil the caller's capture.
            self._setup = None
            return enqueue()
        if setup != self._setup:
            self._setup, self._runs, self._renewal, self._graph = setup, 0, _FIRST_RENEWAL, None
        elif self._runs == self._renewal:  # TensorRT-RTX may have compiled faster kernels in the meantime.
            self._runs, self._renewal, self._graph = 0, 2 * self._renewal, None
        self._runs += 1
        if self._graph is None and self._runs > _PLAIN_RUNS and self._can_capture:
            try:
                self._graph = _Graph(stream, enqueue)
            except CudaError:  # The host has to wait for the GPU somewhere, as for a loop's condition.
                self._can_capture = False
                with contextlib.suppress(CudaError):
                    call("cudaGetLastError")  # Or TensorRT would take it for the next run's.
        if self._graph is None:
            return enqueue()
        call("cudaGraphLaunch", self._graph.handle, stream)
        return True
