"""The report of an import in 16 bits, of the quantizer, and on the kernels of quantized products."""

from __future__ import annotations

from typing import Any

from onnx2trt_py.cli.output import print_table, say
from onnx2trt_py.emit.record import CalibrationReport, PrecisionReport
from onnx2trt_py.inspection.quantized import QuantizedProducts

_NAMES_SHOWN = 3


def precision_fields(report: PrecisionReport | None) -> dict[str, Any]:
    """For the JSON of a command. `keep_fp32` gives the same import with no samples and no search."""
    if report is None:
        return {}
    fields = {"type": report.precision, "nodes": len(report.narrowed), "float32": report.by_reason()}
    return {"precision": fields | {"keep_fp32": list(report.chosen), "ranges_measured": report.ranges_measured}}


def print_precision(report: PrecisionReport | None) -> None:
    if report is None:
        return
    groups = report.by_reason()
    say(f"{len(report.narrowed)} node(s) compute in {report.precision}, and {sum(map(len, groups.values()))} in fp32.")
    _print_groups(groups)


def print_calibration(report: CalibrationReport | None) -> None:
    if report is None:
        return
    done = f"Quantized {len(report.quantized)} product(s) to {report.type.upper()}"
    say(f"{done}, with {report.share:.0%} of the weights' multiplications, and left {len(report.skipped)}.")
    groups: dict[str, list[str]] = {}
    for name, reason in report.skipped.items():
        groups.setdefault(reason, []).append(name)
    _print_groups(groups)
    if report.errors:
        judges = f"{report.held_out} other(s)" if report.held_out else "the same one"
        say(f"Calibrated on {report.calibrated_on} sample(s). The largest error against float32, on {judges}:")
        print_table((name, f"{error:.2g}") for name, error in report.errors.items())
    elif report.quantized:
        say("The error was not measured.")
    if report.unmatched:
        say(f"{len(report.unmatched)} name(s) in the table match no tensor:")
        print_table([name] for name in report.unmatched)


def print_products(report: QuantizedProducts | None) -> None:
    if report is None:
        return
    count = f"{sum(one.in_8_bits for one in report.products)} of {len(report.products)} quantized product(s)"
    source = "the engine's list of kernels" if report.from_plan else "the rules that TensorRT-RTX follows for Ada"
    say(f"{count} run in 8 bits, by {source}.")
    groups: dict[str, list[str]] = {}
    for one in report.products:
        if one.why_not:
            groups.setdefault(one.why_not, []).append(one.node)
        if one.stray_conversions:
            groups.setdefault("a kernel of its own converts a factor in each run", []).append(one.node)
    _print_groups(groups)


def _print_groups(groups: dict[str, list[str]]) -> None:
    print_table(
        (len(names), reason, " ".join([*names[:_NAMES_SHOWN], "..."][: len(names)])) for reason, names in groups.items()
    )
