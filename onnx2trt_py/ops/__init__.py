"""The built-in converters, one family a file. Importing the package registers them all.

A converter's docstring states its restrictions, and goes into `docs/operators.md`.
"""

import importlib
import pkgutil

for _module in pkgutil.walk_packages(__path__, f"{__name__}."):
    importlib.import_module(_module.name)
