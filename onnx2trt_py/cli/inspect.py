"""`inspect`: what a model holds and what keeps it from importing, or what an engine takes and came from."""

from __future__ import annotations

import textwrap
from pathlib import Path
from typing import Annotated, Any

import typer

from onnx2trt_py.cli import options, precision
from onnx2trt_py.cli.output import (
    fields_of,
    print_json,
    print_signature,
    print_table,
    progress_bars,
    reporting,
    say,
    signature_fields,
)
from onnx2trt_py.compiler.error_budget import measured
from onnx2trt_py.compiler.importing import Source, import_model, require_safe_to_write
from onnx2trt_py.errors import UsageError
from onnx2trt_py.files import write_whole
from onnx2trt_py.inspection.drawing import draw, require_format
from onnx2trt_py.inspection.engines import EngineReport, inspect_engine, is_engine_file
from onnx2trt_py.inspection.extraction import extract_node
from onnx2trt_py.inspection.report import Inspection, PortReport, Problem, inspect_model

_NODES_SHOWN = 3


@options.taking(
    *options.EDITS,
    *options.HALF,
    *options.SAMPLES,
    *options.MAX_ERROR,
    *options.CALIBRATION,
    *options.SAVING,
    *options.GUARDS,
    *options.IMPORT,
)
def inspect(
    model: Annotated[Path, typer.Argument(metavar="MODEL|ENGINE", help="An ONNX file, or an engine file.")],
    layers: Annotated[bool, typer.Option("--layers", help="Show the TensorRT layers that each node became.")] = False,
    graph: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw the layers: .onnx for Netron, .dot or .svg.")
    ] = None,
    extract: Annotated[
        str | None, typer.Option(metavar="NODE", help="Save this node, by name or index, as a model of its own.")
    ] = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="The file for --extract.")] = None,
    as_json: options.Json = False,
    verbose: options.Verbose = False,
    **flags: Any,
) -> None:
    with reporting(as_json, verbose):
        if is_engine_file(model):
            if layers or graph or extract or output:
                raise UsageError(f"--layers, --graph and --extract need an ONNX model, and {model} is an engine")
            _print_engine(inspect_engine(model, options.settings_of(flags)), as_json)
            return
        if (extract is None) != (output is None):
            raise UsageError("--extract NODE and -o FILE go together")
        suffix = None if graph is None else require_format(graph)
        settings = options.settings_of(flags)
        require_safe_to_write([graph, output], model, settings, are_models=True)
        require_safe_to_write([settings.save_scales], model, settings)
        if extract is not None and output is not None:
            write_whole(output, memoryview(extract_node(model, extract, settings).SerializeToString()))
            print_json({"ok": True, "file": output}) if as_json else say(f"Wrote {output}")
            return
        if settings.samples:
            with progress_bars() as bars:
                settings = measured(Source(model).load(settings), settings, bars)
        report = inspect_model(model, settings)
        if graph and suffix and not report.problems:
            write_whole(graph, draw(import_model(model, settings), suffix))
    if as_json:
        shown = {key: content for key, content in fields_of(report).items() if layers or key != "layers"}
        shown |= precision.precision_fields(shown.pop("precision"))
        print_json({"ok": not report.problems} | shown)
    else:
        _print(report, layers)
        if graph:
            say("Nothing was drawn, since the model does not import." if report.problems else f"Wrote {graph}")
    raise typer.Exit(1 if report.problems else 0)


def _print(report: Inspection, layers: bool) -> None:
    for title, ports in (("Inputs", report.inputs), ("Outputs", report.outputs)):
        say(title)
        print_table(map(_port_row, ports))
    say("Opsets")
    print_table(report.opsets.items())
    say("Operators")
    print_table((f"{one.domain}.{one.operator}".lstrip("."), one.nodes, one.kind) for one in report.operators)
    if layers:
        say("Layers")
        print_table((node, ", ".join(kinds)) for node, kinds in report.layers.items())
    precision.print_precision(report.precision)
    precision.print_calibration(report.calibration)
    precision.print_products(report.quantized_products)
    say("Problems" if report.problems else "No problems.")
    for problem in report.problems:
        _print_problem(problem)
    if any(problem.skeleton for problem in report.problems):
        say("Fill these in as numpy code, in a file that imports onnx2trt_py, and give it to --converters.")
        say("With reference=True in the decorator, `verify` runs the same function on numpy arrays as its oracle.")


def _print_engine(report: EngineReport, as_json: bool) -> None:
    signature = report.signature
    if as_json:
        fields = {key: content for key, content in fields_of(report).items() if key != "signature"}
        print_json({"ok": True} | fields | (signature_fields(signature) if signature else {}))
        return
    say("Origin")
    unknown = "not recorded"
    versions = ", ".join(f"{package} {version}" for package, version in report.versions.items())
    rows = [("size", f"{report.size / 2**20:.1f} MiB"), ("built with", versions or unknown)]
    print_table([*rows, ("model's SHA-256", report.model_sha256 or unknown), *report.settings.items()])
    if signature is None:
        say(f"Its bindings and profiles are unknown: {report.why_no_signature}")
    else:
        say("Bindings, with each profile's minimum / optimum / maximum")
        print_signature(signature)


def _port_row(port: PortReport) -> tuple[str, str, str]:
    dims = "" if port.shape is None else f"[{', '.join('?' if dim is None else str(dim) for dim in port.shape)}]"
    changes = [change for change in (port.binding_dtype, port.binding_name and repr(port.binding_name)) if change]
    return port.name, f"{port.dtype or '?'}{dims}", f"bound as {' '.join(changes)}" if changes else ""


def _print_problem(problem: Problem) -> None:
    # Tables keep a line break in a name from starting a line of its own.
    print_table([[f"{problem.operator}: {problem.cause}" if problem.operator else problem.cause]])
    lines = [f"node {node['index']} {node['name']!r}: {node['details']}" for node in problem.nodes[:_NODES_SHOWN]]
    if len(problem.nodes) > _NODES_SHOWN:
        lines.append(f"and {len(problem.nodes) - _NODES_SHOWN} more nodes")
    print_table([[line] for line in (*lines, problem.remedy) if line], indent="    ")
    if problem.skeleton:
        say(f"\n{textwrap.indent(problem.skeleton, '    ')}\n")
