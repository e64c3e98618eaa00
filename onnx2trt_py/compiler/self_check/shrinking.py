"""The smallest part of a model that is still miscompiled, for a report to NVIDIA."""

from __future__ import annotations

import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx

from onnx2trt_py.backend.loading import describe_backend, load_backend
from onnx2trt_py.bindings.feeds import without_removed
from onnx2trt_py.bindings.ports import Arrays, Bindings
from onnx2trt_py.bindings.profiles import Range, bounds_of, profile_around
from onnx2trt_py.compiler.bisect import fewest
from onnx2trt_py.compiler.builder.progress import Progress
from onnx2trt_py.compiler.importing import Source, import_model
from onnx2trt_py.compiler.self_check.cases import Case, Reference
from onnx2trt_py.compiler.self_check.gpu_process import GpuProcess
from onnx2trt_py.compiler.self_check.trials import try_engine
from onnx2trt_py.engine.runtime.inference import save_arrays
from onnx2trt_py.engine.signature import Signature
from onnx2trt_py.errors import Onnx2TrtError
from onnx2trt_py.evaluator import evaluate
from onnx2trt_py.files import write_whole
from onnx2trt_py.importer.edits import edited
from onnx2trt_py.model.graph import Node
from onnx2trt_py.model.proto import standalone
from onnx2trt_py.model.reader import Model
from onnx2trt_py.model.tensors import dtype_to_onnx, to_proto
from onnx2trt_py.settings.record import Settings

_SECONDS, _TRIAL_SECONDS = 300.0, 120.0
_PHASE = "Looking for the smallest graph that fails"


@dataclass(frozen=True)
class _Part:
    model: onnx.ModelProto
    feeds: Arrays


def write_failing_graph(
    path: Path, gpu: GpuProcess, model: Model, settings: Settings, cases: Sequence[Case], progress: Progress | None
) -> bool:
    """Its inputs go into a .npz file beside it. False if no part, nor the whole, fails on its own."""
    graph, deadline = edited(model, settings).graph, time.monotonic() + _SECONDS
    smallest: _Part | None = None

    def fails(positions: Collection[int]) -> bool:
        nonlocal smallest
        part = None
        if positions and time.monotonic() < deadline:
            try:
                part = _failing_part(gpu, model, settings, [graph.nodes[i] for i in sorted(positions)], cases)
            except Onnx2TrtError:  # Not every cut leaves a model that can be imported.
                return False
        smallest = part or smallest
        return part is not None

    everything = list(range(len(graph.nodes)))
    fewest([everything], fails, progress, _PHASE)
    if smallest is None:
        deadline += _SECONDS
        fails(everything)
    if smallest is None:
        return False
    write_whole(path, smallest.model.SerializeToString())
    save_arrays(path.with_suffix(".npz"), smallest.feeds)
    return True


def _failing_part(
    gpu: GpuProcess, model: Model, settings: Settings, nodes: list[Node], cases: Sequence[Case]
) -> _Part | None:
    proto, feeds = _cut(model, settings, nodes, cases)
    settings = replace(settings, outputs=(), constants={}, io_types={}, input_formats=(), output_formats=())
    network = import_model(proto, replace(settings, profiles=()))
    bindings = Bindings.of_network(network)
    points = [profile_around(network, bindings.to_network(one)) for one in feeds]
    sizes = {name: np.array([point[name].opt for point in points]) for name in points[0]}
    profile = {name: Range(*(tuple(x.tolist()) for x in (n.min(0), n[0], n.max(0)))) for name, n in sizes.items()}
    settings = replace(settings, profiles=(bounds_of(profile),))
    reference = Reference(network, Signature.of_network(network, [profile]), settings)
    reference.add_cases([(case.place, one) for case, one in zip(cases, feeds, strict=True)])
    if not reference.cases:
        return None
    gpu.load(Source(proto), settings, _TRIAL_SECONDS)
    trial = try_engine(gpu, reference)
    if trial.mismatch is None or trial.wrong_case is None:
        return None
    proto.doc_string = (
        f"With {describe_backend(load_backend(settings.backend))}, {trial.mismatch}. "
        f"Precision: {settings.precision or 'as declared'}. TF32: {settings.tf32}. Profile: {profile or 'none'}."
    )
    return _Part(proto, trial.wrong_case.feeds)


def _cut(
    model: Model, settings: Settings, nodes: list[Node], cases: Sequence[Case]
) -> tuple[onnx.ModelProto, list[Arrays]]:
    """These nodes as a model, and what the rest of the model feeds them in each case."""
    whole = edited(model, settings).graph
    made, read = ({name: None for node in nodes for name in names(node) if name} for names in (_outputs, Node.needs))
    outputs = [name for name in made if name not in read or name in whole.output_names]
    weights = {one.name: one for one in whole.initializers}
    graph = onnx.GraphProto(name="failing", node=[node.proto for node in nodes])
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
    graph.initializer.extend(to_proto(weights[name].read(), name) for name in read if name in weights)
    cut = [name for name in read if name not in made and name not in weights]
    feeds, varying = _values_of(cut, model, settings, cases), {port.name for port in whole.inputs}
    for node in whole.nodes:
        varying.update(() if varying.isdisjoint(node.needs()) else node.outputs)
    for name, array in feeds[0].items():
        if name in varying:
            dims = [sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*(x[name].shape for x in feeds))]  # noqa: B905
            graph.input.append(onnx.helper.make_tensor_value_info(name, dtype_to_onnx(array.dtype), dims))
        else:
            graph.initializer.append(to_proto(array, name))
    if not graph.input:
        raise Onnx2TrtError("these nodes read no input")
    return standalone(model, graph, nodes), [{name: x[name] for name in x if name in varying} for x in feeds]


def _outputs(node: Node) -> list[str]:
    return node.outputs


def _values_of(names: list[str], model: Model, settings: Settings, cases: Sequence[Case]) -> list[Arrays]:
    if not names:
        return [{} for _ in cases]
    plain = replace(settings, outputs=tuple(names), io_types={}, input_formats=(), output_formats=(), profiles=())
    network = import_model(model, replace(plain, barriers=(), respell=()))
    bindings = Bindings.of_network(network)
    feeds = (bindings.to_network(without_removed(network, case.feeds)) for case in cases)
    return [bindings.from_network(evaluate(network, one)) for one in feeds]
