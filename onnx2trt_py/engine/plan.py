"""Engine files, which are plain TensorRT plans, and loading them on first use."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from onnx2trt_py.backend import cuda
from onnx2trt_py.backend.api import TensorRT, is_rtx, numpy_type
from onnx2trt_py.backend.features import Feature
from onnx2trt_py.backend.loading import describe_backend
from onnx2trt_py.backend.log import captured_errors, create, logger_of, reasons
from onnx2trt_py.engine.gpu import find_gpu
from onnx2trt_py.errors import Onnx2TrtError
from onnx2trt_py.files import require_destinations, write_whole
from onnx2trt_py.plugins.loading import creators_of, load_plugin_library
from onnx2trt_py.settings.record import Settings

_RTX_MAGIC = b"vtrt"
_RTX_SIZE = slice(16, 24)
_RTX_VERSION = slice(24, 28)
HEADER_SIZE = _RTX_VERSION.stop
_DIAGNOSES = {
    "VERSION_MISMATCH": "it was built by another version of TensorRT",
    "UNSUPPORTED_CC": "it was built for other GPUs",
    "OLD_CUDA_DRIVER": "the NVIDIA driver is too old for it",
    "OLD_CUDA_RUNTIME": "the CUDA runtime is too old for it",
    "INSUFFICIENT_GPU_MEMORY": "the GPU has too little free memory",
    "MALFORMED_ENGINE": "it is damaged, or not an engine of this TensorRT package",
}


def is_plan(header: bytes) -> bool:
    return header[1:4] == b"trt"  # Every release's plans start with one letter and these.


def rtx_version(header: bytes | memoryview) -> str | None:
    """Of the TensorRT-RTX that built the plan, if that did."""
    is_told = bytes(header[:4]) == _RTX_MAGIC and len(header) >= HEADER_SIZE
    return ".".join(map(str, header[_RTX_VERSION])) if is_told else None


def missing_bytes(header: bytes | memoryview, length: int) -> str | None:
    if bytes(header[:4]) == _RTX_MAGIC and length < (size := int.from_bytes(header[_RTX_SIZE], "little")):
        return f"it is cut short, with {length} of its {size} bytes"
    return None


class Weight(NamedTuple):
    name: str
    dtype: str
    elements: int


class Plan:
    """An engine's bytes, which are deserialized on the GPU `device` when `loaded` is first read."""

    def __init__(
        self, trt: TensorRT, content: bytes | memoryview, settings: Settings | None = None, sources: Sequence[Path] = ()
    ) -> None:
        """`sources` are the files that it was built from, which saving it must not overwrite."""
        self._loaded: Any = None
        self._runtimes: list[Any] = []
        self._content: bytes | memoryview | None = content
        self._settings = settings or Settings()
        self._sources = sources
        self.trt = trt
        self.size = len(content)
        self.device = cuda.current_device() if self._settings.gpu is None else self._settings.gpu

    def __del__(self) -> None:
        self._loaded = None  # An engine must go before its runtime.

    @classmethod
    def from_file(cls, trt: TensorRT, path: str | os.PathLike[str], settings: Settings | None = None) -> Plan:
        try:
            plan = Path(path).read_bytes()
        except OSError as error:
            raise Onnx2TrtError(f"cannot read {path}: {error.strerror}") from error
        if not is_plan(plan):
            raise Onnx2TrtError(f"{path} is not a TensorRT engine; `build` makes one from an ONNX model")
        return cls(trt, plan, settings)

    @property
    def loaded(self) -> Any:
        return self.load()

    def load(self) -> Any:
        """The `trt.ICudaEngine`."""
        if self._content is not None and self._loaded is None:
            with cuda.selected(self.device):
                self._loaded = self._deserialize(self._content)
        return self._loaded

    @property
    def is_stripped(self) -> bool:
        """Whether its plan came without weights."""
        flag = self.trt.SerializationFlag.EXCLUDE_WEIGHTS
        return bool(self.loaded.create_serialization_config().get_flag(flag))

    def require_weights(self) -> None:
        if self.is_stripped:
            raise Onnx2TrtError(
                "the engine has no weights, since it was built with --strip-weights: `refit` puts them back"
            )

    def refitter(self) -> Any:
        """A `trt.Refitter`, or None if the engine takes no weights."""
        loaded = self.loaded
        # Asking is the only way to tell: `loaded.refittable` is false for marked and for identical weights.
        with captured_errors(), contextlib.suppress(TypeError):  # How the bindings report that TensorRT declined.
            return create(self.trt, "Refitter", loaded)
        return None

    def refittable_weights(self) -> list[Weight]:
        if (refitter := self.refitter()) is None:
            raise Onnx2TrtError("the engine is not refittable: build it with --refit")
        prototypes = {name: refitter.get_weights_prototype(name) for name in sorted(refitter.get_all_weights())}
        return [Weight(name, numpy_type(one.dtype).name, one.size) for name, one in prototypes.items()]

    def release_bytes(self) -> None:
        """Loads the engine and frees the bytes, which are as large as the weights."""
        self._loaded, self._content = self.loaded, None

    def save(self, path: str | os.PathLike[str]) -> None:
        require_destinations(self._sources, [Path(path)])
        write_whole(path, self.content)

    @property
    def content(self) -> bytes | memoryview:
        return self._serialize() if self._content is None else self._content

    def _serialize(self) -> memoryview:
        """An engine that was stripped and refitted would by default be stripped again."""
        config, flags = self._loaded.create_serialization_config(), self.trt.SerializationFlag
        config.clear_flag(flags.EXCLUDE_WEIGHTS)
        if self._loaded.refittable and Feature.INCLUDE_REFIT.is_in(self.trt):
            config.set_flag(flags.INCLUDE_REFIT)
        with captured_errors() as errors:
            plan = self._loaded.serialize_with_config(config)
        if plan is None:
            raise Onnx2TrtError(f"TensorRT could not serialize the engine: {reasons(errors)}")
        return memoryview(plan)

    def _deserialize(self, plan: bytes | memoryview) -> Any:
        with captured_errors() as errors:
            if self.device is not None:
                with contextlib.suppress(TypeError):  # How the bindings report that TensorRT could not start.
                    if (engine := self._create_runtime().deserialize_cuda_engine(plan)) is not None:
                        return engine
            # Only now: the probe makes a builder, which takes much memory.
            reason, gpu, flaw = reasons(errors), find_gpu(self.trt), self._header_problem(plan)
            if not gpu.usable:
                raise Onnx2TrtError(f"cannot load the engine: {'; also, '.join(filter(None, [flaw, gpu.problem]))}")
            cause = flaw or self._diagnose(self._runtimes[-1], plan, reason)
        raise Onnx2TrtError(f"cannot load the engine on the {gpu.name}: {cause}\n{reason}")

    def _create_runtime(self) -> Any:
        trt, settings = self.trt, self._settings
        runtime = self._configure(create(trt, "Runtime"))
        if settings.lean_runtime is not None:
            lean = runtime.load_runtime(os.fspath(settings.lean_runtime))
            if lean is None:
                raise Onnx2TrtError(f"{describe_backend(trt)} cannot load {settings.lean_runtime} as a lean runtime")
            runtime = self._configure(lean)
        for library in settings.plugin_libs:
            load_plugin_library(library, logger_of(trt))
        creators_of(runtime)  # Lets those libraries win over TensorRT's own plugins of the same names.
        return runtime

    def _configure(self, runtime: Any) -> Any:
        settings, flags = self._settings, self.trt.TempfileControlFlag
        self._runtimes.append(runtime)
        if settings.version_compatible:
            runtime.engine_host_code_allowed = True
        if settings.tempdir is not None:
            runtime.temporary_directory = os.fspath(settings.tempdir)
        if controls := dict(word.split(":") for word in settings.tempfile_controls):
            in_memory = (controls.get("in_memory") != "deny") << int(flags.ALLOW_IN_MEMORY_FILES)
            on_disk = (controls.get("temporary") != "deny") << int(flags.ALLOW_TEMPORARY_FILES)
            runtime.tempfile_control_flags = in_memory | on_disk
        if settings.dla_core is not None:
            if not 0 <= settings.dla_core < (cores := getattr(runtime, "num_DLA_cores", 0)):
                raise Onnx2TrtError(f"there is no DLA core {settings.dla_core}: this machine has {cores}")
            runtime.DLA_core = settings.dla_core
        return runtime

    def _header_problem(self, plan: bytes | memoryview) -> str | None:
        """What the header shows: that the plan is from another package or release, or is incomplete."""
        ours = describe_backend(self.trt)
        if not is_rtx(self.trt):
            return None
        if bytes(plan[:4]) != _RTX_MAGIC:
            return f"it was not built by TensorRT-RTX, and this is {ours}; try --backend tensorrt"
        if (version := rtx_version(plan)) not in (None, self.trt.__version__):
            return f"it was built by tensorrt_rtx {version}, and this is {ours}; build it again"
        return missing_bytes(plan, len(plan))

    def _diagnose(self, runtime: Any, plan: bytes | memoryview, reason: str) -> str:
        if "host code" in reason.lower() or "HostCodeAllowed" in reason:
            return "it holds native code; if you trust the file, load it with --version-compatible or allow_host_code"
        if hasattr(runtime, "get_engine_validity") and len(plan) >= runtime.engine_header_size:
            _, bits = runtime.get_engine_validity(plan)
            members = self.trt.EngineInvalidityDiagnostics.__members__
            if found := [text for name, text in _DIAGNOSES.items() if name in members and bits & int(members[name])]:
                return f"{' and '.join(found)}; build it again here"
        return "an engine loads only whole, and with the TensorRT version and kind of GPU that it was built for"
