"""How each setting reaches TensorRT's builder configuration."""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence
from typing import Any

from onnx2trt_py.backend.api import Network, Tensor, TensorRT, is_rtx, is_weakly_typed, module_of, outputs_of
from onnx2trt_py.backend.loading import describe_backend
from onnx2trt_py.emit.checks import model_outputs_of
from onnx2trt_py.emit.layer_index import steps_of
from onnx2trt_py.emit.record import record_of
from onnx2trt_py.emit.seed import model_inputs_of
from onnx2trt_py.engine.gpu import find_gpu
from onnx2trt_py.errors import UsageError
from onnx2trt_py.settings.record import Settings

# trtexec's names, where they are not TensorRT's.
_FORMAT_NAMES = {"CHW": "LINEAR"}


def make_config(network: Network, settings: Settings) -> Any:
    trt = module_of(network)
    config = network.builder.create_builder_config()
    if not settings.tf32:
        config.clear_flag(trt.BuilderFlag.TF32)
    if settings.is_refittable and (gpu := find_gpu(trt)).name is None:
        raise UsageError(f"{describe_backend(trt)} needs a GPU to build a refittable engine, and {gpu.problem}")
    is_weak_for_dla = settings.dla_core is not None and is_weakly_typed(network)
    switches = {
        "VERSION_COMPATIBLE": settings.version_compatible,
        # TensorRT-RTX ships no lean runtime, and fails when it is asked to embed one.
        "EXCLUDE_LEAN_RUNTIME": settings.exclude_lean_runtime or (settings.version_compatible and is_rtx(trt)),
        "GPU_FALLBACK": settings.allow_gpu_fallback,
        "REFIT_INDIVIDUAL" if record_of(network).has_refit_marks else "REFIT": settings.refit,
        "REFIT_IDENTICAL": settings.strip_weights and not settings.refit,
        "STRIP_PLAN": settings.strip_weights,
        "SPARSE_WEIGHTS": settings.sparsity != "disable",
        # DLA has no float32. The parser pins the layers that must keep it, and those fall back to the GPU.
        "FP16": is_weak_for_dla,
        "OBEY_PRECISION_CONSTRAINTS": is_weak_for_dla,
    }
    for name in (name for name, wanted in switches.items() if wanted):
        flag = _member(trt, "BuilderFlag", name, "builder flag")
        config.set_flag(flag)
        if not config.get_flag(flag):
            raise _lacks(trt, f"the builder flag {name}")
    if settings.version_compatible and (libraries := record_of(network).plugin_libraries):
        config.plugins_to_serialize = list(libraries)
    if settings.workspace is not None:
        config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, settings.workspace)
    if settings.optimization_level is not None:
        config.builder_optimization_level = settings.optimization_level
    # Only detailed metadata traces kernels to nodes, and tells how a loaded engine may safely be run.
    verbosity = settings.profiling_verbosity or "detailed"
    config.profiling_verbosity = _member(trt, "ProfilingVerbosity", verbosity, "verbosity")
    if settings.dla_core is not None:
        _use_dla(trt, network.builder, config, settings.dla_core)
    _set_formats(trt, model_inputs_of(network), settings.input_formats)
    _set_formats(trt, model_outputs_of(network), settings.output_formats)
    _set_targets(network, config, settings.compute_capabilities)
    return config


def _lacks(trt: TensorRT, feature: str) -> UsageError:
    return UsageError(f"{describe_backend(trt)} does not offer {feature}")


def _member(trt: TensorRT, enumeration: str, name: str, kind: str) -> Any:
    members = dict(getattr(trt, enumeration).__members__)
    if enumeration == "ComputeCapability":
        del members["NONE"]
    if name.upper() not in members:
        raise _lacks(trt, f"the {kind} {name.lower()!r}; it has {', '.join(members).lower()}")
    return members[name.upper()]


def _use_dla(trt: TensorRT, builder: Any, config: Any, core: int) -> None:
    cores = getattr(builder, "num_DLA_cores", 0)
    if not 0 <= core < cores:
        raise _lacks(trt, f"DLA core {core}: it finds {cores} DLA cores on this machine")
    config.default_device_type = trt.DeviceType.DLA
    config.DLA_core = core


def _set_formats(trt: TensorRT, tensors: list[Tensor], formats: Sequence[str]) -> None:
    """The import has counted the formats, and given their types to the tensors."""
    for tensor, one in zip(tensors, itertools.cycle(formats)):
        layouts = one.upper().rpartition(":")[2]
        names = {_FORMAT_NAMES.get(name, name) for name in layouts.split("+")}
        tensor.allowed_formats = sum(1 << int(_member(trt, "TensorFormat", name, "format")) for name in names)


def _normalizes_groups(network: Network) -> bool:
    """Or single channels, from which the builder recognizes PyTorch's groups. Its scale lies along the channels."""
    steps = steps_of(network)
    # A layer that a faster form has replaced is read by nothing.
    read = {x for step in steps for x in step.inputs}.union(outputs_of(network))
    norms = (step.layer for step in steps if step.kind == "NORMALIZATION" and step.outputs[0] in read)
    return any(len(shape := layer.get_input(1).shape) > 2 and shape[1] > 1 and not layer.axes & 2 for layer in norms)


def _set_targets(network: Network, config: Any, targets: Sequence[str]) -> None:
    trt = module_of(network)
    if not is_rtx(trt):
        if targets:
            raise _lacks(trt, "a choice of compute capabilities: it builds for the GPU that it runs on")
        return
    if not targets and ((gpu := find_gpu(trt)).needs_own_target or (not gpu.is_listed and _normalizes_groups(network))):
        targets = ["current"]
    names = list(dict.fromkeys(re.sub(r"^(?:SM_?)?(\d+)\.?(\d)$", r"SM\1\2", name.strip().upper()) for name in targets))
    if names:
        config.num_compute_capabilities = len(names)
    for index, name in enumerate(names):
        if not config.set_compute_capability(_member(trt, "ComputeCapability", name, "compute capability"), index):
            raise _lacks(trt, f"the compute capabilities {', '.join(targets)} in one engine")
