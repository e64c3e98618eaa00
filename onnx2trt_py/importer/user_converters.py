"""Users' converters: where they come from, and how their faults are traced to their own source."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import inspect
import os
import sys
import traceback
from collections.abc import Callable, Sequence
from importlib.machinery import PathFinder
from pathlib import Path
from types import FrameType
from typing import TYPE_CHECKING, Any

from onnx2trt_py.arrays.value import Composite
from onnx2trt_py.errors import ModelError, Onnx2TrtError, Origin, invalid, unsupported
from onnx2trt_py.importer.registry import USER, Converter, Registry, declared_by, registering_in

if TYPE_CHECKING:
    from onnx2trt_py.importer.context import Context

ENTRY_POINT_GROUP = "onnx2trt_py.converters"


def registries(own: Registry, warn: Callable[[str], None]) -> list[Registry]:
    """Those that hold anything, the strongest first."""
    installed, failures = _installed()
    for failure in failures:
        warn(failure)
    return [registry for registry in (own, USER, installed) if registry]


def load_converters(source: str | os.PathLike[str]) -> None:
    """Imports a Python file or a module, and registers its converters for the whole process."""
    name = os.fspath(source)
    is_file = name.endswith(".py") or bool(os.path.dirname(name))
    if is_file and not os.path.isfile(name):
        raise Onnx2TrtError(f"cannot load converters from {name}: there is no such file")
    folder = str(Path(name).resolve().parent) if is_file else os.getcwd()
    if folder not in sys.path:  # A file may import its neighbours, and a module may lie in the working directory.
        sys.path.append(folder)
    try:
        module = _import_file(Path(name).resolve()) if is_file else importlib.import_module(name)
    except Exception as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
        where = f" (at {frames[0].filename}:{frames[0].lineno})" if frames else ""
        raise Onnx2TrtError(f"cannot load converters from {name}: {type(error).__name__}: {error}{where}") from error
    for one in declared_by(module):
        USER.add(one)


def _import_file(path: Path) -> Any:
    name = path.stem
    while name in sys.modules or _names_another_module(name, path):
        if getattr(sys.modules.get(name), "__file__", None) == str(path):
            return sys.modules[name]
        name += "_"
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise ImportError("it is no Python file")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module


def _names_another_module(name: str, path: Path) -> bool:
    spec = importlib.util.find_spec(name) if name.isidentifier() else None
    return spec is not None and spec.origin != str(path)


@functools.cache
def _installed() -> tuple[Registry, list[str]]:
    """What packages offer through entry points, and why some of that failed to load."""
    registry, failures = Registry(), []
    if _may_have_entry_points():
        from importlib.metadata import entry_points

        for entry in sorted(entry_points(group=ENTRY_POINT_GROUP), key=lambda entry: entry.name):
            offered = Registry()
            try:
                with registering_in(offered):
                    loaded = entry.load()
            except Exception as error:  # One broken package must not stop every model.
                failures.append(f"The converters of entry point '{entry.name}' ({entry.value}) failed: {error!r}")
                continue
            for one in (*offered, *declared_by(loaded)):
                registry.add(one)
    return registry, failures


def _may_have_entry_points() -> bool:
    """Far cheaper than `importlib.metadata`, and true wherever only that could tell."""
    if any(finder is not PathFinder and hasattr(finder, "find_distributions") for finder in sys.meta_path):
        return True
    library = os.path.dirname(os.__file__)
    for folder in set(sys.path) - {library, os.path.join(library, "lib-dynload")}:  # Nothing is installed there.
        try:
            names = os.listdir(folder or ".")
        except NotADirectoryError:  # A zip file.
            return True
        except OSError:
            continue
        metadata = [name for name in names if name[-5:].lower() == "-info"]
        if any(_mentions_group(f"{folder or '.'}/{name}/entry_points.txt") for name in metadata):
            return True
    return False


def _mentions_group(path: str) -> bool:
    if not os.access(path, os.F_OK):  # Most packages have none, and an exception costs more.
        return False
    try:
        with open(path, "rb", buffering=0) as file:
            return ENTRY_POINT_GROUP.encode() in file.read()
    except OSError:
        return False


def call(ctx: Context, converter: Converter, inputs: Sequence[Any], attributes: dict[str, Any]) -> list[Any]:
    """Whatever goes wrong in here is reported with the user's file and line."""
    ctx.naming.apply()  # It may look at its inputs' names.
    outer, ctx.symbols.on_guess = ctx.symbols.on_guess, functools.partial(_warn_of_guess, ctx, converter)
    try:
        returned = converter(ctx, inputs, attributes)
        results = list(returned) if isinstance(returned, tuple | list) else [returned]
        for index, name in enumerate(ctx.node.outputs):
            if name and (index >= len(results) or results[index] is None):
                raise unsupported(f"the converter for {converter.op_type} gives nothing for output {index} ('{name}')")
        results = [item if item is None or isinstance(item, Composite) else ctx.value(item) for item in results]
        ctx.layers.check()
    except ModelError as error:
        if error.place is None:  # Otherwise a node inside a subgraph is at fault.
            _blame(converter, error, error)
        raise
    except Exception as error:
        wrapped = invalid(f"{type(error).__name__}: {error}")
        _blame(converter, wrapped, error)
        raise wrapped from error
    finally:
        ctx.symbols.on_guess = outer
    return results


def _warn_of_guess(ctx: Context, converter: Converter, frame: FrameType) -> None:
    """Libraries, ours among them, compare sizes only to find a shorter way."""
    if frame.f_globals.get("__name__") == converter.function.__module__:
        ctx.log.warning(
            f"{frame.f_code.co_filename}:{frame.f_lineno} compares a size that is known only at run time, which counts "
            "as unequal. To decide at run time, use `equal` with `where` or `cond` of onnx2trt_py.arrays."
        )


def _blame(converter: Converter, error: ModelError, raised: Exception) -> None:
    error.blame(_origin(converter.function, raised))
    error.remedy = error.remedy or "Correct the converter, or the node that it is given."


def _origin(function: Callable[..., Any], error: Exception) -> Origin | None:
    """The deepest line in the converter's folder or package, or else its first line."""
    function = inspect.unwrap(function.func if isinstance(function, functools.partial) else function)
    code = getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)
    if code is None:
        return None
    origin = Origin(code.co_filename, code.co_firstlineno, code.co_name)
    folder, package = os.path.dirname(code.co_filename), (function.__module__ or "").partition(".")[0]
    for frame, line in traceback.walk_tb(error.__traceback__):
        file = frame.f_code.co_filename
        in_folder = file == code.co_filename or os.path.dirname(file) == folder != ""
        in_package = str(frame.f_globals.get("__package__")).partition(".")[0] == package != ""
        if in_folder or in_package:
            origin = Origin(file, line, frame.f_code.co_name)
    return origin
