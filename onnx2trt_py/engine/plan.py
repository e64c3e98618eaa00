"""Engine files, which are plain TensorRT plans, and loading them on first use."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from onnx2trt_py.backend.api import TensorRT, is_rtx
from onnx2trt_py.backend.features import Feature
from onnx2trt_py.backend.loading import describe_backend
from onnx2trt_py.backend.log import captured_errors, create, logger_of, reasons
from onnx2trt_py.engine.files import write_whole
from onnx2trt_py.engine.gpu import find_gpu
from onnx2trt_py.errors import Onnx2TrtError
from onnx2trt_py.plugins.loading import creators_of, load_plugin_library

_RTX_MAGIC = b"vtrt"
_RTX_SIZE = slice(16, 24)
_RTX_VERSION = slice(24, 28)
_DIAGNOSES = {
    "VERSION_MISMATCH": "it was built by another version of TensorRT",
    "UNSUPPORTED_CC": "it was built for other GPUs",
    "OLD_CUDA_DRIVER": "the NVIDIA driver is too old for it",
    "OLD_CUDA_RUNTIME": "the CUDA runtime is too old for it",
    "INSUFFICIENT_GPU_MEMORY": "the GPU has too little free memory",
    "MALFORMED_ENGINE": "it is damaged, or not an engine of this TensorRT package",
}


@dataclass(frozen=True)
class LoadOptions:
    plugin_libraries: Sequence[str | Path] = ()
    allow_host_code: bool = False
    """A version-compatible engine holds native code, which loading it runs."""
    lean_runtime: Path | None = None
    dla_core: int | None = None
    temporary_directory: Path | None = None
    allow_in_memory_files: bool = True
    allow_temporary_files: bool = True


class Engine:
    """A plan that is deserialized when `loaded` is first read."""

    def __init__(self, trt: TensorRT, plan: bytes | memoryview, options: LoadOptions | None = None) -> None:
        self._loaded: Any = None
        self._runtimes: list[Any] = []
        self._plan: bytes | memoryview | None = plan
        self._options = options or LoadOptions()
        self.trt = trt

    def __del__(self) -> None:
        self._loaded = None  # An engine must go before its runtime.

    @classmethod
    def from_file(cls, trt: TensorRT, path: str | os.PathLike[str], options: LoadOptions | None = None) -> Engine:
        try:
            plan = Path(path).read_bytes()
        except OSError as error:
            raise Onnx2TrtError(f"cannot read {path}: {error.strerror}") from error
        if plan[1:4] != b"trt":  # Every release's plans start with one letter and these.
            raise Onnx2TrtError(f"{path} is not a TensorRT engine; `build` makes one from an ONNX model")
        return cls(trt, plan, options)

    @property
    def loaded(self) -> Any:
        """The `trt.ICudaEngine`."""
        if self._plan is not None and self._loaded is None:
            self._loaded = self._deserialize(self._plan)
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

    def release_plan(self) -> None:
        """Loads the engine and frees the bytes, which are as large as the weights."""
        self._loaded, self._plan = self.loaded, None

    def save(self, path: str | os.PathLike[str]) -> None:
        write_whole(path, self._serialize() if self._plan is None else self._plan)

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
        gpu, flaw = find_gpu(self.trt), self._header_problem(plan)
        if not gpu.usable:
            raise Onnx2TrtError(f"cannot load the engine: {'; also, '.join(filter(None, [flaw, gpu.problem]))}")
        with captured_errors() as errors:
            runtime = self._create_runtime()
            engine = runtime.deserialize_cuda_engine(plan)
            if engine is not None:
                return engine
            reason = reasons(errors)
            cause = flaw or self._diagnose(runtime, plan, reason)
        raise Onnx2TrtError(f"cannot load the engine on the {gpu.name}: {cause}\n{reason}")

    def _create_runtime(self) -> Any:
        trt, options = self.trt, self._options
        runtime = self._configure(create(trt, "Runtime"))
        if options.lean_runtime is not None:
            lean = runtime.load_runtime(os.fspath(options.lean_runtime))
            if lean is None:
                raise Onnx2TrtError(f"{describe_backend(trt)} cannot load {options.lean_runtime} as a lean runtime")
            runtime = self._configure(lean)
        for library in options.plugin_libraries:
            load_plugin_library(library, logger_of(trt))
        creators_of(runtime)  # Lets those libraries win over TensorRT's own plugins of the same names.
        return runtime

    def _configure(self, runtime: Any) -> Any:
        options, flags = self._options, self.trt.TempfileControlFlag
        self._runtimes.append(runtime)
        if options.allow_host_code:
            runtime.engine_host_code_allowed = True
        if options.temporary_directory is not None:
            runtime.temporary_directory = os.fspath(options.temporary_directory)
        if not (options.allow_in_memory_files and options.allow_temporary_files):
            in_memory = options.allow_in_memory_files << int(flags.ALLOW_IN_MEMORY_FILES)
            on_disk = options.allow_temporary_files << int(flags.ALLOW_TEMPORARY_FILES)
            runtime.tempfile_control_flags = in_memory | on_disk
        if options.dla_core is not None:
            if not 0 <= options.dla_core < (cores := getattr(runtime, "num_DLA_cores", 0)):
                raise Onnx2TrtError(f"there is no DLA core {options.dla_core}: this machine has {cores}")
            runtime.DLA_core = options.dla_core
        return runtime

    def _header_problem(self, plan: bytes | memoryview) -> str | None:
        """What the header shows: that the plan is from another package or release, or is incomplete."""
        ours = describe_backend(self.trt)
        if not is_rtx(self.trt):
            return None
        if bytes(plan[:4]) != _RTX_MAGIC:
            return f"it was not built by TensorRT-RTX, and this is {ours}; try --backend tensorrt"
        version = ".".join(map(str, plan[_RTX_VERSION]))
        if version != self.trt.__version__ and len(plan) >= _RTX_VERSION.stop:
            return f"it was built by tensorrt_rtx {version}, and this is {ours}; build it again"
        if len(plan) < (size := int.from_bytes(plan[_RTX_SIZE], "little")):
            return f"it is cut short, with {len(plan)} of its {size} bytes"
        return None

    def _diagnose(self, runtime: Any, plan: bytes | memoryview, reason: str) -> str:
        if "host code" in reason.lower() or "HostCodeAllowed" in reason:
            return "it holds native code; if you trust the file, load it with --version-compatible or allow_host_code"
        if hasattr(runtime, "get_engine_validity") and len(plan) >= runtime.engine_header_size:
            _, bits = runtime.get_engine_validity(plan)
            members = self.trt.EngineInvalidityDiagnostics.__members__
            if found := [text for name, text in _DIAGNOSES.items() if name in members and bits & int(members[name])]:
                return f"{' and '.join(found)}; build it again here"
        return "an engine loads only whole, and with the TensorRT version and kind of GPU that it was built for"
