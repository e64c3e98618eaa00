"""Calibration during a build: with progress bars, and with the samples run on the GPU where there is one."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from onnx2trt_py.backend import cuda
from onnx2trt_py.backend.api import inputs_of, module_of
from onnx2trt_py.backend.log import log
from onnx2trt_py.bindings.feeds import each_sample
from onnx2trt_py.bindings.ports import Arrays
from onnx2trt_py.bindings.profiles import profile_around, spanning
from onnx2trt_py.compiler.builder.building import build_plan
from onnx2trt_py.compiler.builder.progress import Progress
from onnx2trt_py.engine.gpu import find_gpu
from onnx2trt_py.engine.plan import Plan
from onnx2trt_py.engine.runtime.runner import Runner, run_on_arrays
from onnx2trt_py.errors import Onnx2TrtError
from onnx2trt_py.evaluator.walk import Evaluator
from onnx2trt_py.importer.quantizer.host import Host, Observer, Run
from onnx2trt_py.settings.record import Settings

T = TypeVar("T")


@dataclass
class BuildHost(Host):
    progress: Progress | None

    def track(self, phase: str, items: Sequence[T]) -> Iterator[T]:
        if self.progress:
            self.progress.start(phase, len(items))
        for done, item in enumerate(items, 1):
            yield item
            if self.progress:
                self.progress.advance(phase, done)
        if self.progress:
            self.progress.finish(phase)

    def runner(self, evaluator: Evaluator, settings: Settings, tensors: Collection[str]) -> Run:
        """No engine can show what happens inside a loop or a branch."""
        network, graph = evaluator.network, evaluator.graph
        is_straight = not graph.loop_of and not graph.conditions
        if (
            settings.device == "cpu"
            or not is_straight
            or not cuda.has_driver()
            or not find_gpu(module_of(network)).usable
        ):
            return evaluator.run
        try:
            engine = Runner(
                Plan(module_of(network), plan_showing(evaluator, settings, tensors), Settings(device=settings.device))
            )
        except Onnx2TrtError as error:
            log.warning("the samples run on the CPU, since no engine shows the model's tensors: %s", error)
            return evaluator.run
        inputs = [tensor.name for tensor in inputs_of(network)]
        computed = [name for step in graph.steps for name in step.outputs]
        order = [name for name in (*inputs, *computed) if name in tensors]

        def run(feeds: Arrays, observe: Observer) -> None:
            found = feeds | run_on_arrays(engine.execution, feeds)
            for name in filter(found.__contains__, order):
                observe(name, found[name])

        return run


def plan_showing(evaluator: Evaluator, settings: Settings, tensors: Collection[str]) -> memoryview:
    """An engine for the samples, with these tensors as further outputs."""
    network, graph = evaluator.network, evaluator.graph
    profile = spanning([profile_around(network, feeds) for feeds in each_sample(network, settings.samples)])
    steps = [step for step in graph.steps if step in graph.needed]
    shown = [step.layer.get_output(i) for step in steps for i, name in enumerate(step.outputs) if name in tensors]
    shown = [tensor for tensor in shown if not tensor.is_network_output]
    for tensor in shown:
        network.mark_output(tensor)
    try:
        return build_plan(network, [profile], Settings(device=settings.device))
    finally:
        for tensor in shown:
            network.unmark_output(tensor)
