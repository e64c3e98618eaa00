"""The built-in converters, one family a file. Importing the package makes them all available.

A converter's docstring states its restrictions, and goes into `docs/operators.md`.
"""

import functools
import importlib
import pkgutil
from pathlib import Path

from onnx2trt_py.importer.registry import BUILT_IN

# Most models need no other folder, so the others are imported when an operator is not found in these.
_COMMON = ("control", "math", "nn", "quantization", "ragged", "tensor", "vision")


def _import_folder(folder: str) -> None:
    for module in pkgutil.iter_modules([str(Path(__file__).with_name(folder))]):
        importlib.import_module(f"{__name__}.{folder}.{module.name}")


@functools.cache
def _import_all() -> None:
    for folder in pkgutil.iter_modules(__path__):
        _import_folder(folder.name)


for _folder in _COMMON:
    _import_folder(_folder)
BUILT_IN.defer(_import_all)
