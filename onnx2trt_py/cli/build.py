"""`build`: a model to an engine file."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from onnx2trt_py.backend.api import module_of
from onnx2trt_py.backend.loading import describe_backend
from onnx2trt_py.backend.log import log
from onnx2trt_py.cli import options, precision
from onnx2trt_py.cli.output import (
    fields_of,
    print_json,
    print_signature,
    print_table,
    progress_bars,
    reporting,
    say,
    shape_text,
    signature_fields,
)
from onnx2trt_py.compiler.compile import Compiled, compile
from onnx2trt_py.compiler.importing import require_safe_to_write
from onnx2trt_py.compiler.origin import digest_of, versions_of
from onnx2trt_py.emit.record import record_of
from onnx2trt_py.errors import UsageError
from onnx2trt_py.inspection.quantized import quantized_products
from onnx2trt_py.inspection.speed import beside_half_precision
from onnx2trt_py.model.proto import data_files
from onnx2trt_py.settings.record import Settings


@options.taking(*options.FLAGS.values())
def build(
    model: options.Model,
    output: Annotated[Path, Option("--output", "-o", "--saveEngine", metavar="ENGINE", help="The file to write.")],
    trtexec_max: Annotated[list[str] | None, Option("--maxShapes", hidden=True)] = None,
    trtexec_profiles: Annotated[list[int] | None, Option("--profile", hidden=True)] = None,
    as_json: options.Json = False,
    verbose: options.Verbose = False,
    **flags: Any,
) -> None:
    with reporting(as_json, verbose), progress_bars() as bars:
        settings = _settings(options.keywords_of(flags), trtexec_max, trtexec_profiles)
        require_safe_to_write([output, settings.timing_cache, settings.save_scales], model, settings)
        if (graph := settings.failing_graph) and output.resolve() in (
            graph.resolve(),
            graph.with_suffix(".npz").resolve(),
        ):
            raise UsageError("--failing-graph and its .npz file need other names than the engine")
        compiled = compile(model, settings, progress=bars)
        compiled.plan.save(output)
        speed = beside_half_precision(model, compiled, bars)
    if as_json:
        print_json(build_fields(compiled, output) | {"speed": speed})
    else:
        print_build(compiled, output)
        if speed:
            say(speed)


def _settings(keywords: dict[str, Any], trtexec_max: list[str] | None, numbers: list[int] | None) -> Settings:
    """As in trtexec, `--maxShapes` does not start at 1. The n-th shapes make the n-th profile, whatever `--profile`."""
    if trtexec_max:
        if "max_shapes" in keywords:
            raise UsageError("give --max-shapes or --maxShapes, not both")
        if not keywords.keys() & {"min_shapes", "opt_shapes"}:
            log.warning("without --minShapes, the engine takes only the sizes of --maxShapes")
        keywords["max_shapes"] = trtexec_max
    settings = Settings.of(keywords)
    counts = {len(keywords[flag.keyword]) for flag in options.SHAPES if flag.keyword in keywords}
    if numbers and (numbers != list(range(len(settings.profiles))) or len(counts) > 1):
        raise UsageError("give each profile's shapes after its --profile, counting up from 0")
    return replace(settings, profiles=tuple(one._replace(from_one=not trtexec_max) for one in settings.profiles))


def build_fields(compiled: Compiled, engine: Path) -> dict[str, Any]:
    record, trt = record_of(compiled.network), module_of(compiled.network)
    fields = {
        "ok": True,
        "backend": describe_backend(trt),
        "versions": versions_of(trt),
        "model_sha256": digest_of(data_files(compiled.model)),
        "engine": engine,
        "size": compiled.plan.size,
        "layers": compiled.network.num_layers,
        "import_seconds": compiled.import_seconds,
        "build_seconds": compiled.build_seconds,
        **signature_fields(compiled.signature),
        "self_check": compiled.self_check,
        "quantized_products": quantized_products(compiled.model, compiled.network, compiled.plan.content),
    }
    fields |= precision.precision_fields(record.precision)
    if record.pruned is not None:
        fields["pruned"] = record.pruned
    if record.calibration is not None:
        fields["calibration"] = fields_of(record.calibration)
    return fields


def print_build(compiled: Compiled, engine: Path) -> None:
    network, signature, record = compiled.network, compiled.signature, record_of(compiled.network)
    say(f"Wrote {engine} ({compiled.plan.size / 2**20:.1f} MiB) with {describe_backend(module_of(network))}.")
    times = f"{compiled.import_seconds:.2f} s, built in {compiled.build_seconds:.1f} s"
    say(f"Imported {network.num_layers} layers in {times}.")
    print_signature(signature)
    say(compiled.self_check)
    precision.print_precision(record.precision)
    if record.pruned is not None:
        say(f"Pruned {len(record.pruned)} weight(s) to 2:4.")
        print_table((one.weights, shape_text(one.shape), f"{one.zeroed} set to zero") for one in record.pruned)
    precision.print_calibration(record.calibration)
    precision.print_products(quantized_products(compiled.model, network, compiled.plan.content))
