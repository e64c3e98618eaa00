"""Names that TensorRT 10 removed, each in terms of its successor."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from onnx2trt_py.backend.api import TensorRT


def restore_release_8(trt: TensorRT) -> None:
    """Adds to TensorRT's own classes, since its functions return objects of those."""
    workspace = trt.MemoryPoolType.WORKSPACE

    def build_engine(builder: Any, network: Any, config: Any) -> Any:
        plan = builder.build_serialized_network(network, config)
        return None if plan is None else trt.Runtime(builder.logger).deserialize_cuda_engine(plan)

    _add(trt.Builder, build_engine=build_engine, max_batch_size=_ONE_BATCH)
    _add(
        trt.IBuilderConfig,
        max_workspace_size=property(
            lambda config: config.get_memory_pool_limit(workspace),
            lambda config, size: config.set_memory_pool_limit(workspace, size),
        ),
    )
    if hasattr(trt.BuilderFlag, "PREFER_PRECISION_CONSTRAINTS"):
        _add(trt.BuilderFlag, STRICT_TYPES=trt.BuilderFlag.PREFER_PRECISION_CONSTRAINTS)
    _add(trt.INetworkDefinition, has_implicit_batch_dimension=False)
    _add(
        trt.ICudaEngine,
        max_batch_size=_ONE_BATCH,
        has_implicit_batch_dimension=False,
        device_memory_size=property(lambda engine: engine.device_memory_size_v2),
        num_bindings=property(lambda engine: len(_bindings(engine))),
        get_binding_name=_name,
        get_binding_index=lambda engine, name: names.index(name) if name in (names := _bindings(engine)) else -1,
        binding_is_input=_by_index(lambda engine, name: engine.get_tensor_mode(name) == trt.TensorIOMode.INPUT),
        get_binding_shape=_by_index(trt.ICudaEngine.get_tensor_shape),
        get_binding_dtype=_by_index(trt.ICudaEngine.get_tensor_dtype),
        is_shape_binding=_by_index(trt.ICudaEngine.is_shape_inference_io),
        get_profile_shape=lambda engine, profile_index, binding: engine.get_tensor_profile_shape(
            _name(engine, binding), profile_index
        ),
    )
    _add(
        trt.IExecutionContext,
        get_binding_shape=lambda context, binding: context.get_tensor_shape(_name(context.engine, binding)),
        set_binding_shape=lambda context, binding, shape: context.set_input_shape(
            _name(context.engine, binding), shape
        ),
        execute_async_v2=_execute_async,
        # With an explicit batch, which every ONNX model has, TensorRT 8 ignored `batch_size`.
        execute=lambda context, batch_size=1, bindings=(): context.execute_v2(bindings),
        execute_async=lambda context, batch_size=1, bindings=(), stream_handle=0: _execute_async(
            context, bindings, stream_handle
        ),
    )


_ONE_BATCH = property(lambda _: 1, lambda _, size: None)  # It concerned only networks with an implicit batch.


def _add(cls: type, **members: Any) -> None:
    for name, member in members.items():
        if not hasattr(cls, name):
            setattr(cls, name, member)


def _bindings(engine: Any) -> list[str]:
    if engine.num_optimization_profiles > 1:  # This kind of error lets a script that knows both ways take the other.
        raise AttributeError("bindings have indices only in an engine with one profile: use the tensors' names")
    return [engine.get_tensor_name(index) for index in range(engine.num_io_tensors)]


def _name(engine: Any, binding: int | str) -> str:
    return binding if isinstance(binding, str) else _bindings(engine)[binding]


def _by_index(method: Callable[[Any, str], Any]) -> Callable[[Any, int | str], Any]:
    return lambda engine, binding: method(engine, _name(engine, binding))


def _execute_async(context: Any, bindings: Sequence[int], stream_handle: int) -> bool:
    pairs = zip(_bindings(context.engine), bindings, strict=True)
    is_bound = all(context.set_tensor_address(name, int(address)) for name, address in pairs)
    return is_bound and bool(context.execute_async_v3(stream_handle))
