"""`verify`: a model's results beside onnxruntime's."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

from typer import Exit, Option

from onnx2trt_py.cli import options, precision
from onnx2trt_py.cli.output import fields_of, print_json, print_table, progress_bars, reporting, say, shape_text
from onnx2trt_py.errors import quoted
from onnx2trt_py.evaluator.compare import Verdict
from onnx2trt_py.settings.shapes import Shapes
from onnx2trt_py.testing.reports import Agreement, Verification
from onnx2trt_py.testing.verification import verify_with

_LABELS = {Verdict.MATCH: "output", Verdict.MISMATCH: "WRONG", Verdict.NOTHING_SHOWN: "UNKNOWN"}
_CONCLUSIONS = {
    Verdict.MATCH: "The outputs match {}.",
    Verdict.MISMATCH: "The outputs do not match {}.",
    Verdict.NOTHING_SHOWN: "Nothing was shown by the comparison with {}, so this is not a pass.",
}


@options.taking(
    *options.EDITS,
    *options.HALF,
    *options.SAMPLES,
    *options.MAX_ERROR,
    *options.CALIBRATION,
    *options.SAVING,
    *options.GUARDS,
    *options.LOADING,
    *options.DEVICE,
    *options.IMPORT,
)
def verify(
    model: options.Model,
    shapes: Annotated[
        str, Option("--shapes", metavar="SHAPES", help="Such as image:1x3x224x224,batch=4.", show_default=False)
    ] = "",
    inputs: Annotated[
        list[str] | None,
        Option("--inputs", "--loadInputs", metavar="[NAME:]FILE,...", help="Files or folders, for one run or many."),
    ] = None,
    expected: Annotated[
        list[str] | None,
        Option(
            metavar="[NAME:]FILE", help="Outputs saved from the original framework for --inputs: .npz, .npy or .pb."
        ),
    ] = None,
    reference: Annotated[
        Path | None, Option(metavar="FLOAT.onnx", help="Also compare with the float model that this one was made from.")
    ] = None,
    engine: Annotated[
        Path | None, Option(metavar="FILE", help="Run this engine file instead of building one. Needs a GPU.")
    ] = None,
    tolerance: Annotated[
        float | None,
        Option(min=0, help="On an error relative to its column's scale. Default: 1e-3; more with fewer bits."),
    ] = None,
    seed: options.Seed = 0,
    cpu: Annotated[bool, Option("--cpu", help="Use the CPU evaluator even if there is a GPU.")] = False,
    as_json: options.Json = False,
    verbose: options.Verbose = False,
    **flags: Any,
) -> None:
    with reporting(as_json, verbose), progress_bars() as bars:
        settings = options.settings_of(flags, **({"device": "cpu"} if cpu else {}))
        result = verify_with(
            model,
            settings,
            Shapes.parse(shapes),
            feeds=options.items(inputs),
            expected=options.items(expected),
            reference=reference,
            engine=engine,
            tolerance=tolerance,
            seed=seed,
            progress=bars,
        )
    if as_json:
        fields = fields_of(result)
        fields |= precision.precision_fields(fields.pop("precision"))
        print_json({"ok": bool(result)} | fields)
    else:
        _print(result, engine)
    if not result:
        raise Exit(1)


def _print(result: Verification, engine: Path | None) -> None:
    because = f", because {result.why_not_gpu}" if result.why_not_gpu else ""
    start = "Built an engine" if engine is None else f"Loaded {engine}"
    samples = f" {result.samples} samples" if result.samples > 1 else ""
    say(f"{start} with {result.backend}. Ran{samples} on the {result.device}{because}.")
    rows = [("input", name, shape_text(shape), "") for name, shape in result.input_shapes.items()]
    for output in result.outputs:
        error = "" if output.error is None else f"relative error {output.error:.1e}"
        place = output.sample and f"worst on {output.sample}"
        outcome = "; ".join(filter(None, [error, place, output.problem, output.remark]))
        rows.append((_LABELS[output.verdict], output.name, shape_text(output.shape), outcome))
    print_table(rows)
    if result.reference:
        _print_reference(result.reference)
    precision.print_precision(result.precision)
    precision.print_calibration(result.calibration)
    for is_shared, sentence in (
        (True, "No two generators draw alike, so the oracle took the engine's random numbers for {}."),
        (False, "Random nodes cannot match, nor can what depends on them: {}."),
    ):
        if names := [name for name, shared in result.random_nodes.items() if shared == is_shared]:
            say(sentence.format(quoted(names)))
    say(_CONCLUSIONS[result.verdict].format(result.oracle))
    if result.advice:
        say(result.advice)
    if result.compared_with_itself:
        say(
            f"The converter of {quoted(result.compared_with_itself)} was compared with itself (reference=True), which "
            "cannot show a mistake in it. For that, give it a separate reference, or pass outputs with --expected."
        )
    if first := result.divergence:
        say(f"The first node to differ is {first.node!r} ({first.operator}), in {first.output.name!r}:")
        say(f"  {first.output.problem}")
    elif result.verdict is Verdict.MISMATCH:
        say("No single node was found to be at fault.")


def _print_reference(agreements: list[Agreement]) -> None:
    say("Against the reference")
    rows = [["", "", "error", "cosine", "top-1", "top-5"]]
    for one in agreements:
        for side, near in (("engine", one.engine), ("oracle", one.oracle)):
            figures = ((near.error, ".1e"), (near.cosine, ".5f"), (near.top_1, ".1%"), (near.top_5, ".1%"))
            rows.append([one.name, side, *("" if x is None else format(x, form) for x, form in figures)])
    print_table(rows)
