"""What one execution context needs of its GPU: a stream, memory, copies and a timer.

It calls CUDA's runtime. cuda.core would be shorter, but its releases import only beside certain releases of
cuda-bindings, which pip does not know and which torch, JetPack and cuda-python pin differently.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnx2trt_py.backend.cuda import call, is_capturing, runtime

_DEFAULT_STREAMS = (0, 1, 2)  # The null, legacy and per-thread handles.
_STAGING_BYTES = 1 << 20
_SMALL_INPUT = 1 << 16  # A larger one gains nothing from being copied twice.
ALIGNMENT = 256  # TensorRT's, in bytes.


def release_with(owner: object, function: str, *arguments: object) -> None:
    """A failure is of no interest then, and at exit CUDA frees everything itself."""
    weakref.finalize(owner, getattr(runtime(), function), *arguments).atexit = False


class Event:
    def __init__(self, *, is_timed: bool = False) -> None:
        self.handle = int(call("cudaEventCreateWithFlags", 0 if is_timed else runtime().cudaEventDisableTiming))
        release_with(self, "cudaEventDestroy", self.handle)

    def sync(self) -> None:
        call("cudaEventSynchronize", self.handle)


class Stream:
    """The one with this handle, or a new one."""

    def __init__(self, handle: int | None = None) -> None:
        if handle is None:
            handle = int(call("cudaStreamCreateWithFlags", runtime().cudaStreamNonBlocking))
            release_with(self, "cudaStreamDestroy", handle)
        self.handle = handle

    def record(self, event: Event) -> Event:
        call("cudaEventRecord", event.handle, self.handle)
        return event

    def wait(self, event: Event) -> None:
        call("cudaStreamWaitEvent", self.handle, event.handle, 0)

    def sync(self) -> None:
        call("cudaStreamSynchronize", self.handle)


class Buffer:
    """Memory that is freed with this object, when no work may use it any more."""

    def __init__(self, size: int, allocate: str, free: str, *arguments: Any) -> None:
        self.size, self.handle = size, int(call(allocate, size, *arguments))
        release_with(self, free, self.handle)


class Device:
    """One GPU, by default the current one. Use it only inside `turn`."""

    def __init__(self, index: int | None = None) -> None:
        self.index: int = call("cudaGetDevice") if index is None else index
        self._lock = threading.Lock()
        with self.selected():
            self.stream = self._own = Stream()
            self._done, self._ready = Event(), Event()
        has_pool = runtime().cudaDeviceAttr.cudaDevAttrMemoryPoolsSupported
        self._has_pool = call("cudaDeviceGetAttribute", has_pool, self.index)

    @property
    def handle(self) -> int:
        return self.stream.handle

    @contextlib.contextmanager
    def selected(self) -> Iterator[None]:
        """Makes it this thread's current GPU, for the block."""
        previous = call("cudaGetDevice")
        call("cudaSetDevice", self.index)  # Even if it is the current one: a new thread has no context yet.
        try:
            yield
        finally:
            if previous != self.index:
                call("cudaSetDevice", previous)

    @contextlib.contextmanager
    def turn(self, callers: int | None = None) -> Iterator[None]:
        """One thread's work, on `stream`. It follows the last turn, whose scratch memory it shares.

        `callers` is the handle of the caller's stream. TensorRT would block on a default stream, so events put the
        work into that one's order instead.
        """
        with self._lock, self.selected():
            outer = self._own if callers is None else Stream(callers)
            stream = self._own if callers in _DEFAULT_STREAMS else outer
            if callers is not None and stream is outer and is_capturing(callers):
                # A graph can neither wait for an event outside it nor set one. Who launches it orders the work.
                last, self.stream = self.stream, stream
                try:
                    yield
                finally:
                    self.stream = last
                return
            if stream.handle != self.handle:
                stream.wait(self._done)
                self.stream = stream
            if stream is not outer:
                stream.wait(outer.record(self._ready))
            try:
                yield
            finally:
                stream.record(self._done)
                if stream is not outer:
                    outer.wait(self._done)

    def finish(self) -> None:
        """Waits for the last turn's work."""
        self._done.sync()

    def allocate(self, size: int, *, on_host: bool = False) -> Buffer:
        """Its address is never null, which TensorRT wants of empty tensors."""
        size = max(size, 1)
        if on_host:
            return Buffer(size, "cudaMallocHost", "cudaFreeHost")
        if not self._has_pool:
            return Buffer(size, "cudaMalloc", "cudaFree")
        buffer = Buffer(size, "cudaMallocAsync", "cudaFree", self._own.handle)  # Freeing it waits for no other work.
        self._own.sync()  # The memory may serve on another stream.
        return buffer

    @functools.cached_property
    def staging(self) -> NDArray[np.uint8]:
        """Pinned memory for small inputs and results. Each copy of pageable memory would wait for the GPU by itself."""
        self._pinned = self.allocate(_STAGING_BYTES, on_host=True)
        return np.ctypeslib.as_array((ctypes.c_uint8 * _STAGING_BYTES).from_address(self._pinned.handle))

    @functools.cached_property
    def _staged(self) -> Buffer:
        return self.allocate(_STAGING_BYTES)

    def send(self, arrays: Mapping[str, NDArray[np.uint8]]) -> dict[str, int]:
        """Copies those that fit `staging` to the GPU as one, and gives their addresses. It does not wait."""
        addresses, end = {}, 0
        for name, data in arrays.items():
            start = -(-end // ALIGNMENT) * ALIGNMENT
            if start + data.size < _STAGING_BYTES and data.size <= _SMALL_INPUT:
                addresses[name], end = self._staged.handle + start, start + data.size
                self.staging[start:end] = data
        if end:
            self.copy(self._staged.handle, self._pinned.handle, end)
        return addresses

    def copy(self, target: int, source: int, size: int) -> None:
        """Between any two addresses, in the stream's order. Pageable memory has been read when this returns."""
        if size:
            call("cudaMemcpyAsync", target, source, size, runtime().cudaMemcpyKind.cudaMemcpyDefault, self.handle)

    def write(self, buffer: Buffer, data: NDArray[np.uint8], *, on_host: bool) -> None:
        if on_host:
            self.stream.sync()  # An earlier run may still read it.
            ctypes.memmove(buffer.handle, data.ctypes.data, data.size)
        else:
            self.copy(buffer.handle, data.ctypes.data, data.size)

    def milliseconds(self, enqueue: Callable[[], None]) -> float:
        """How long the GPU takes over the work that `enqueue` puts on the stream."""
        start, end = Event(is_timed=True), Event(is_timed=True)
        self.stream.record(start)
        enqueue()
        self.stream.record(end).sync()
        return float(call("cudaEventElapsedTime", start.handle, end.handle))
