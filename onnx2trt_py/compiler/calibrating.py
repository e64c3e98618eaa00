"""Calibration during a build: with progress bars, and with the samples run on the GPU where there is one."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from onnx2trt_py.backend import cuda
from onnx2trt_py.backend.api import module_of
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
        trt, graph = module_of(evaluator.network), evaluator.graph
        if settings.device == "cpu" or graph.loop_of or graph.conditions or not cuda.has_driver():
            return evaluator.run
        try:
            with cuda.selected(settings.gpu):
                if not find_gpu(trt).usable:
                    return evaluator.run
                engine = Runner(Plan(trt, plan_showing(evaluator, settings, tensors), Settings(device=settings.device)))
        except Onnx2TrtError as error:
            log.warning("the samples run on the CPU, since no engine shows the model's tensors: %s", error)
            return evaluator.run
        computed = [name for step in graph.steps for name in step.outputs]

        def run(feeds: Arrays, observe: Observer) -> None:
            try:
                found = run_on_arrays(engine.execution, feeds)
            except Onnx2TrtError as error:  # The evaluator says best what is wrong with a sample, if anything is.
                log.info("a sample runs on the CPU: %s", error)
                evaluator.run(feeds, observe)
                return
            for name, array in (feeds | {name: found[name] for name in computed if name in found}).items():
                observe(name, array)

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
