"""Computes tensors on demand, so that unused layers and untaken branches never run.

Each step is a generator that yields the names of the tensors that it waits for. One explicit stack drives them all,
so a network's depth is not limited by Python's.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from onnx2trt_py.backend.api import Network, numpy_type, outputs_of
from onnx2trt_py.bindings.ports import fits
from onnx2trt_py.evaluator.arrays import Array, unspecified
from onnx2trt_py.evaluator.budget import require_affordable, require_time
from onnx2trt_py.evaluator.feeds import bind_feeds
from onnx2trt_py.evaluator.graph import Graph, Loop, inferred_shape
from onnx2trt_py.evaluator.noise import HALVES, Noise
from onnx2trt_py.evaluator.plugins import run_plugin
from onnx2trt_py.evaluator.step import KERNELS, EvaluationError, Kernel, Step, require
from onnx2trt_py.evaluator.tf32 import with_tf32_factors
from onnx2trt_py.evaluator.windows import quick_convolution

_T = TypeVar("_T")
_Task: TypeAlias = Generator[str, None, _T]


def evaluate(
    network: Network,
    feeds: Mapping[str, ArrayLike],
    *,
    plugins: Mapping[str, Callable[..., Any]] | None = None,
    observe: Callable[[str, Array], None] | None = None,
    tf32: bool = False,
    nudge: int | None = None,
    deadline: float | None = None,
) -> dict[str, Array]:
    """Computes the network's outputs on the CPU, in the network's types.

    `plugins` maps a plugin's name to a function from its input arrays to its output array, or a tuple of them.
    `observe` is shown each tensor's name and value, as often as it is computed.
    With `tf32`, the factors of float32 products are rounded as on a GPU.
    `nudge` numbers a run whose rounding and ties are disturbed as they may be on a GPU. Take 0 to an even number.
    With a `deadline`, by `time.monotonic`, it raises `OverBudget` after that time and before a huge tensor.
    Raises `EvaluationError` for a bad feed, and where TensorRT would fail or leave the result undefined.
    """
    with np.errstate(all="ignore"):  # Overflow and NaN are results, as on a GPU.
        arrays = bind_feeds(network, feeds)
        walk = _Walk(Graph(network), arrays, plugins or {})
        walk.takes_tf32, walk.deadline = tf32, deadline
        walk.noise = None if nudge is None else Noise(nudge, tf32=tf32)
        if observe is not None:
            walk.observe = observe
            for name, array in arrays.items():
                observe(name, array)
        results, types = walk.run(), {tensor.name: numpy_type(tensor.dtype) for tensor in outputs_of(network)}
        return {name: array.astype(types[name], copy=False) for name, array in results.items()}


class Evaluator:
    """For many runs of a network that stays as it is. It gives up the last bits of convolutions for speed."""

    def __init__(self, network: Network) -> None:
        self.network, self.graph = network, Graph(network)
        self.kernels = {step.index: quick_convolution for step in self.graph.steps if step.kind == "CONVOLUTION"}

    def run(
        self,
        feeds: Mapping[str, ArrayLike],
        observe: Callable[[str, Array], None] = lambda name, array: None,
        kernels: Mapping[int, Kernel] | None = None,
        known: Mapping[str, Array] | None = None,
    ) -> dict[str, Array]:
        """`kernels` compute the layers at these positions instead, and `known` tensors are not computed again."""
        arrays = bind_feeds(self.network, feeds)
        for name, array in arrays.items():
            observe(name, array)
        walk = _Walk(self.graph, {**arrays, **(known or {})}, {})
        walk.observe, walk.kernels = observe, {**self.kernels, **(kernels or {})}
        with np.errstate(all="ignore"):
            return walk.run()

    def constant(self, name: str) -> Array:
        """A tensor that depends on no input. It may be a view of the network's weights."""
        walk = _Walk(self.graph, {}, {})
        with np.errstate(all="ignore"):
            return walk.drive(walk._get(name))[name]


class _Walk:
    def __init__(self, graph: Graph, feeds: dict[str, Array], plugins: Mapping[str, Callable[..., Any]]) -> None:
        self._graph = graph
        self._plugins = plugins
        self.observe: Callable[[str, Array], None] = lambda name, array: None
        self.takes_tf32 = False
        self.kernels: Mapping[int, Kernel] = {}
        self.noise: Noise | None = None
        self.deadline: float | None = None
        self._values = feeds
        self._reads_left: dict[str, int] = {}
        self._trip: dict[Loop, int | None] = {}
        """For each loop that is running. None while a loop of no trips is probed for its shapes."""
        self._entered: set[Step] = set()
        """The input layers of the branches that were taken."""
        self._guards: dict[Step, set[Step]] = {}

    def run(self) -> dict[str, Array]:
        graph = self._graph
        self._guards = {s: graph.branch_inputs_behind(s) if graph.conditions else set() for s in graph.assertions}
        values = self.drive(self._network())
        # Copies, since a result may be a view of a feed or of weights that die with the network.
        return {name: np.array(values[name], order="C") for name in graph.outputs}

    def drive(self, first: _Task[Any]) -> dict[str, Array]:
        stack: list[tuple[Step | None, _Task[Any]]] = [(None, first)]
        running: set[Step | None] = set()
        while stack:
            step, task = stack[-1]
            try:
                name = next(task, None)
            except (EvaluationError, ValueError, IndexError) as error:
                raise EvaluationError(f"{step}: {error}" if step else str(error)) from error
            if name is None:
                running.discard(stack.pop()[0])
                continue
            producer = self._graph.producer[name]
            if producer in running:
                raise EvaluationError(f"{producer} depends on its own output")
            running.add(producer)
            stack.append((producer, self._compute(producer)))
        return self._values

    def _network(self) -> _Task[None]:
        outside_loops = [step for step in self._guards if not self._graph.loops_around.get(step)]
        yield from self._assert([step for step in outside_loops if not self._guards[step]])
        for name in self._graph.outputs:
            yield from self._get(name)
        yield from self._assert([step for step in outside_loops if self._guards[step]])

    def _assert(self, assertions: Sequence[Step]) -> _Task[None]:
        for step in assertions:
            if self._guards[step] <= self._entered:
                condition = yield from self._get(step.inputs[0])
                require(condition.all(), f"the assertion of {step} fails: {step.layer.message}")

    def _get(self, name: str | None) -> _Task[Array]:
        if name is None:
            raise EvaluationError("a required input is not set")
        if name not in self._values:
            yield name
        return self._values[name]

    def _compute(self, step: Step) -> _Task[None]:
        if step.kind == "LOOP_OUTPUT":
            yield from self._loop(self._graph.loop_of[step])
        elif step.kind == "CONDITIONAL_OUTPUT":
            yield from self._branch(step)
        elif step.kind in ("ITERATOR", "RECURRENCE"):  # A running loop has stored its recurrences already.
            yield from self._iterate(step)
        else:
            names = [name for name in step.inputs if name is not None]
            # The deepest first: otherwise the prepared weights of every layer would wait in memory together.
            for name in sorted(names, key=self._graph.depth.__getitem__, reverse=True):
                if name not in self._values:
                    yield name
            self._store(step, self._apply(step, [None if n is None else self._values[n] for n in step.inputs]))
            self._release(names)

    def _apply(self, step: Step, inputs: list[Array | None]) -> Any:
        for index in range(len(step.outputs)):
            inferred_shape(step.layer.get_output(index))  # Kernels rely on TensorRT having accepted the layer.
        if step.kind == "CONDITIONAL_INPUT":
            self._entered.add(step)
            return inputs[0]
        if step.kind.startswith("PLUGIN"):
            return run_plugin(step, inputs, self._plugins)
        require(step.kind in KERNELS, "this type of layer cannot be computed on the CPU")
        if self.deadline is not None:
            require_affordable(step, inputs, self.deadline)
        if self.noise is not None:
            return self.noise.compute(step, inputs)
        kernel = self.kernels.get(step.index, KERNELS[step.kind])
        return kernel(step, *(with_tf32_factors(step, inputs) if self.takes_tf32 else inputs))

    def _store(self, step: Step, results: Any) -> None:
        results = results if isinstance(results, tuple) else (results,)
        for index, (name, result) in enumerate(zip(step.outputs, results, strict=True)):
            array, tensor = np.asarray(result), step.layer.get_output(index)
            shape, dtype = inferred_shape(tensor), numpy_type(tensor.dtype)
            is_wide = self.noise and self.noise.keeps_float32 and dtype in HALVES and array.dtype == np.float32
            if (array.dtype != dtype and not is_wide) or not fits(array.shape, shape):
                raise EvaluationError(f"{name!r} is {array.dtype} {array.shape}, but TensorRT infers {dtype} {shape}")
            self._values[name] = array
            self.observe(name, array)
            if name in self._graph.uses:
                self._reads_left[name] = self._graph.uses[name]

    def _release(self, names: Sequence[str | None]) -> None:
        for name in names:
            if name in self._reads_left:
                self._reads_left[name] -= 1
                if self._reads_left[name] == 0:
                    del self._values[name], self._reads_left[name]

    def _branch(self, step: Step) -> _Task[None]:
        condition = self._graph.condition_of(step).inputs[0]
        taken = step.inputs[0 if (yield from self._get(condition)).item() else 1]
        self._store(step, (yield from self._get(taken)))
        self._release([condition, *step.inputs])

    def _iterate(self, step: Step) -> _Task[None]:
        loop = self._graph.loop_of[step]
        require(loop in self._trip, "its value is used outside its loop, other than through a loop output")
        sequence = np.moveaxis((yield from self._get(step.inputs[0])), step.layer.axis, 0)
        trip = self._trip[loop]
        if trip is None:
            self._store(step, sequence[0] if len(sequence) else np.zeros(sequence.shape[1:], sequence.dtype))
            return
        require(trip < len(sequence), f"trip {trip} reads past the end of a sequence of length {len(sequence)}")
        self._store(step, sequence[-1 - trip if step.layer.reverse else trip])

    def _begin_trip(self, loop: Loop, trip: int | None, state: Mapping[Step, Array]) -> None:
        self._forget(loop)
        self._trip[loop] = trip
        for recurrence, value in state.items():
            self._store(recurrence, value)

    def _forget(self, loop: Loop) -> None:
        self._entered -= loop.body
        for step in loop.body:
            for name in step.outputs:
                self._values.pop(name, None)
                self._reads_left.pop(name, None)

    def _loop(self, loop: Loop) -> _Task[None]:
        limits = {step.layer.kind.name: step.inputs[0] for step in loop.boundaries["TRIP_LIMIT"]}
        require(limits, "its loop has no trip limit")
        count = (yield from self._get(limits["COUNT"])).item() if "COUNT" in limits else np.inf
        outputs = [step for step in loop.boundaries["LOOP_OUTPUT"] if step in self._graph.needed]
        rows: dict[Step, list[Array]] = {step: [] for step in outputs if step.layer.kind.name != "LAST_VALUE"}
        state = {}
        for step in loop.boundaries["RECURRENCE"]:
            require(len(step.inputs) == 2, f"{step} has no value for the next trip")
            state[step] = yield from self._get(step.inputs[0])
        running = {loop, *self._trip}
        assertions = [s for s in self._guards if s in loop.body and self._graph.loops_around[s] <= running]

        trip = 0
        while True:
            if self.deadline is not None:  # A body may have no layer of its own.
                require_time(self.deadline)
            self._begin_trip(loop, trip, state)
            if trip >= count or ("WHILE" in limits and not (yield from self._get(limits["WHILE"])).item()):
                break
            for step, collected in rows.items():
                collected.append((yield from self._get(step.inputs[0])))
            for step, value in state.items():
                state[step] = yield from self._get(step.inputs[1])
                if state[step].shape != value.shape:
                    raise EvaluationError(f"{step} changes shape from {value.shape} to {state[step].shape}")
            yield from self._assert(assertions)
            trip += 1

        if trip == 0:
            self._begin_trip(loop, None, state)
        for step in outputs:
            if step in rows:
                self._store(step, (yield from self._concatenate(step, rows[step])))
            else:
                self._store(step, (yield from self._get(step.inputs[0])))
        self._forget(loop)
        del self._trip[loop]

    def _concatenate(self, step: Step, rows: list[Array]) -> _Task[Array]:
        require(len(step.inputs) == 2, f"{step} has no length")
        length = (yield from self._get(step.inputs[1])).item()
        reverse = step.layer.kind.name == "REVERSE"
        require(
            length == len(rows) or (length > len(rows) and not reverse),
            f"{step} has length {length}, but the loop made {len(rows)} trips",
        )
        shape = rows[0].shape if rows else inferred_shape(step.layer.get_input(0))
        if -1 in shape:  # No trip was made, and only the body can tell the shape of a row.
            shape = (yield from self._get(step.inputs[0])).shape
        result = unspecified((length, *shape), step.dtype)
        if rows:
            result[: len(rows)] = np.stack(rows[::-1] if reverse else rows)
        return np.moveaxis(result, 0, step.layer.axis)
