"""The two ways to a network's results, both under the model's names and in its types."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from numpy.typing import ArrayLike

from onnx2trt_py.compat import Network, module_of
from onnx2trt_py.engine.bindings import Arrays, Bindings
from onnx2trt_py.engine.build import BuildFailed, build_plan
from onnx2trt_py.engine.config import BuildOptions
from onnx2trt_py.engine.plan import Engine
from onnx2trt_py.engine.profiles import profile_around
from onnx2trt_py.engine.progress import Progress
from onnx2trt_py.engine.runner import Runner
from onnx2trt_py.testing.evaluator import evaluate

# TF32 keeps 10 bits of each factor, which would hide real faults.
_EXACT = BuildOptions(tf32=False)


def run_on_cpu(network: Network, feeds: Mapping[str, ArrayLike], plugins: Any = None) -> Arrays:
    bindings = Bindings.of_network(network)
    return bindings.from_network(evaluate(network, bindings.to_network(feeds), plugins=plugins))


def build_for(network: Network, feeds: Mapping[str, ArrayLike], progress: Progress | None = None) -> memoryview:
    """An engine that takes these inputs.

    Dynamic sizes get a range, or TensorRT would treat them as static. Where the network allows no larger inputs
    than these, the range is one size.
    """
    arrays = Bindings.of_network(network).to_network(feeds)
    wide, exact = profile_around(network, arrays, growth=2), profile_around(network, arrays)
    try:
        return build_plan(network, [wide], _EXACT, progress)
    except BuildFailed as failure:
        if wide == exact or "profile" not in failure.reason.lower():
            raise
    return build_plan(network, [exact], _EXACT, progress)


def run_on_gpu(network: Network, plan: memoryview, feeds: Mapping[str, ArrayLike]) -> Arrays:
    return Runner(Engine(module_of(network), plan)).run(feeds)
