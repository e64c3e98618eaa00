"""Reads a network's structure: what produces and uses each tensor, and which layers lie inside which loop."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from onnx2trt_py.backend.api import Layer, Network, Tensor, outputs_of, typed_layers
from onnx2trt_py.emit.layer_index import reached
from onnx2trt_py.emit.record import record_of
from onnx2trt_py.evaluator.step import EvaluationError, Step

_LOOP_BOUNDARIES = ("TRIP_LIMIT", "RECURRENCE", "ITERATOR", "LOOP_OUTPUT")


@dataclass(eq=False)
class Loop:
    boundaries: dict[str, list[Step]] = field(default_factory=lambda: {kind: [] for kind in _LOOP_BOUNDARIES})
    body: set[Step] = field(default_factory=set)
    """The steps whose results change from one trip to the next."""


def inferred_shape(tensor: Tensor) -> tuple[int, ...]:
    """TensorRT's own shape for the tensor, with -1 for what it learns only at run time."""
    try:
        return tuple(tensor.shape[:])
    except (RuntimeError, ValueError) as error:
        raise EvaluationError(
            f"TensorRT finds no valid shape for {tensor.name!r}; its logger has the reason"
        ) from error


class Graph:
    def __init__(self, network: Network) -> None:
        self.steps = _read_steps(network)
        self.outputs: list[str] = [tensor.name for tensor in outputs_of(network)]
        self.producer = {name: step for step in self.steps for name in step.outputs}
        self.loop_of: dict[Step, Loop] = {}
        """For boundary layers."""
        self.conditions: dict[int, Step] = {}
        """By the conditional's identity."""
        self._owners: dict[int, object] = {}
        self._group_boundaries()

        self.assertions = [step for step in self.steps if step.kind == "ASSERTION"]
        roots = [self.producer[name] for name in self.outputs if name in self.producer]
        self.needed = self._ancestors(roots + self.assertions)
        self._users = self._find_users()
        self.loops_around: dict[Step, set[Loop]] = defaultdict(set)
        for loop in set(self.loop_of.values()):
            self._find_body(loop)
        self.uses = self._count_uses()
        self.depth = self._measure_depth()

    def condition_of(self, step: Step) -> Step:
        condition = self.conditions.get(self._identity(step.layer.conditional))
        if condition is None:
            raise EvaluationError(f"{step} belongs to a conditional without a condition")
        return condition

    def branch_inputs_behind(self, step: Step) -> set[Step]:
        """The input layers through which the step lies inside a branch."""
        ancestors = self._ancestors([step])
        left = {self._identity(s.layer.conditional) for s in ancestors if s.kind == "CONDITIONAL_OUTPUT"}
        entered = (s for s in ancestors if s.kind == "CONDITIONAL_INPUT")
        return {s for s in entered if self._identity(s.layer.conditional) not in left}

    def random_outputs(self) -> set[str]:
        """Those that depend on random numbers."""
        fills = {step for step in self.needed if step.kind == "FILL" and step.layer.operation.name != "LINSPACE"}
        ahead = reached(fills, lambda step: [user for name in step.outputs for user in self._users[name]])
        return {name for name in self.outputs if self.producer.get(name) in ahead}

    def _identity(self, owner: object) -> int:
        # Names of loops and conditionals may repeat. The bindings return the same wrapper while one is alive.
        self._owners[id(owner)] = owner
        return id(owner)

    def _group_boundaries(self) -> None:
        loops: dict[int, Loop] = defaultdict(Loop)
        for step in self.steps:
            if step.kind in _LOOP_BOUNDARIES:
                self.loop_of[step] = loops[self._identity(step.layer.loop)]
                self.loop_of[step].boundaries[step.kind].append(step)
            elif step.kind == "CONDITION":
                self.conditions[self._identity(step.layer.conditional)] = step

    def _dependencies(self, step: Step) -> list[str]:
        names = list(step.inputs)
        if step.kind == "CONDITIONAL_OUTPUT":
            names += self.condition_of(step).inputs
        elif step.kind == "LOOP_OUTPUT":  # A loop runs as a whole.
            names += [name for group in self.loop_of[step].boundaries.values() for s in group for name in s.inputs]
        return [name for name in names if name is not None]

    def _ancestors(self, steps: Iterable[Step]) -> set[Step]:
        """The steps, and all that they depend on."""
        return reached(steps, lambda step: filter(None, map(self.producer.get, self._dependencies(step))))

    def _find_users(self) -> dict[str, list[Step]]:
        users: dict[str, list[Step]] = defaultdict(list)
        for step in self.needed:
            for name in self._dependencies(step):
                users[name].append(step)
        return users

    def _find_body(self, loop: Loop) -> None:
        def users(step: Step) -> list[Step]:
            return [user for name in step.outputs for user in self._users[name] if self.loop_of.get(user) is not loop]

        loop.body = reached(loop.boundaries["RECURRENCE"] + loop.boundaries["ITERATOR"], users)
        for step in loop.body:
            self.loops_around[step].add(loop)

    def _count_uses(self) -> dict[str, int]:
        """How often each tensor is read, for those that can be freed after the last read."""
        uses = {}
        for name, users in self._users.items():
            if name in self.producer and name not in self.outputs:
                loops = self.loops_around.get(self.producer[name])
                if all(user not in self.loop_of and self.loops_around.get(user) == loops for user in users):
                    uses[name] = len(users)
        return uses

    def _measure_depth(self) -> dict[str, int]:
        """Roughly how many layers lie behind each tensor. It only steers the order of evaluation."""
        depth: dict[str, int] = defaultdict(int)
        for step in self.steps:
            deepest = max((depth[name] for name in step.inputs if name is not None), default=0)
            depth.update(dict.fromkeys(step.outputs, deepest + 1))
        return depth


def _read_steps(network: Network) -> list[Step]:
    record = record_of(network)
    steps = []
    for index, (kind, layer) in enumerate(typed_layers(network)):
        outputs = [layer.get_output(i).name for i in range(layer.num_outputs)]
        steps.append(Step(index, kind, layer, _input_names(layer, kind), outputs, record))
    return steps


def _input_names(layer: Layer, kind: str) -> list[str | None]:
    tensors = [layer.get_input(i) for i in range(layer.num_inputs)]
    if kind == "SHAPE" and -1 not in inferred_shape(tensors[0]):
        return []  # TensorRT does not compute a tensor for a shape that it knows.
    return [None if tensor is None else tensor.name for tensor in tensors]
