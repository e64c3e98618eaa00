"""The two ways to a network's results, both under the model's names and in its types."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from numpy.typing import ArrayLike

from onnx2trt_py.backend.api import Network, module_of
from onnx2trt_py.backend.log import log
from onnx2trt_py.bindings.ports import Arrays, Bindings
from onnx2trt_py.bindings.profiles import Profile, profile_around, spanning
from onnx2trt_py.compiler.builder.building import BuildFailed, build_plan
from onnx2trt_py.compiler.importing import ImportFailed
from onnx2trt_py.engine.plan import Plan
from onnx2trt_py.engine.runtime.runner import Runner
from onnx2trt_py.engine.tf32 import without_tf32
from onnx2trt_py.evaluator import evaluate

_SMALL_INPUTS = 1 << 20
_GROWTH = 2
_T = TypeVar("_T")


def run_on_cpu(network: Network, feeds: Mapping[str, ArrayLike], plugins: Any = None, *, tf32: bool = False) -> Arrays:
    bindings = Bindings.of_network(network)
    return bindings.from_network(evaluate(network, bindings.to_network(feeds), plugins=plugins, tf32=tf32))


@without_tf32()  # It keeps 10 bits of each factor, which would hide real faults.
def build_for(network: Network, feeds: Mapping[str, ArrayLike]) -> memoryview:
    """An engine that takes these inputs, built in this process."""
    return around(network, [feeds], lambda profile: build_plan(network, [profile]))


def around(
    network: Network, samples: Sequence[Mapping[str, ArrayLike]], build: Callable[[Profile], _T], *, grows: bool = True
) -> _T:
    """Builds with a profile that takes each of these inputs.

    Dynamic sizes get a range, or TensorRT would treat them as static. The range is one size where the inputs are
    large, or where the network allows no larger ones.
    """
    fed = list(map(Bindings.of_network(network).to_network, samples))
    grows = grows and all(sum(array.size for array in arrays.values()) <= _SMALL_INPUTS for arrays in fed)
    wide, exact = (
        spanning([profile_around(network, arrays, growth=growth) for arrays in fed])
        for growth in (_GROWTH if grows else 1, 1)
    )
    log.addFilter(_is_not_about_the_range)
    try:
        return build(wide)
    except BuildFailed as failure:
        if wide == exact or "profile" not in failure.reason.lower():
            raise
    except ImportFailed:  # The sizes of the inputs may decide an If that the range leaves open.
        if wide == exact:
            raise
    finally:
        log.removeFilter(_is_not_about_the_range)
    return build(exact)


def _is_not_about_the_range(record: logging.LogRecord) -> bool:
    return "kMAX" not in record.getMessage()


@without_tf32()
def run_on_gpu(network: Network, plan: memoryview, feeds: Mapping[str, ArrayLike]) -> Arrays:
    return Runner(Plan(module_of(network), plan)).run(feeds)
