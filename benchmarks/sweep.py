"""Small architectures from torchvision, timm and transformers, from both exporters, through both parsers.

A plain builder makes one engine, which runs at two shapes against onnxruntime, with TF32 off. Without a GPU, the CPU
evaluator gives the values.
With `--fp16` TF32 is on, and an export that misses the wider tolerance is compared with torch's own float16.
Each verdict is appended to a file as it comes, and a second run goes on from there. Exits with 1 if ours is wrong.
"""

import argparse
import collections
import contextlib
import fnmatch
import functools
import json
import logging
import os
import pickle
import sys
import time
from pathlib import Path

import numpy as np
import sweep_transformers
import sweep_vision
from accuracy import profile_for
from latency import stock_network
from sweep_export import export, in_torch_float16, save_expected
from zoo import CACHE, print_header, print_row

from onnx2trt_py.backend.api import is_rtx, module_of
from onnx2trt_py.backend.log import log
from onnx2trt_py.engine.gpu import find_gpu
from onnx2trt_py.engine.plan import Plan
from onnx2trt_py.engine.runtime.execution import Execution, RunOptions
from onnx2trt_py.engine.runtime.runner import run_on_arrays
from onnx2trt_py.engine.tf32 import without_tf32
from onnx2trt_py.evaluator.compare import relative_error
from onnx2trt_py.importer.converter_sources import load_converters
from onnx2trt_py.testing.conformance.workers import Death, run_isolated
from onnx2trt_py.testing.execution import run_on_cpu

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from plain_builder import build_plainly, parse

ARCHITECTURES = {one.name: one for one in (*sweep_vision.ARCHITECTURES, *sweep_transformers.ARCHITECTURES)}
EXPORTS = [f"{name}:{exporter}" for name in ARCHITECTURES for exporter in ("torchscript", "dynamo")]
PARSERS = ("ours", "stock")
TOLERANCE = 1e-4  # Of each output's relative error.
FP16_TOLERANCE = 2e-2
LIKE_TORCH = 2  # Two computations in float16 round differently, so their errors agree only within such a factor.
LEAST_RESPONSE = 10 * TOLERANCE  # Other inputs must change an output by this much, or a match would prove little.
# The verdict on an attempt that stops in each stage. The first two stages are no parser's.
STOPS = {
    "export": "not exported",
    "onnxruntime": "no expected values",
    "import": "refused",
    "build": "not built",
    "run": "not run",
    "torch": "wrong",
}
UNCOUNTED = (STOPS["export"], STOPS["onnxruntime"])


def in_expected_order(found, expected):
    """Detections whose scores differ by a rounding error may swap places. The boxes come first."""
    ours, theirs = next(iter(found.values())), next(iter(expected.values()))
    if ours.shape != theirs.shape or not len(ours):
        return found
    columns = [name for name in expected if expected[name].ndim <= 2 and found[name].shape == expected[name].shape]
    ours, theirs = (np.column_stack([side[name] for name in columns]) for side in (found, expected))
    order = abs(theirs[:, None] - ours).max(-1).argmin(1)
    return {name: array[order] for name, array in found.items()} if len(set(order)) == len(order) else found


def error_of(found, expected):
    """For integers, the share that differs."""
    if found.shape != expected.shape:
        return np.inf
    if expected.dtype.kind == "f":
        return relative_error(found, expected)
    return float(np.mean(found != expected)) if found.size else 0.0


def largest_error(architecture, outcomes, cases, *, exact_integers=False):
    """Over the outputs at both shapes, with that output's name."""
    errors = []
    for results, (_, expected) in zip(outcomes, cases, strict=True):
        found = {output: results[output] for output in expected}
        if architecture.task == "detection" and architecture.name.startswith("torchvision"):
            found = in_expected_order(found, expected)
        for output, array in expected.items():
            error = error_of(found[output], array)
            errors.append((np.inf if error and exact_integers and array.dtype.kind != "f" else error, output))
    return max(errors)


def on_gpu(engine, feeds, folder):
    """Compiling kernels is most of the sweep's time, so each worker keeps those of its earlier engines."""
    cache = folder / f"kernels-{os.getpid()}.cache" if is_rtx(engine.trt) else None
    execution = Execution(engine, RunOptions("NONE", runtime_cache=cache))
    results = [run_on_arrays(execution, execution.signature.bindings.to_network(feed)) for feed in feeds]
    execution.save_cache()
    return results


def stages(name, parser, folder, record, *, fp16):
    """Yields the name of each stage before it starts, and fills in the record."""
    architecture, exporter = ARCHITECTURES[name.split(":")[0]], name.split(":")[1]
    path = folder / f"{name.replace('/', '-').replace(':', '-')}.onnx"
    if not (description := path.with_suffix(".json")).exists():
        yield "export"
        exported = export(architecture, exporter, path)
        yield "onnxruntime"
        description.write_text(json.dumps(save_expected(exported, path)))
    record |= json.loads(description.read_text())
    cases = pickle.loads(path.with_suffix(".pickle").read_bytes())
    yield "import"
    network = parse(path, precision="fp16" if fp16 else None) if parser == "ours" else stock_network(path)
    yield "build"
    plan = build_plainly(network, profile_for([feed for feed, _ in cases]))
    yield "run"
    gpu = find_gpu(trt := module_of(network))
    record["device"] = gpu.name if gpu.usable else "CPU evaluator"
    feeds = [feed for feed, _ in cases]
    outcomes = on_gpu(Plan(trt, plan), feeds, folder) if gpu.usable else [run_on_cpu(network, f) for f in feeds]
    record["error"], output = largest_error(architecture, outcomes, cases, exact_integers=not fp16)
    record["verdict"] = "right" if record["error"] <= (FP16_TOLERANCE if fp16 else TOLERANCE) else "wrong"
    if record["verdict"] == "wrong":
        record["detail"] = f"output {output!r} is off by {record['error']:.1e}"
    if record["verdict"] == "wrong" and fp16:
        yield "torch"
        theirs = (
            dict(zip(cases[0][1], one, strict=True))
            for one in in_torch_float16(architecture, exporter, record["varied"])
        )
        record["torch"], _ = largest_error(architecture, theirs, cases)
        record["detail"] += f", and torch's float16 by {record['torch']:.1e}"
        if record["error"] <= LIKE_TORCH * record["torch"]:
            record["verdict"] = "like torch"


def attempt(name, enter, *, parser, folder, fp16):
    log.setLevel(logging.ERROR)
    record, starts = {}, {}
    try:
        with contextlib.nullcontext() if fp16 else without_tf32():
            for stage in stages(name, parser, folder, record, fp16=fp16):
                starts[stage] = time.process_time()
                enter(stage)
    except Exception as error:  # Whatever the stage's library raises is the result.
        cause = error.__cause__ if stage == "export" and error.__cause__ else error
        record |= {"verdict": STOPS[stage], "detail": " ".join(f"{type(cause).__name__}: {cause}".split())[:500]}
    seconds = np.diff([*starts.values(), time.process_time()]).round(1).tolist()
    return record | {"seconds": dict(zip(starts, seconds, strict=True))}


def note(results, name, parser, record):
    with results.open("a") as file:
        file.write(json.dumps({"name": name, "parser": parser} | record) + "\n")


def pending(options, architecture):
    """The attempts that have no verdict yet. An export that failed for one parser is not tried for the other."""
    for name in (name for name in options.names if name.startswith(f"{architecture}:")):
        for parser in options.parsers:
            records = {side: read(options.results, side).get(name) for side in PARSERS}
            if not records[parser] and not any(one and one["verdict"] in UNCOUNTED for one in records.values()):
                yield name, parser


def job(architecture, enter, *, options):
    """An architecture's engines share most kernels, so one worker takes them all. Tells whether it must stop."""
    if options.converters:
        load_converters(options.converters)
    for name, parser in pending(options, architecture):
        announced = functools.partial(announce, enter, name, parser)
        record = attempt(name, announced, parser=parser, folder=options.exports, fp16=options.fp16)
        note(options.results, name, parser, record)
        if record["verdict"] == STOPS["run"]:  # Some errors of the GPU last as long as the process.
            return True
    return False


def announce(enter, *words):
    enter(" ".join(words))


def sweep(options):
    architectures = list(dict.fromkeys(name.split(":")[0] for name in options.names))
    work, limits = functools.partial(job, options=options), {"workers": options.workers, "timeout": options.timeout}
    while left := [architecture for architecture in architectures if any(pending(options, architecture))]:
        for architecture, end in run_isolated(work, left, **limits, taints=bool):
            print(architecture, file=sys.stderr, flush=True)
            if isinstance(end, Death):
                if end.stage == "start":
                    sys.exit(f"a worker did not start: {end.last_words}")
                name, parser, stage = end.stage.split()
                verdict = STOPS[stage] if STOPS[stage] in UNCOUNTED else "hung" if end.timed_out else "crashed"
                note(options.results, name, parser, {"verdict": verdict, "detail": f"{stage}: {end.last_words[:500]}"})


def read(results, parser):
    """The last verdict on each export."""
    records = map(json.loads, results.read_text().splitlines() if results.exists() else [])
    return {record["name"]: record for record in records if record["parser"] == parser}


def report(names, ours, stock):
    counted = [name for name in names if name in ours and ours[name]["verdict"] not in UNCOUNTED]
    verdicts = [collections.Counter(side[n]["verdict"] for n in names if n in side) for side in (ours, stock)]
    print_header("Verdict", "Ours", "Stock")
    for verdict in sorted(verdicts[0] | verdicts[1]):
        print_row(verdict, *(side[verdict] for side in verdicts))
    print()
    print_header("Task", "Exports", "Ours right", "Stock right")
    tasks = collections.defaultdict(list)
    for name in counted:
        tasks[ARCHITECTURES[name.split(":")[0]].task].append(name)
    for task, group in [*tasks.items(), ("all", counted)]:
        right = (sum(side.get(name, {}).get("verdict") == "right" for name in group) for side in (ours, stock))
        print_row(task, len(group), *right)
    print()
    print_header("Export", "Ours", "Cause", "Stock")
    for name in counted:
        if ours[name]["verdict"] != "right":
            peer = stock.get(name, {})
            error = f" ({peer['error']:.1e})" if "error" in peer else ""
            print_row(name, ours[name]["verdict"], ours[name]["detail"], peer.get("verdict", "") + error)
    print("\nAt one shape only:", *(name for name in counted if ours[name].get("varied") == []))
    print("Barely responding:", *(name for name in counted if ours[name].get("response", 1) < LEAST_RESPONSE))


def main():
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("patterns", nargs="*", default=["*"], metavar="EXPORT", help="such as 'timm/*:dynamo'")
    arguments.add_argument("--parsers", nargs="*", choices=PARSERS, default=PARSERS)
    arguments.add_argument("--fp16", action="store_true", help="with our parser alone; give it a file of its own")
    arguments.add_argument("--results", type=Path, default=Path("sweep.jsonl"))
    arguments.add_argument("--exports", type=Path, default=CACHE / "sweep", help="the folder that keeps the exports")
    arguments.add_argument("--converters", metavar="FILE", help="such as examples/short_sums.py")
    arguments.add_argument("--workers", type=int, default=1)
    arguments.add_argument("--timeout", type=float, default=300, help="in seconds, for each stage")
    options = arguments.parse_args()
    options.parsers = ["ours"] if options.fp16 else options.parsers
    options.exports.mkdir(parents=True, exist_ok=True)
    names = options.names = list(dict.fromkeys(n for one in options.patterns for n in fnmatch.filter(EXPORTS, one)))
    sweep(options)
    ours = read(options.results, "ours")
    report(names, ours, read(options.results, "stock"))
    return any(ours[name]["verdict"] == "wrong" for name in names if name in ours)


if __name__ == "__main__":
    sys.exit(main())
