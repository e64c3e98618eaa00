"""An engine file that `verify` runs in place of a build."""

from __future__ import annotations

from dataclasses import replace

from onnx2trt_py.backend.loading import load_backend
from onnx2trt_py.backend.log import log
from onnx2trt_py.bindings.ports import Bindings
from onnx2trt_py.compiler.migration import stored_settings
from onnx2trt_py.compiler.origin import Origin, digest_of
from onnx2trt_py.compiler.refit_note import Note
from onnx2trt_py.engine.plan import Plan
from onnx2trt_py.engine.runtime.runner import Runner
from onnx2trt_py.errors import Onnx2TrtError, UsageError, quoted
from onnx2trt_py.model.proto import data_files
from onnx2trt_py.model.reader import Model
from onnx2trt_py.settings.record import PathLike, Settings
from onnx2trt_py.settings.shapes import Shapes


class EngineFile:
    """`settings` are those of its build, as far as the file tells, and otherwise the given ones."""

    def __init__(self, path: PathLike, model: Model, given: Settings) -> None:
        if given.device == "cpu":
            raise UsageError("an engine file runs only on a GPU, so it cannot be verified on the CPU")
        plan = Plan.from_file(load_backend(given.backend), path, given)
        plan.require_weights()
        self.runner = Runner(plan)
        note, origin = Note.read(plan.loaded.name), Origin.read(plan.loaded.name)
        self.settings = replace(stored_settings(plan.loaded, note, given, model), trusts_maxima=False)
        may_be_refitted = note is not None and note.takes_new_weights
        digest = origin.model_sha256 if origin and model.files.model_path and not may_be_refitted else None
        if digest and digest != digest_of(data_files(model)):
            log.warning("%s was built from a model with other bytes than this one", path)

    def require_bindings(self, model: Bindings) -> None:
        """By name only, since another parser may have chosen other types."""
        stored = self.runner.bindings
        for kind, ours, theirs in (("input", model.inputs, stored.inputs), ("output", model.outputs, stored.outputs)):
            names, others = (sorted(port.onnx_name for port in ports) for ports in (ours, theirs))
            if names != others:
                problem = f"its {kind}s are {quoted(names)}, and the engine's {quoted(others)}"
                raise Onnx2TrtError(f"the engine was not built from this model: {problem}")

    def optimal_shapes(self) -> list[Shapes]:
        return [bounds.opt for bounds in self.settings.profiles]
