"""Composed operators at real sizes on the GPU: ours by two routes, the stock parser's and eager torch, side by side.

Latency is the median by CUDA events, without copies to and from the host, and with TF32 allowed on every side. Every
result is compared with onnxruntime's. Exits with 1 if ours or torch's differs.
"""

import argparse
import contextlib
import json
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import torch
from operator_cases import CASES, CORE, make_case
from zoo import print_header, print_row

import onnx2trt_py
from onnx2trt_py.backend.loading import load_backend, new_network
from onnx2trt_py.backend.log import logger_of
from onnx2trt_py.compiler.builder.building import build_plan
from onnx2trt_py.engine.plan import Plan
from onnx2trt_py.engine.runtime.layer_times import time_layers
from onnx2trt_py.engine.runtime.runner import Runner
from onnx2trt_py.testing.compare import mismatch
from onnx2trt_py.testing.oracle import run_oracle

WARM_UP, RUNS, ROUNDS = 3, 7, 5


@dataclass
class Side:
    """One way to a case's result."""

    time_once: object = None
    problem: str | None = None
    runner: Runner | None = None
    seconds_to_first: float | None = None
    milliseconds: float | None = None


def difference(results, expected, tolerance):
    pairs = zip(results, expected.values(), strict=True)
    problems = (mismatch(one, right, rtol=0, atol=tolerance * float(np.abs(right).max())) for one, right in pairs)
    return next(filter(None, problems), None)


def engine_side(plan, case, expected):
    start = time.perf_counter()
    runner = Runner(Plan(load_backend(), plan), specialize=True)
    results = runner.run(case.feeds)
    seconds = time.perf_counter() - start
    return Side(runner.time_again, difference(map(results.get, expected), expected, case.tolerance), runner, seconds)


def torch_side(case, expected):
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))

    def time_once():
        start.record()
        case.in_torch()
        end.record()
        end.synchronize()
        return start.elapsed_time(end)

    results = case.in_torch()
    results = case.as_outputs(*results) if isinstance(results, tuple) else case.as_outputs(results)
    return Side(time_once, difference(results, expected, case.torch_tolerance or case.tolerance))


def our_plan(case, folder):
    """And its profiles."""
    engine = onnx2trt_py.build(case.model, opt_shapes=case.largest, max_shapes=case.largest, self_check=False)
    engine.save(folder / "plan")
    return (folder / "plan").read_bytes(), engine.profiles


def parsers_plan(case, profiles):
    """Through `OnnxParser`, which does not see the profiles."""
    trt = load_backend()
    network = new_network(trt)
    parser = onnx2trt_py.OnnxParser(network, logger_of(trt))
    if not parser.parse(case.model):
        raise onnx2trt_py.Onnx2TrtError(str(parser.get_error(0)))
    return bytes(build_plan(network, profiles))


def stock_side(case, profiles, folder, expected):
    onnx.save(case.model, folder / "model.onnx")
    (folder / "profiles.json").write_text(json.dumps(profiles))
    files = (folder / name for name in ("model.onnx", "profiles.json", "stock"))
    command = [sys.executable, Path(__file__).with_name("stock_build.py"), *files]
    if subprocess.run(command, capture_output=True, check=False).returncode == 0:
        with contextlib.suppress(onnx2trt_py.Onnx2TrtError):
            return engine_side((folder / "stock").read_bytes(), case, expected)
    return Side(problem="fails")


def time_in_turns(sides):
    times = [[] for _ in sides]
    for _ in range(ROUNDS):
        for side, own in zip(sides, times, strict=True):
            own += [side.time_once() for _ in range(WARM_UP + RUNS)][WARM_UP:]
    for side, own in zip(sides, times, strict=True):
        side.milliseconds = statistics.median(own)


def measure(case, with_stock=True):
    """Ours through `build` and through `OnnxParser`, the stock parser's, and torch's."""
    expected = run_oracle(case.model, case.feeds)[1]
    with tempfile.TemporaryDirectory() as folder:
        plan, profiles = our_plan(case, Path(folder))
        ours, theirs = engine_side(plan, case, expected), torch_side(case, expected)
        stock = stock_side(case, profiles, Path(folder), expected) if with_stock else Side()
    parsed = engine_side(parsers_plan(case, profiles), case, expected)
    time_in_turns([side for side in (ours, parsed, stock, theirs) if side.time_once])
    return ours, parsed, stock, theirs


def describe_stock(stock, ours):
    if stock.milliseconds is None:
        return stock.problem or ""
    verdict = "wrong" if stock.problem else f"{ours.milliseconds / stock.milliseconds:.2f}"
    return f"{stock.milliseconds:.3f} ({verdict})"


def print_case(name, ours, parsed, stock, theirs):
    print_row(
        name,
        f"{ours.milliseconds:.3f}",
        f"{parsed.milliseconds:.3f}",
        describe_stock(stock, ours),
        f"{theirs.milliseconds:.3f}",
        f"{ours.milliseconds / theirs.milliseconds:.1f}",
        f"{ours.runner.execution.engine.device_memory_size_v2 / 2**20:.1f}",
        f"{ours.seconds_to_first:.1f}",
        ours.problem or parsed.problem or (f"torch: {theirs.problem}" if theirs.problem else "right"),
    )


def print_layers(runner):
    for group in time_layers(runner.execution, RUNS):
        print(f"    {group.milliseconds:.4f} {' '.join(group.layers)}", flush=True)


def main():
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("names", nargs="*", metavar="CASE", help=f"default: all of {', '.join(CASES)}")
    arguments.add_argument("--scale", type=float, default=1, help="multiplies each case's work, as in 0.1 or 10")
    arguments.add_argument("--no-stock", action="store_true", help="leaves the stock parser out")
    arguments.add_argument("--layers", action="store_true", help="lists the milliseconds of each of our kernels")
    options = arguments.parse_args()
    if unknown := set(options.names) - set(CASES):
        arguments.error(f"there is no case {', '.join(sorted(unknown))}")
    if not torch.cuda.is_available():
        arguments.error("torch finds no GPU")
    torch.set_grad_enabled(False)
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = True
    print_header(
        "Case",
        "Ours, ms",
        "`OnnxParser`, ms",
        "Stock, ms (ours / stock)",
        "torch, ms",
        "Ours / torch",
        "Scratch, MiB",
        "First result, s",
        "Check",
    )
    ratios, failures = {}, 0
    for name in options.names or CASES:
        try:
            ours, parsed, stock, theirs = measure(make_case(name, options.scale), not options.no_stock)
        except onnx2trt_py.Onnx2TrtError as error:
            failures += 1
            print_row(name, *[""] * 7, " ".join(str(error).split()))
            continue
        failures += bool(ours.problem or parsed.problem or theirs.problem)
        ratios[name] = [side.milliseconds / theirs.milliseconds for side in (ours, parsed)]
        print_case(name, ours, parsed, stock, theirs)
        if options.layers:
            print_layers(ours.runner)
    if ratios.keys() >= CORE.keys():
        built, parsed = map(statistics.geometric_mean, zip(*map(ratios.get, CORE), strict=True))
        print(f"\nOurs / torch over the first {len(CORE)} cases, geometric mean: {built:.2f}; parser: {parsed:.2f}")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
