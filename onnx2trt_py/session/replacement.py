"""Puts our session into the module `onnxruntime`, for `exec --onnxruntime`."""

from __future__ import annotations

import enum
import sys
import threading
import typing
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from onnx2trt_py.engine.runtime.device_array import DeviceArray
from onnx2trt_py.engine.runtime.runner import Target
from onnx2trt_py.errors import printable
from onnx2trt_py.session.errors import ERRORS_MODULE, Kind, SessionError, refusal
from onnx2trt_py.session.model import ModelMetadata, NodeArg
from onnx2trt_py.session.narrator import log
from onnx2trt_py.session.session import PROVIDERS, InferenceSession, options_by_provider
from onnx2trt_py.session.values import IOBinding, OrtValue, unwrapped

# These change a model's results, and onnxruntime's objects do not tell afterwards that they were called.
_UNSERVED = {
    "SessionOptions": (
        "add_initializer",
        "add_external_initializers",
        "add_external_initializers_from_files_in_memory",
    ),
    "RunOptions": ("add_active_adapter",),
}
_ENUMERATIONS = {
    "GraphOptimizationLevel": {
        "ORT_DISABLE_ALL": 0,
        "ORT_ENABLE_BASIC": 1,
        "ORT_ENABLE_EXTENDED": 2,
        "ORT_ENABLE_ALL": 99,
    },
    "ExecutionMode": {"ORT_SEQUENTIAL": 0, "ORT_PARALLEL": 1},
    "ExecutionOrder": {"DEFAULT": 0, "PRIORITY_BASED": 1},
}
_WITHOUT_EFFECT = (
    "disable_telemetry_events", "enable_telemetry_events", "preload_dlls", "set_default_logger_severity",
    "set_default_logger_verbosity",
)  # fmt: skip
_INTERFACE_VERSION = "1.23.0"  # The release of onnxruntime whose interface an application finds, where it has none.


def replace_onnxruntime(module: Any, **settings: Any) -> None:
    """`module` is the real one, which keeps the models that we refuse, or an empty one. `settings` are `build`'s."""
    real = SimpleNamespace(**vars(module)) if hasattr(module, "InferenceSession") else None
    if real is None:
        _fill(module)
    for name, methods in _UNSERVED.items():
        base = getattr(module, name)
        setattr(module, name, type(name, (base,), {one: _noting(base, one, real) for one in methods}))
    members = {"_real": real, "_exec_settings": settings, "__module__": module.__name__}
    module.InferenceSession = type("InferenceSession", (_Session,), members)
    module.IOBinding, module.OrtValue = IOBinding, OrtValue
    if settings.get("device") != "cpu":  # An application that looks for a GPU finds one.
        others = [name for name in module.get_available_providers() if name not in PROVIDERS]
        module.get_available_providers = lambda: [*PROVIDERS[:-1], *others, PROVIDERS[-1]]
        module.get_device = lambda: "GPU"


class _Session(InferenceSession):
    _real: Any
    _exec_settings: dict[str, Any]

    def __init__(
        self,
        path_or_bytes: Any,
        sess_options: Any = None,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **keywords: Any,
    ) -> None:
        self.__fallback: Any = None
        self.__keywords, self.__lock = keywords, threading.Lock()
        self.__asked = providers, provider_options
        try:
            super().__init__(path_or_bytes, sess_options, providers, provider_options, **self._exec_settings)
            _require_served(sess_options, self._trt_model.title)
        except SessionError as error:
            if not error.is_refusal or self._real is None:
                raise
            self.__stay(self.__real_session(path_or_bytes), error)

    def _compute(
        self,
        names: Sequence[str] | None,
        given: Mapping[str, Any],
        targets: Mapping[str, Target] | None,
        *,
        run_options: Any,
    ) -> list[Any]:
        if self.__fallback is not None:
            return _run_on(self.__fallback, names, given, run_options)
        try:
            _require_served(run_options, self._trt_model.title)
            return super()._compute(names, given, targets, run_options=run_options)
        except SessionError as error:
            if not error.is_refusal or self._real is None:
                raise
            session = self.__real_session(self._trt_model.for_onnxruntime())
            results = _run_on(session, names, given, run_options)  # If it fails too, the call is at fault.
            self.__stay(session, error)
            return results

    def set_providers(
        self, providers: Sequence[Any] | None = None, provider_options: Sequence[Mapping[str, Any]] | None = None
    ) -> None:
        self.__asked = providers, provider_options
        if self.__fallback is None:
            super().set_providers(providers, provider_options)
        else:
            self.__fallback.set_providers(*self.__real_providers())
            self.__describe(self.__fallback)

    def __real_providers(self) -> tuple[list[str], list[dict[str, str]]]:
        asked = options_by_provider(*self.__asked)
        names = [name for name in asked if name in self._real.get_available_providers()]
        return names, [asked[name] for name in names]

    def __real_session(self, model: Any) -> Any:
        return self._real.InferenceSession(model, self._sess_options, *self.__real_providers(), **self.__keywords)

    def __describe(self, session: Any) -> None:
        self._inputs_meta, self._outputs_meta = session.get_inputs(), session.get_outputs()
        self._overridable_initializers, self._model_meta = (
            session.get_overridable_initializers(),
            session.get_modelmeta(),
        )
        self._providers, self._provider_options = session.get_providers(), session.get_provider_options()

    def __stay(self, session: Any, reason: SessionError) -> None:
        with self.__lock:
            if self.__fallback is None:
                self.__fallback = session
                self.__describe(session)
                first, *_ = str(reason).splitlines()
                log.warning("onnx2trt_py refuses a model, which stays on onnxruntime: %s", printable(first))


def _run_on(session: Any, names: Sequence[str] | None, given: Mapping[str, Any], run_options: Any) -> list[Any]:
    values = {name: unwrapped(value) for name, value in given.items()}
    feeds = {name: np.asarray(value) if isinstance(value, DeviceArray) else value for name, value in values.items()}
    return list(session.run(names, feeds, run_options))


def _noting(base: Any, name: str, real: Any) -> Callable[..., Any]:
    def theirs(item: Any) -> Any:
        if isinstance(item, list | tuple):
            return list(map(theirs, item))
        return real.OrtValue.ortvalue_from_numpy(item.numpy()) if isinstance(item, OrtValue) else item

    def method(options: Any, *arguments: Any) -> None:
        options.unserved = name
        if real is not None:
            converted = theirs(arguments)
            vars(options).setdefault("kept_alive", []).append(converted)  # onnxruntime does not own their memory.
            getattr(base, name)(options, *converted)

    return method


def _require_served(options: Any, title: str) -> None:
    if name := getattr(options, "unserved", None):
        raise refusal("NotImplemented", f"{title}: the weights that {name} gives cannot be applied")


class _Options:
    """Options tune onnxruntime's own execution, so they have nothing to set here."""

    terminate = False

    def add_session_config_entry(self, key: str, value: str) -> None:
        pass

    add_run_config_entry = add_free_dimension_override_by_name = add_session_config_entry


def _fill(module: Any) -> None:
    """With what applications use of onnxruntime beside the session."""
    vars(module).update(dict.fromkeys(_WITHOUT_EFFECT, lambda *_, **__: None))
    vars(module).update({name: enum.IntEnum(name, values) for name, values in _ENUMERATIONS.items()})
    module.SessionOptions = module.RunOptions = _Options
    module.NodeArg, module.ModelMetadata, module.__version__ = NodeArg, ModelMetadata, _INTERFACE_VERSION
    module.get_available_providers, module.get_device = lambda: [PROVIDERS[-1]], lambda: "CPU"
    package, _, leaf = ERRORS_MODULE.rpartition(".")
    module.capi = sys.modules[package] = ModuleType(package)
    errors = sys.modules[ERRORS_MODULE] = vars(module.capi)[leaf] = ModuleType(ERRORS_MODULE)
    for name in (*typing.get_args(Kind), "EPFail", "RuntimeException"):
        setattr(errors, name, type(name, (Exception,), {"__module__": ERRORS_MODULE}))
