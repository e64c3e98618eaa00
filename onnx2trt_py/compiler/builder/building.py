"""From a network to a serialized engine."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from onnx2trt_py.backend.api import Network, module_of
from onnx2trt_py.backend.loading import describe_backend
from onnx2trt_py.backend.log import captured_errors, log, reasons, warnings_counted
from onnx2trt_py.bindings.ports import Bindings
from onnx2trt_py.bindings.profiles import Profile, add_profile, beyond_limits
from onnx2trt_py.compiler.builder.blame import nodes_named_in
from onnx2trt_py.compiler.builder.config import make_config
from onnx2trt_py.compiler.builder.progress import Progress, monitoring
from onnx2trt_py.compiler.builder.timing_cache import attach_timing_cache, save_timing_cache
from onnx2trt_py.emit.record import record_of
from onnx2trt_py.errors import Onnx2TrtError, quoted
from onnx2trt_py.settings.record import Settings

NAME_LIMIT = 4095  # TensorRT's, in bytes.


class BuildFailed(Onnx2TrtError):
    """TensorRT built no engine. `nodes` are the ONNX nodes behind the layers that it blamed."""

    def __init__(self, reason: str, nodes: Sequence[str] = ()) -> None:
        place = f" at ONNX node{'s' * (len(nodes) > 1)} {', '.join(map(repr, nodes))}" if nodes else ""
        super().__init__(f"the engine build failed{place}: {reason}")
        self.reason = reason
        self.nodes = list(nodes)

    def __reduce__(self) -> tuple[Any, ...]:
        return BuildFailed, (self.reason, self.nodes)


def build_plan(
    network: Network,
    profiles: Sequence[Profile] = (),
    settings: Settings | None = None,
    progress: Progress | None = None,
    note: str = "",
) -> memoryview:
    """The bytes of an engine file. TensorRT-RTX needs no GPU for this. `note` joins the engine's name."""
    settings = settings or Settings()
    trt = module_of(network)
    if exceeding := beyond_limits(network, profiles):
        raise BuildFailed(f"a profile lets input {quoted(exceeding)} leave the sizes that the model was imported for")
    with captured_errors() as errors:
        config = make_config(network, settings)
        for profile in filter(None, profiles):
            add_profile(network, config, profile)
        cache = None if settings.timing_cache is None else attach_timing_cache(trt, config, settings.timing_cache)
        require_unchanged_files(network)
        with _noted(network, note, settings.is_refittable), monitoring(trt, config, progress), warnings_counted():
            plan: Any = network.builder.build_serialized_network(network, config)
    require_unchanged_files(network)
    if plan is None:
        if settings.is_refittable and any("graph_jit" in error for error in errors):
            raise Onnx2TrtError(
                f"{describe_backend(trt)} cannot compile a refit of this model on this GPU: {reasons(errors)}"
            )
        if settings.is_refittable:
            errors.append("TensorRT may build this model without --refit and --strip-weights.")
        raise BuildFailed(reasons(errors), nodes_named_in(network, "\n".join(errors)))
    if settings.timing_cache is not None:
        save_timing_cache(cache, settings.timing_cache)
    return memoryview(plan).cast("B")  # TensorRT calls its bytes floats.


def require_unchanged_files(network: Network) -> None:
    """TensorRT reads the weights straight from the model's files."""
    for stamp in record_of(network).mapped_files:
        if stamp.changed():
            raise Onnx2TrtError(f"{stamp.path} changed after it was imported, so the weights may be wrong: build again")


@contextlib.contextmanager
def _noted(network: Network, note: str, is_needed: bool) -> Iterator[None]:
    name, bindings = network.name, Bindings.of_network(network).note()
    if len(bindings) > NAME_LIMIT:
        if record_of(network).state:
            raise Onnx2TrtError(f"the list of state tensors does not fit the {NAME_LIMIT} bytes of an engine's name")
        log.warning("too many bindings changed type for the engine to list them: it reports TensorRT's types")
        bindings = ""
    if len(note + bindings) > NAME_LIMIT:
        if is_needed:
            raise Onnx2TrtError(f"what a refit must know does not fit the {NAME_LIMIT} bytes of an engine's name")
        note = ""
    if suffix := note + bindings:
        network.name = name.encode()[: NAME_LIMIT - len(suffix)].decode(errors="ignore") + suffix
    try:
        yield
    finally:
        network.name = name
