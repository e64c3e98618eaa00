"""From a model file to an engine file."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from onnx2trt_py.compat import Network, module_of
from onnx2trt_py.engine.backend import describe_backend
from onnx2trt_py.engine.bindings import Bindings
from onnx2trt_py.engine.build import build_plan
from onnx2trt_py.engine.config import BuildOptions
from onnx2trt_py.engine.culprit import naming_culprit
from onnx2trt_py.engine.files import require_writable, write_whole
from onnx2trt_py.engine.network import ImportOptions, import_model, inputs_of, read_proto
from onnx2trt_py.engine.plan import Engine, LoadOptions
from onnx2trt_py.engine.profiles import Bounds, Profile, make_profile
from onnx2trt_py.engine.progress import Progress
from onnx2trt_py.engine.usage import UsageError


@dataclass(frozen=True)
class Conversion:
    backend: str
    engine: Path
    size: int
    layers: int
    import_seconds: float
    build_seconds: float
    bindings: Bindings
    profiles: list[Profile]


def convert_file(
    model: Path,
    output: Path,
    importing: ImportOptions,
    bounds: Sequence[Bounds],
    building: BuildOptions,
    *,
    loading: LoadOptions | None = None,
    progress: Progress | None = None,
) -> Conversion:
    """One profile for each of `bounds`. With `loading`, the engine is written only if it loads that way."""
    _require_destinations(model, [output, building.timing_cache])
    start = time.perf_counter()
    network = import_model(model, importing)
    imported = time.perf_counter()
    profiles = [make_profile(network, *each) for each in bounds or [(None, None, None)]]
    shape_inputs = _shape_inputs(network)

    def build_part(part: Network) -> None:
        changed = shape_inputs ^ _shape_inputs(part)  # Without the node that takes it as a shape, an input is data.
        kept = [{name: each for name, each in profile.items() if name not in changed} for profile in profiles]
        build_plan(part, kept, replace(building, output_formats=(), timing_cache=None))

    with naming_culprit(lambda: (read_proto(model), model), importing, build_part):
        plan = build_plan(network, profiles, building, progress)
    built = time.perf_counter()
    if loading is not None:
        Engine(module_of(network), plan, loading).release_plan()
    write_whole(output, plan)
    return Conversion(
        backend=describe_backend(module_of(network)),
        engine=output,
        size=plan.nbytes,
        layers=network.num_layers,
        import_seconds=imported - start,
        build_seconds=built - imported,
        bindings=Bindings.of_network(network),
        profiles=list(filter(None, profiles)),
    )


def _shape_inputs(network: Network) -> set[str]:
    return {tensor.name for tensor in inputs_of(network) if tensor.is_shape_tensor}


def _require_destinations(model: Path, destinations: Sequence[Path | None]) -> None:
    for path in filter(None, destinations):
        require_writable(path)
        if path.exists() and model.exists() and path.samefile(model):
            raise UsageError(f"writing {path} would overwrite the model")
