"""`run`: an engine file's outputs and latency."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from typer import Option

from onnx2trt_py.backend import cuda
from onnx2trt_py.backend.loading import load_backend
from onnx2trt_py.bindings.ports import widen
from onnx2trt_py.cli import options
from onnx2trt_py.cli.output import print_json, print_table, reporting, say, shape_text
from onnx2trt_py.engine.plan import Plan
from onnx2trt_py.engine.runtime.inference import OUTPUT_SUFFIXES, Inference, as_json, infer, save_arrays
from onnx2trt_py.engine.runtime.layer_times import LayerTime
from onnx2trt_py.errors import UsageError
from onnx2trt_py.files import require_destinations
from onnx2trt_py.settings.shapes import Shapes

_BAR_WIDTH = 20


@options.taking(*options.LOADING, *options.DEVICE, *options.PLUGINS, *options.BACKEND)
def run(
    engine: options.EngineFile,
    inputs: options.Inputs = None,
    shapes: Annotated[
        str, Option("--shapes", metavar="SHAPES", help="Of random and raw inputs. Default: the profile's optimum.")
    ] = "",
    profile: Annotated[
        int | None, Option("--profile", "--useProfile", min=0, help="Default: the first that takes the inputs.")
    ] = None,
    seed: options.Seed = 0,
    output: Annotated[
        Path | None, Option("--output", "-o", "--exportOutput", help="Save the outputs as .npz, .npy or .json.")
    ] = None,
    print_outputs: Annotated[bool, Option("--print", "--dumpOutput", help="Print every output value.")] = False,
    dump_profile: Annotated[
        bool, Option("--dump-profile", "--dumpProfile", help="Time each layer, and name its ONNX nodes.")
    ] = False,
    iterations: Annotated[int, Option(min=0, help="Timed runs.")] = 100,
    warm_up: Annotated[float, Option("--warm-up", "--warmUp", min=0, help="Milliseconds of untimed runs.")] = 200,
    percentile: Annotated[str, Option(metavar="P,...", help="The latency percentiles to report.")] = "50,90,95,99",
    json_report: options.Json = False,
    verbose: options.Verbose = False,
    **flags: Any,
) -> None:
    with reporting(json_report, verbose):
        sizes, percentiles = Shapes.parse(shapes), _percentiles(percentile)
        if output is not None:
            if output.suffix.lower() not in OUTPUT_SUFFIXES:
                raise UsageError(f"--output takes a {', '.join(OUTPUT_SUFFIXES)} file, not {output}")
            files = [Path(part) for item in options.items(inputs) for part in (item, item.rpartition(":")[2])]
            require_destinations([engine, *files], [output])
        settings = options.settings_of(flags)
        with cuda.selected(settings.gpu):
            result = infer(
                Plan.from_file(load_backend(settings.backend), engine, settings),
                options.items(inputs),
                sizes,
                profile=profile,
                seed=seed,
                warm_up=warm_up,
                iterations=iterations,
                by_layer=dump_profile,
            )
        if output is not None:
            save_arrays(output, result.outputs)
    (_print_json if json_report else _print)(result, percentiles, print_outputs)


def _percentiles(text: str) -> list[float]:
    try:
        values = [float(item) for item in options.items(text)]
        if all(0 <= value <= 100 for value in values):
            return values
    except ValueError:
        pass
    raise UsageError(f"--percentile takes numbers from 0 to 100, not {text!r}")


def _print_json(result: Inference, percentiles: list[float], with_values: bool) -> None:
    inputs, outputs = (
        {name: {"dtype": array.dtype, "shape": array.shape} for name, array in arrays.items()}
        for arrays in (result.inputs, result.outputs)
    )
    if with_values:
        outputs = {name: as_json(array) for name, array in result.outputs.items()}
    timing: dict[str, object] = {"iterations": len(result.milliseconds), "latency_ms": result.latency(percentiles)}
    if result.layers is not None:
        timing["profile"] = result.layers
    print_json({"ok": True, "device": result.device, "inputs": inputs, "outputs": outputs} | timing)


def _print(result: Inference, percentiles: list[float], with_values: bool) -> None:
    say(f"Ran on the {result.device}.")
    print_table(
        (kind, name, array.dtype.name, shape_text(array.shape))
        for kind, arrays in (("input", result.inputs), ("output", result.outputs))
        for name, array in arrays.items()
    )
    if with_values:
        for name, array in result.outputs.items():
            say(f"{name} =\n{np.array2string(widen(array), threshold=sys.maxsize, max_line_width=120)}")
    if latency := result.latency(percentiles):
        figures = ", ".join(f"{name} {value:.3f}" for name, value in latency.items())
        say(f"GPU time of {len(result.milliseconds)} runs, in ms: {figures}")
    if result.layers:
        print_layer_times(result.layers)


def print_layer_times(times: list[LayerTime]) -> None:
    total = sum(time.milliseconds for time in times) or 1
    block = "█" if (sys.stdout.encoding or "").lower().startswith("utf") else "#"
    rows = [("ms", "share", "", "ONNX nodes")]
    for time in times:
        share = time.milliseconds / total
        bar = block * round(_BAR_WIDTH * time.milliseconds / (times[0].milliseconds or 1))
        rows.append((f"{time.milliseconds:.4f}", f"{share:6.1%}", bar, " + ".join(time.nodes) or f"({time.layers[0]})"))
    print_table(rows)
    if not any(time.nodes for time in times):
        say("This engine keeps no ONNX names: build it with --profiling-verbosity detailed.")
