"""Expected values: from converters' references, from onnxruntime, and from `onnx.reference` for what is left."""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.inliner
from google.protobuf.message import EncodeError
from numpy.typing import NDArray
from onnx.external_data_helper import ExternalDataInfo, uses_external_data

from onnx2trt_py.errors import Onnx2TrtError
from onnx2trt_py.model.files import ModelFiles
from onnx2trt_py.model.graph import Graph, Node
from onnx2trt_py.model.tensors import TensorReader, dtype_to_onnx, to_proto
from onnx2trt_py.settings.record import Settings
from onnx2trt_py.testing import onnxruntime_process
from onnx2trt_py.testing.mixed_signs import without_mixed_signs
from onnx2trt_py.testing.references import ReferenceFailed, References, all_nodes, nested_nodes

_NUMPY_OWN = {dtype_to_onnx(np.dtype(np.dtype(code).name)) for code in "?bBhHiIqQefd"}
_SAFE_IR_VERSION = 10


class OracleError(Onnx2TrtError):
    """No expected values are to be had."""


class InputsRejected(OracleError):
    """The oracle takes the model, but not these inputs."""


class _Unable(Exception):
    """onnxruntime is absent, or does not implement the model."""


def run_oracle(
    model: onnx.ModelProto,
    feeds: Mapping[str, NDArray[Any]],
    path: Path | None = None,
    settings: Settings | None = None,
) -> tuple[str, dict[str, Any]]:
    """The oracle's name, and the outputs. External data lie beside `path`, the model's file."""
    settings = settings or Settings()
    # The oracles would refuse the links of Hugging Face's cache, so they get the files as the parser reads them.
    files = ModelFiles(path, copy=False, allowed=settings.allow_folders)
    references = References(model, feeds, path, settings, TensorReader(files, None))
    if any(references.find(node) for function in model.functions for node in nested_nodes(function.node)):
        kept = [(node.domain, node.op_type) for node in all_nodes(model) if references.find(node)]
        model = onnx.inliner.inline_selected_functions(model, kept, exclude=True)
    if any(map(references.find, model.graph.node)):
        return _run_in_stages(model, feeds, files, references)
    return _run_whole(model, feeds, files, references)


def self_referring(model: onnx.ModelProto, path: Path | None, settings: Settings) -> list[str]:
    """The operators for which the oracle runs the converter itself."""
    files = ModelFiles(path, copy=False, allowed=settings.allow_folders)
    references = References(model, {}, path, settings, TensorReader(files, None))
    return sorted({node.op_type for node in all_nodes(model) if references.is_converter_itself(node)})


def _run_in_stages(
    model: onnx.ModelProto, feeds: Mapping[str, Any], files: ModelFiles, references: References
) -> tuple[str, dict[str, Any]]:
    """Each node that has a reference runs alone, and each stretch of other nodes as a model of its own."""
    graph = Graph(model.graph, TensorReader(files, None))
    weights = {initializer.name: initializer for initializer in graph.initializers}
    last_use = {name: position for position, node in enumerate(graph.nodes) for name in node.needs()}
    last_use |= dict.fromkeys(graph.output_names, len(graph.nodes))
    values: dict[str, Any] = dict(feeds)
    oracles, done = set(), 0

    def value_of(name: str) -> Any:
        return None if not name else values[name] if name in values else weights[name].read()

    for has_reference, group in itertools.groupby(graph.nodes, lambda node: bool(references.find(node.proto))):
        nodes = list(group)
        done += len(nodes)
        if has_reference:
            for node in nodes:
                is_own = references.is_converter_itself(node.proto)
                oracles.add("the converters' own code" if is_own else "the converters' references")
                values.update(zip(node.outputs, references.run(node, [*map(value_of, node.inputs)]), strict=True))
        elif outputs := [name for node in nodes for name in node.outputs if name and last_use.get(name, -1) >= done]:
            needs = dict.fromkeys(name for node in nodes for name in node.needs() if name)
            inputs = {name: values[name] for name in needs if name in values}
            constants = [weights[name].proto for name in needs if name in weights and name not in values]
            oracle, results = _run_whole(_stage(model, nodes, inputs, constants, outputs), inputs, files, references)
            oracles.add(oracle)
            values |= results
    return " and ".join(sorted(oracles)), {name: value_of(name) for name in graph.output_names}


def _stage(
    model: onnx.ModelProto, nodes: Sequence[Node], inputs: Mapping[str, Any], weights: Sequence[Any], outputs: list[str]
) -> onnx.ModelProto:
    graph = onnx.helper.make_graph(
        [node.proto for node in nodes],
        model.graph.name or "stage",
        [onnx.helper.make_value_info(name, _type_of(value)) for name, value in inputs.items()],
        [onnx.ValueInfoProto(name=name) for name in outputs],
        [tensor for tensor in weights if isinstance(tensor, onnx.TensorProto)],
        sparse_initializer=[tensor for tensor in weights if isinstance(tensor, onnx.SparseTensorProto)],
    )
    version = max(model.ir_version, 4)  # Before that, initializers had to be inputs too.
    return onnx.ModelProto(ir_version=version, graph=graph, opset_import=model.opset_import, functions=model.functions)


def _type_of(value: Any) -> onnx.TypeProto:
    if isinstance(value, list):
        code = dtype_to_onnx(value[0].dtype) if value else onnx.TensorProto.FLOAT
        return onnx.helper.make_sequence_type_proto(onnx.helper.make_tensor_type_proto(code, None))
    return onnx.helper.make_tensor_type_proto(dtype_to_onnx(value.dtype), value.shape)


def _run_whole(
    model: onnx.ModelProto, feeds: Mapping[str, Any], files: ModelFiles, references: References
) -> tuple[str, dict[str, Any]]:
    operators = references.operators(model)
    try:
        if operators:
            raise _Unable("it cannot call a reference inside a subgraph")
        oracle, results = "onnxruntime", _run_onnxruntime(model, feeds, files)
    except _Unable as unable:
        try:
            oracle, results = "onnx.reference", _run_reference(model, feeds, files, operators)
        except ReferenceFailed:
            raise
        except Exception as error:  # It raises whatever numpy does.
            reason = str(error).strip().partition("\n")[0]
            raise OracleError(f"no oracle runs the model.\nonnxruntime: {unable}\nonnx.reference: {reason}") from error
    values = [np.asarray(value) if isinstance(value, np.generic) else value for value in results]
    return oracle, dict(zip((output.name for output in model.graph.output), values, strict=True))


def _run_onnxruntime(model: onnx.ModelProto, feeds: Mapping[str, NDArray[Any]], files: ModelFiles) -> list[Any]:
    try:
        onnxruntime = onnxruntime_process.real_onnxruntime()
    except ImportError:
        raise _Unable("not installed (pip install onnxruntime)") from None
    for info in (*model.graph.input, *model.graph.output):
        if (code := info.type.tensor_type.elem_type) and code not in _NUMPY_OWN:
            raise _Unable(f"its Python interface does not pass {onnx.TensorProto.DataType.Name(code)}")
    # onnxruntime 1.23 takes no external data from memory.
    takes_files = hasattr(onnxruntime.SessionOptions, "add_external_initializers_from_files_in_memory")
    # Of a field given twice, protobuf keeps the last. The onnx package writes newer versions than onnxruntime reads.
    version = onnx.ModelProto(ir_version=min(model.ir_version, _SAFE_IR_VERSION))
    try:
        exact = without_mixed_signs(_inlined(model, files, but_initializers=takes_files))
        content = exact.SerializeToString() + version.SerializeToString()
    except (EncodeError, ValueError) as error:
        raise _Unable(f"the model is too large to hand to onnxruntime {onnxruntime.__version__}") from error
    weights = [ExternalDataInfo(one) for one in model.graph.initializer if takes_files and uses_external_data(one)]
    buffers = {info.location: np.frombuffer(files.external(info.location), np.uint8) for info in weights}
    arrays = {name: item if isinstance(item, list) else np.asarray(item, order="C") for name, item in feeds.items()}
    try:
        return onnxruntime_process.run(content, arrays, buffers)
    except onnxruntime_process.Failure as failure:
        lacks = any(
            text in failure.reason.lower() for text in ("not_implemented", "not implemented", "support", "numpy")
        )
        if failure.stage != "run" or lacks:
            raise _Unable(failure.reason) from None
        raise InputsRejected(f"onnxruntime rejects these inputs: {failure.reason}") from None


def _run_reference(
    model: onnx.ModelProto, feeds: Mapping[str, NDArray[Any]], files: ModelFiles, operators: list[Any]
) -> list[Any]:
    from onnx.reference import ReferenceEvaluator

    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        return list(ReferenceEvaluator(_inlined(model, files), new_ops=operators).run(None, dict(feeds)))


def _inlined(model: onnx.ModelProto, files: ModelFiles, *, but_initializers: bool = False) -> onnx.ModelProto:
    """With external data moved into the model. The main graph's initializers may be too large for that."""
    if not any(map(uses_external_data, _tensors(model, but_initializers))):
        return model
    copy, reader = onnx.ModelProto(), TensorReader(files, None)
    copy.CopyFrom(model)
    for tensor in filter(uses_external_data, _tensors(copy, but_initializers)):
        tensor.CopyFrom(to_proto(reader.read(tensor), tensor.name))
    return copy


def _tensors(model: onnx.ModelProto, but_initializers: bool) -> Iterator[onnx.TensorProto]:
    if not but_initializers:
        yield from model.graph.initializer
    for node in all_nodes(model):
        for attribute in node.attribute:
            yield from (attribute.t, *attribute.tensors, *attribute.g.initializer)
