"""Runs at the start of every Python under `onnx2trt-py exec`, and changes TensorRT or onnxruntime when that imports it.

Until then it uses only the standard library, since a tool may start Pythons that have nothing to do with either.
"""

from __future__ import annotations

import importlib.util
import json
import os
import sys
from contextlib import ExitStack
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType, SimpleNamespace
from typing import Any

_HERE = os.path.dirname(__file__)
_SETTINGS = json.loads(os.environ.get("ONNX2TRT_PY_EXEC", "{}"))  # For each package that is to be changed.
_replacements = ExitStack()  # Never closed.


class _Finder:
    is_searching = False

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name.removesuffix("_rtx") not in _SETTINGS or self.is_searching:
            return None
        if spec := self._installed(name):
            spec.loader = _Loader(name, str(spec.origin))
        elif name == "onnxruntime" or (name == "tensorrt" and self._installed("tensorrt_rtx")):
            spec = ModuleSpec(name, _Absent(), is_package=True)  # type: ignore[arg-type]
        return spec

    def _installed(self, name: str) -> ModuleSpec | None:
        """Python takes any folder for a package, but one without code has no origin."""
        self.is_searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self.is_searching = False
        return spec if spec is not None and spec.origin is not None else None


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        # The user may have a module of their own by the same name.
        if module.__name__ == "onnxruntime" and hasattr(module, "InferenceSession"):
            _replace_onnxruntime(module)
        elif hasattr(module, "OnnxParser"):
            _replacements.enter_context(_ours("replacement").replace_stock_parser(module, **_SETTINGS["tensorrt"]))
            if module.__name__ == "tensorrt":
                _ours("legacy").serve_old_scripts(module)


class _Absent:
    """The loader of a package that is not installed. Its module has no origin, so our own code knows that it is not."""

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        if module.__name__ == "onnxruntime":
            _replace_onnxruntime(module)
            return
        rtx = importlib.import_module("tensorrt_rtx")
        names = {name: item for name, item in vars(rtx).items() if name == "__version__" or not name.startswith("__")}
        vars(module).update(names, tensorrt=module)  # Annotations name `trt.tensorrt.ICudaEngine`.
        _ours("legacy").serve_old_scripts(module)


def _replace_onnxruntime(module: ModuleType) -> None:
    real = SimpleNamespace(**vars(module))
    _ours("session.replacement").replace_onnxruntime(module, **_SETTINGS["onnxruntime"])
    vars(module)["__wrapped__"] = real  # `verify` takes its expected values from that.


def _ours(name: str) -> Any:
    try:
        if importlib.util.find_spec("onnx2trt_py") is None:  # The tool has another environment, or we run from a clone.
            _run(PathFinder.find_spec("onnx2trt_py", [os.path.join(_HERE, "..", "..", "..")]))
        return importlib.import_module(f"onnx2trt_py.{name}")
    except ImportError as error:  # The tool would take that for the absence of the package that it asked for.
        raise RuntimeError(f"onnx2trt-py exec: install onnx2trt-py for {sys.executable} ({error})") from error


def _run(spec: ModuleSpec | None) -> None:
    if spec is not None and spec.loader is not None:
        sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[spec.name])


sys.path[:] = [folder for folder in sys.path if folder != _HERE]
sys.meta_path.insert(0, _Finder())
_run(PathFinder.find_spec("sitecustomize"))  # The one that this file hides.
