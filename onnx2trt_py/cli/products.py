"""The report on a model's quantized products."""

from __future__ import annotations

from collections import defaultdict

from onnx2trt_py.cli.output import print_table, say
from onnx2trt_py.inspection.quantized import QuantizedProducts

_NAMES_SHOWN = 3


def print_products(report: QuantizedProducts | None) -> None:
    if report is None:
        return
    count = f"{sum(one.in_8_bits for one in report.products)} of {len(report.products)} quantized product(s)"
    source = "the engine's list of kernels" if report.from_plan else "the rules that TensorRT-RTX follows for Ada"
    say(f"{count} run in 8 bits, by {source}.")
    groups = defaultdict(list)
    for one in report.products:
        if one.why_not:
            groups[one.why_not].append(one.node)
        if one.stray_conversions:
            groups["a kernel of its own converts a factor in each run"].append(one.node)
    print_table(
        (len(names), reason, " ".join([*names[:_NAMES_SHOWN], "..."][: len(names)])) for reason, names in groups.items()
    )
