"""`doctor`: the state of the installation."""

from __future__ import annotations

from typing import Any

from typer import Exit

from onnx2trt_py.cli import options
from onnx2trt_py.cli.output import fields_of, print_json, print_table, reporting, say
from onnx2trt_py.inspection.installation import Installation, examine


@options.taking(*options.BACKEND)
def doctor(as_json: options.Json = False, verbose: options.Verbose = False, **flags: Any) -> None:
    with reporting(as_json, verbose):
        found = examine(options.settings_of(flags).backend)
    if as_json:
        print_json({"ok": found.ok} | fields_of(found))
    else:
        _print(found)
    raise Exit(0 if found.ok else 1)


def _print(found: Installation) -> None:
    rows = [
        ("Python", found.python),
        *found.packages.items(),
        ("driver", found.driver or "none"),
        ("GPU", found.gpu or "none"),
        ("backend", f"{found.backend or 'none'}: {found.backend_reason}"),
        ("tiny build", "works" if found.builds else "fails"),
        ("tiny run", "works" if found.runs else "fails" if found.gpu and found.builds else "not tried"),
    ]
    print_table(rows, indent="")
    if found.missing_features:
        say("\nThis release lacks:")
        print_table(
            (one["name"], f"since {one['since']}" if one["since"] else "RTX only", one["fallback"])
            for one in found.missing_features
        )
    for one in found.problems:
        say(f"\nProblem: {one.problem}\n    Fix: {one.fix}")
