"""`InferenceSession`."""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from onnx2trt_py.backend import cuda
from onnx2trt_py.bindings.ports import CheckFailed
from onnx2trt_py.compiler.importing import ImportFailed
from onnx2trt_py.engine.runtime.runner import Target
from onnx2trt_py.errors import ErrorCode, ModelError, Onnx2TrtError, UsageError, quoted
from onnx2trt_py.session.engines import Engines, NoEngine
from onnx2trt_py.session.errors import Kind, SessionError, failure, refusal
from onnx2trt_py.session.model import ModelMetadata, NodeArg, SessionModel, node_args
from onnx2trt_py.session.probing import require_operators
from onnx2trt_py.session.values import IOBinding, OrtValue, unwrapped
from onnx2trt_py.settings.record import Settings

PROVIDERS = ("TensorrtExecutionProvider", "CUDAExecutionProvider", "CPUExecutionProvider")
_ONNXRUNTIME_KEYWORDS = ("disabled_optimizers", "enable_fallback", "read_config_from_model")
_INVALID = (ErrorCode.INVALID_VALUE, ErrorCode.INVALID_GRAPH, ErrorCode.INVALID_NODE)


class InferenceSession:
    """onnxruntime's class of that name, on TensorRT. It takes `build`'s keywords too, and needs no shapes.

    Engines are built when calls need them, and are kept on disk. Threads may share a session.
    """

    def __init__(
        self,
        path_or_bytes: Any,
        sess_options: Any = None,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **keywords: Any,
    ) -> None:
        keywords = {name: value for name, value in keywords.items() if name not in _ONNXRUNTIME_KEYWORDS}
        # Applications subclass sessions, so our own attributes have a prefix.
        self._trt_settings = settings = Settings.of({"runtime_checks": True} | keywords)
        if settings.strip_weights:
            raise UsageError("a session cannot run an engine that has no weights: leave out strip_weights")
        if settings.state:
            raise UsageError("a session's caller hands the state back, as to onnxruntime: for state=, use build()")
        is_file = isinstance(path_or_bytes, str | os.PathLike)
        self._model_path = os.fspath(path_or_bytes) if is_file else None
        self._model_bytes = None if is_file else path_or_bytes
        self._sess_options = sess_options
        if settings.device != "cpu" and not cuda.has_driver():
            advice = 'device="cpu", or exec\'s --cpu, runs the slow evaluator, which is meant for tests'
            raise failure("Fail", f"onnx2trt_py finds no NVIDIA driver; {advice}")
        try:
            self._trt_model = model = SessionModel(path_or_bytes, settings)
            require_operators(model, settings)
        except (ImportFailed, ModelError) as error:
            raise refusal(_kind_of(error, "InvalidGraph"), f"{self._model_path or 'the model'}: {error}") from None
        self._inputs_meta = node_args(model.graph.inputs, model.types)
        self._outputs_meta = node_args(model.graph.outputs, model.output_types)
        self._overridable_initializers, self._model_meta = node_args(model.defaults, model.types), model.metadata()
        self._trt_device, self._trt_engines = settings.device, Engines(model, settings)
        InferenceSession.set_providers(self, providers, provider_options)

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: Any = None
    ) -> list[Any]:
        """The outputs with these names, or all, as new numpy arrays."""
        return self._compute(output_names, input_feed, None, run_options=run_options)

    def run_with_ort_values(
        self, output_names: Sequence[str] | None, input_dict_ort_values: Mapping[str, Any], run_options: Any = None
    ) -> list[OrtValue]:
        return list(map(OrtValue, self._compute(output_names, input_dict_ort_values, {}, run_options=run_options)))

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], None],
        user_data: Any,
        run_options: Any = None,
    ) -> None:
        """`callback` gets the outputs, `user_data`, and a message that is empty unless the run failed."""

        def work() -> None:
            try:
                results, problem = self._compute(output_names, input_feed, None, run_options=run_options), ""
            except Exception as error:
                results, problem = [], str(error)
            callback(results, user_data, problem)

        threading.Thread(target=work).start()

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: Any = None) -> None:
        iobinding.run(functools.partial(self._compute, run_options=run_options))

    def _compute(
        self,
        names: Sequence[str] | None,
        given: Mapping[str, Any],
        targets: Mapping[str, Target] | None,
        *,
        run_options: Any,
    ) -> list[Any]:
        model = self._trt_model
        for name in names or ():
            if name not in model.output_types:
                raise failure("InvalidArgument", f"Invalid output name: {name}. There are {quoted(model.output_types)}")
        if run_options is not None and run_options.terminate:
            raise failure("Fail", "Exiting due to terminate flag being set to true.")
        if any(type(value) is not np.ndarray for value in given.values()):
            given, targets = {name: unwrapped(value) for name, value in given.items()}, targets or {}
        try:
            results = self._trt_engines.run(model.checked(given), targets)
        except SessionError:
            raise
        except NoEngine as error:
            raise refusal(_kind_of(error.__cause__, "InvalidArgument"), error) from None
        except Onnx2TrtError as error:
            raise failure("InvalidArgument" if isinstance(error, CheckFailed) else "Fail", error) from None
        return [results[name] for name in names or model.output_types]

    def get_inputs(self) -> list[NodeArg]:
        return list(self._inputs_meta)

    def get_outputs(self) -> list[NodeArg]:
        return list(self._outputs_meta)

    def get_overridable_initializers(self) -> list[NodeArg]:
        return list(self._overridable_initializers)

    def get_modelmeta(self) -> ModelMetadata:
        return self._model_meta

    def get_session_options(self) -> Any:
        return self._sess_options

    def get_providers(self) -> list[str]:
        """Those that the application asked for, since it decides by them where its own tensors go."""
        return list(self._providers)

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return self._provider_options

    def set_providers(
        self, providers: Sequence[Any] | None = None, provider_options: Sequence[Mapping[str, Any]] | None = None
    ) -> None:
        """Every provider means TensorRT. Of the options, only `device_id` has an effect."""
        options = options_by_provider(providers, provider_options)
        settings = self._trt_settings
        asked: Any = next((one["device_id"] for one in options.values() if "device_id" in one), None)
        settings = replace(settings, device=asked) if settings.device is None else settings
        gpu = {"device_id": str(settings.gpu or 0)}
        self._provider_options = {name: one if name == PROVIDERS[-1] else one | gpu for name, one in options.items()}
        self._providers = list(options)
        if settings.device != self._trt_device:
            self._trt_device, self._trt_engines = settings.device, Engines(self._trt_model, settings)

    def disable_fallback(self) -> None:
        """There is none."""

    def enable_fallback(self) -> None:
        """There is none."""

    def end_profiling(self) -> str:
        """No profile is written, so the file's name is empty."""
        return ""


def options_by_provider(
    providers: Sequence[Any] | None, options: Sequence[Mapping[str, Any]] | None
) -> dict[str, dict[str, str]]:
    listed = [providers] if isinstance(providers, str) else providers or PROVIDERS
    if options and len(options) != len(listed):
        raise ValueError("'providers' and 'provider_options' should be the same length if both are given.")
    found = {}
    for index, one in enumerate(listed):
        name, own = (one, options[index] if options else {}) if isinstance(one, str) else one
        found[name] = {str(key): str(value) for key, value in (own or {}).items()}
    return found | {PROVIDERS[-1]: found.get(PROVIDERS[-1], {})}


def _kind_of(error: BaseException | None, invalid: Kind) -> Kind:
    if not isinstance(error, ImportFailed | ModelError):
        return "Fail"
    code = error.code if isinstance(error, ModelError) else error.errors[0].code()
    if code == ErrorCode.MODEL_DESERIALIZE_FAILED:
        return "InvalidProtobuf"
    return invalid if code in _INVALID else "NotImplemented"
