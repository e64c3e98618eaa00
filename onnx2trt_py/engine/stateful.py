"""`Stateful`: calls of an engine that keep its state from one to the next."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from onnx2trt_py.bindings.ports import Arrays, Port, by_value, fits
from onnx2trt_py.engine.history import History
from onnx2trt_py.engine.runtime.libraries import Library, library_of
from onnx2trt_py.engine.runtime.runner import Target
from onnx2trt_py.engine.runtime.state_memory import StateMemory
from onnx2trt_py.engine.signature import RunFailed, Signature
from onnx2trt_py.errors import UsageError, quoted
from onnx2trt_py.settings.shapes import Shape
from onnx2trt_py.settings.state import LENGTH_INPUT, TOKEN_AXIS, WINDOW_INPUT, Form, StateTensor


class Backend(NamedTuple):
    """What the engine does for its calls with state."""

    gpu: int | None
    as_array: Callable[[Port, Any, Library | None], NDArray[Any]]
    run: Callable[[dict[str, Any], Collection[str], Mapping[str, Target], int], dict[str, Any]]
    """It takes the inputs, the names of those to bind in place, the memory for outputs, and the number of tokens."""


class Stateful:
    """From `engine.stateful()`. A call that fails leaves the state as it was."""

    def __init__(self, signature: Signature, backend: Backend) -> None:
        assert signature.bindings.state is not None
        self._signature, self._backend, self._layout = signature, backend, signature.bindings.state
        self._ports = {port.onnx_name: port for port in signature.bindings.inputs}
        self._tensors = {one.input: one for one in self._layout.tensors}
        self._given = [name for name in self._ports if name not in (*self._tensors, LENGTH_INPUT, WINDOW_INPUT)]
        self._lasting = [name for name in self._given if name.startswith("encoder_")]
        self._lent = {
            self._ports[name].name
            for name in (*self._tensors, *self._lasting)
            if name in self._lasting or self._tensors[name].form is not Form.HANDED_ON
        }
        """What is handed on changes its address with each call, which a CUDA graph would have to follow."""
        self._shared_sizes = {
            source: (one.input, axis)
            for one in self._layout.tensors
            for axis, source in enumerate(one.sized_by)
            if source
        }
        self._scattered = self._layout.of_form(Form.SCATTERED)
        self._by_output = {one.output: one for one in self._layout.tensors if one.output}
        self._replaced = {name: one for name, one in self._by_output.items() if not one.is_in_place}
        self._lock = threading.Lock()
        self.reset()

    def reset(self) -> None:
        """Empties the caches, and sets other state to zero. The next call may have another batch size."""
        with self._lock:
            self._memory = StateMemory(self._backend.gpu)
            self._history = History(self._layout, self._ports)

    @property
    def length(self) -> int:
        """How many tokens the caches hold."""
        return self._history.length

    def __call__(self, feeds: Mapping[str, Any] | None = None, /, **named: Any) -> Arrays:
        """Takes the inputs that are no state, and gives the outputs that are none, as numpy arrays."""
        if feeds is not None and not isinstance(feeds, Mapping):
            raise RunFailed("inputs go by name, as keywords or in one dict")
        named = {**(feeds or {}), **named}
        if unknown := [name for name in named if name not in self._given]:
            advice = "; state is given through `.state`" * (unknown[0] in self._tensors)
            raise RunFailed(f"a call takes {quoted(self._given)}, and not {quoted(unknown)}{advice}")
        given = {name: self._backend.as_array(self._ports[name], x, library_of(x)) for name, x in named.items()}
        with self._lock:
            derived, history = self._history.advanced(given)
            memory = self._memory.copy()
            for name in given.keys() & self._lasting:
                memory.store(name, given.pop(name))
            arrays = given | derived | memory.arrays
            if missing := [name for name in self._given if name not in arrays]:
                raise RunFailed(f"no value was given for {quoted(missing)}")
            for name in self._tensors.keys() - arrays.keys():
                arrays[name] = memory.zeros(
                    name, self._first_shape(self._tensors[name], arrays), self._ports[name].dtype
                )
            self._require_fit(arrays)
            return self._run(arrays, memory, history)

    def _first_shape(self, one: StateTensor, arrays: Mapping[str, Any]) -> Shape:
        port, shape = self._ports[one.input], []
        for axis, (size, source) in enumerate(zip(port.shape, one.sized_by, strict=True)):
            ends = {end[axis] for each in self._signature.profiles if port.name in each for end in each[port.name]}
            if size < 0 and axis == one.grows_along:
                size = 0
            elif size < 0 and source is not None:
                size = arrays[source.input].shape[source.axis]
            elif size < 0 and len(ends) == 1:
                size = ends.pop()
            if size < 0 or one.form is Form.GIVEN:
                raise RunFailed(f"state {one.input!r} has no value to start from: give one through `.state`")
            shape.append(size)
        return tuple(shape)

    def _require_fit(self, arrays: Mapping[str, Any]) -> None:
        for source, (name, axis) in self._shared_sizes.items():
            if (new := arrays[source.input].shape[source.axis]) != (old := arrays[name].shape[axis]):
                raise RunFailed(
                    f"input {source.input!r} has size {new} on axis {source.axis}, and the state {name!r} has {old}: "
                    "call reset() before a call with other sizes"
                )
        for one in self._scattered:
            assert self._layout.tokens is not None
            count, room = arrays[self._layout.tokens.input].shape[self._layout.tokens.axis], arrays[one.input].shape[2]
            starts = np.asarray(arrays[one.starts] if one.starts else 0)
            if ((starts < 0) | (starts > room - count)).any():
                raise RunFailed(
                    f"{count} tokens from {starts.tolist()} on do not fit {one.input!r}, which has room for {room}"
                )

    def _run(self, arrays: dict[str, Any], memory: StateMemory, history: History) -> Arrays:
        layout, ports = self._layout, self._ports
        targets = {name: functools.partial(memory.spare, one.input) for name, one in self._replaced.items()}
        try:
            inputs = {ports[name].name: array for name, array in arrays.items()}
            results = self._backend.run(inputs, self._lent, targets, history.length - self.length)
        except BaseException:
            for one in layout.of_form(Form.APPENDED):  # A NaN there would spoil later calls, whatever the mask.
                memory.clear(one.input, self.length, history.length)
            raise
        # An output that shares its input's memory is not among the results.
        new = {self._by_output[name]: results.pop(name) for name in results.keys() & self._by_output.keys()}
        sizes = [x.shape[one.grows_along] for one, x in new.items() if one.form is Form.COPIED]
        history = history.with_copies(sizes)
        for one, array in new.items():
            if one.form is not Form.FIRST or not self.length:
                memory.swap(one.input, array, ports[one.input])
        self._memory, self._history = memory, history
        return results

    def rewind(self, length: int) -> None:
        """Forgets all but the first `length` tokens."""
        with self._lock:
            if fixed := self._layout.of_form(Form.HANDED_ON, Form.SCATTERED):
                raise UsageError(f"{fixed[0].input!r} keeps no history: save `.state`, and set it to go back")
            if not isinstance(length, int | np.integer) or not 0 <= length <= self.length:
                raise UsageError(f"rewind takes a number of tokens from 0 to {self.length}, not {length!r}")
            if length == self.length:
                return
            if not self._history.holds_all:
                raise UsageError("the caches have dropped tokens: save `.state`, and set it to go back")
            for one in self._layout.of_form(Form.APPENDED):
                self._memory.clear(one.input, length, self.length)
            for one in self._layout.of_form(Form.COPIED):
                self._memory.store(one.input, self._memory.read(one.input).take(range(length), one.grows_along))
            self._history = self._history.cut(int(length))

    @property
    def state(self) -> Arrays:
        """A copy on the host, by the names of inputs. Caches have their true length, and the mask comes with them."""
        with self._lock:
            state = {name: self._memory.read(name) for name in self._memory.arrays}
            for one in self._layout.of_form(Form.APPENDED):
                if one.input in state:
                    state[one.input] = state[one.input][:, :, : self.length].copy()
            return state | self._history.state

    @state.setter
    def state(self, state: Mapping[str, ArrayLike]) -> None:
        names = [*self._tensors, *self._lasting, *filter(None, [self._layout.mask])]
        if unknown := [name for name in state if name not in names]:
            raise UsageError(f"the state has no {quoted(unknown)}; it has {quoted(names)}")
        arrays = {name: self._fitted(name, np.asarray(value)) for name, value in state.items()}
        growing = [one for one in self._layout.tensors if one.grows_along is not None]
        sizes = {one.input: arrays[one.input].shape[one.grows_along or 0] for one in growing if one.input in arrays}
        needed = [one.input for one in (*growing, *self._layout.of_form(Form.FIRST))] * any(sizes.values())
        if missing := [name for name in needed if name not in arrays]:
            raise UsageError(f"the state has cached tokens, so it needs {quoted(missing)} too")
        history = History(self._layout, self._ports).resumed(sizes, arrays.pop(self._layout.mask or "", None))
        memory = StateMemory(self._backend.gpu)
        for name, array in arrays.items():
            if name in sizes and self._layout.has_window:
                array = np.pad(array, [(0, 0), (0, 0), (0, self._layout.room - sizes[name]), (0, 0)])
            memory.store(name, array)
        with self._lock:
            self._memory, self._history = memory, history

    def _fitted(self, name: str, array: NDArray[Any]) -> NDArray[Any]:
        port, one = self._ports[name], self._tensors.get(name)
        is_buffer = one is not None and one.form is Form.APPENDED
        shape = tuple(-1 if is_buffer and axis == TOKEN_AXIS else size for axis, size in enumerate(port.shape))
        if not fits(array.shape, shape):
            raise UsageError(f"state {name!r} has shape {list(shape)}, not {list(array.shape)}")
        return by_value(array, port.dtype, name)
