"""Whether this machine can run engines, and if not, why."""

from __future__ import annotations

import functools
from dataclasses import dataclass

from onnx2trt_py.backend.api import TensorRT, create_network, is_rtx
from onnx2trt_py.backend.cuda import CudaError, capability, current_device, describe_device
from onnx2trt_py.backend.log import captured_errors, create, reasons


@dataclass(frozen=True)
class Gpu:
    name: str | None = None
    problem: str | None = None
    """Why no engine runs here. None when engines do."""
    needs_own_target: bool = False
    """TensorRT-RTX's portable engines leave this GPU out, so engines must be built for it."""
    is_listed: bool = True
    """Whether TensorRT-RTX names its architecture. On another, not all kernels of a portable engine compile."""

    @property
    def usable(self) -> bool:
        return self.problem is None


def find_gpu(trt: TensorRT) -> Gpu:
    """About the current one."""
    return _probe(trt, current_device())


@functools.cache
def _probe(trt: TensorRT, index: int | None) -> Gpu:
    """Finds out by loading a tiny engine: a driver and a device do not show that this release takes the device."""
    try:
        name = describe_device()
    except CudaError as error:
        return Gpu(problem=str(error))
    with captured_errors() as errors:
        if _engine_loads(trt, own_target=False):
            return Gpu(name, is_listed=not is_rtx(trt) or f"SM{capability()}" in trt.ComputeCapability.__members__)
        if is_rtx(trt) and _engine_loads(trt, own_target=True):
            return Gpu(name, needs_own_target=True)
    return Gpu(name, f"{trt.__name__} {trt.__version__} loads no engine on the {name}: {reasons(errors[:1])}")


def _engine_loads(trt: TensorRT, *, own_target: bool) -> bool:
    try:
        builder, runtime = create(trt, "Builder"), create(trt, "Runtime")
    except TypeError:  # How the bindings report that TensorRT could not start.
        return False
    network, config = create_network(builder), builder.create_builder_config()
    layer = network.add_activation(network.add_input("x", trt.float32, (1,)), trt.ActivationType.RELU)
    network.mark_output(layer.get_output(0))
    if own_target:
        config.num_compute_capabilities = 1
        config.set_compute_capability(trt.ComputeCapability.CURRENT, 0)
    plan = builder.build_serialized_network(network, config)
    return plan is not None and runtime.deserialize_cuda_engine(plan) is not None
