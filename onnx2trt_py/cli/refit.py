"""`refit`: new weights for an engine file."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from onnx2trt_py.backend import cuda
from onnx2trt_py.backend.loading import load_backend
from onnx2trt_py.cli import options
from onnx2trt_py.cli.output import fields_of, print_json, print_table, reporting, say
from onnx2trt_py.compiler.importing import require_safe_to_write
from onnx2trt_py.compiler.refit import refit_engine
from onnx2trt_py.engine.plan import Plan
from onnx2trt_py.errors import UsageError


@options.taking(
    *options.EDITS,
    *options.FORMATS,
    *options.CALIBRATION,
    *options.LOADING,
    *options.DEVICE,
    *options.SELF_CHECK,
    *options.IMPORT,
)
def refit(
    engine: options.EngineFile,
    model: Annotated[Path | None, Argument(metavar="[MODEL]", help="The ONNX file with the new weights.")] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", "--saveEngine", metavar="ENGINE", help="The file to write.")
    ] = None,
    list_weights: Annotated[bool, Option("--list", "--dumpRefit", help="List the refittable weights.")] = False,
    timed: Annotated[bool, Option("--time", "--timeRefit", help="Report how long the refit takes.")] = False,
    as_json: options.Json = False,
    verbose: options.Verbose = False,
    **flags: Any,
) -> None:
    with reporting(as_json, verbose):
        settings = options.settings_of(flags)
        if model is None and (output or timed or not list_weights):
            raise UsageError("give the MODEL with the new weights, or only --list")
        if model is not None:
            if not (output or timed):
                raise UsageError("give --output for the refitted engine, or --time to only measure the refit")
            require_safe_to_write([output], model, settings)
        plan = Plan.from_file(load_backend(settings.backend), engine, settings)
        with cuda.selected(settings.gpu):
            weights = plan.refittable_weights() if list_weights else None
            plan, result = (plan, None) if model is None else refit_engine(plan, model, settings)
            if output is not None:
                plan.save(output)
    if as_json:
        report: dict[str, Any] = {"ok": True} | ({} if result is None else {"engine": output} | fields_of(result))
        print_json(report if weights is None else report | {"refittable": [one._asdict() for one in weights]})
        return
    if weights is not None:
        say(f"{len(weights)} refittable weight(s):")
        print_table(weights)
    if result is not None:
        done = "Rebuilt the engine with" if result.rebuilt else "Refitted"
        say(f"{done} {result.weights} weight(s){f' and wrote {output}' if output else ''}.")
        if timed:
            say(f"Imported in {result.import_seconds * 1000:.1f} ms, refitted in {result.refit_seconds * 1000:.1f} ms.")
