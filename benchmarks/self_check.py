"""What the self-check of `build` catches, repairs, wrongly blames and costs. It needs a GPU.

faults: each reproducer of a wrong value, with its workaround off. onnxruntime judges the engine before and after.
fuzz, sweep: right graphs in float32 and with fp16. Any alarm is listed. `--exports` holds what sweep.py has exported.
race: ResNet-50 at batch 1 without the workaround for its race. time: what the check adds to ResNet-50 and BERT.
Each result is appended to a file as it comes, and a second run goes on from there. Time with `--workers 1`.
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
import random
import sys
import time
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
from accuracy import profile_for
from zoo import CACHE, MODELS, print_header, print_row

from onnx2trt_py.backend.log import log
from onnx2trt_py.backend.quirks import Harm, Quirk
from onnx2trt_py.bindings.profiles import bounds_of
from onnx2trt_py.compiler.builder.refittable import build_with_note
from onnx2trt_py.compiler.compile import compile
from onnx2trt_py.compiler.importing import Source, import_for_build, import_model
from onnx2trt_py.compiler.self_check import gpu_process
from onnx2trt_py.compiler.self_check.check import Built, Checker, Miscompiled
from onnx2trt_py.engine.runtime.execution import Execution, RunOptions
from onnx2trt_py.engine.runtime.runner import run_on_arrays
from onnx2trt_py.engine.signature import Signature
from onnx2trt_py.errors import Onnx2TrtError
from onnx2trt_py.evaluator.compare import relative_error
from onnx2trt_py.settings.record import Settings
from onnx2trt_py.testing.conformance.workers import Death, run_isolated
from onnx2trt_py.testing.execution import around

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from fuzz.steps import draw
from reproducers import REPRODUCERS

PRECISIONS = {"float32": None, "fp16": "fp16"}
MOST_KERNEL_BYTES = 8 << 20  # Each check reads and writes the whole runtime cache twice.
SHAPES = {
    "resnet50": {"min_shapes": "pixel_values:1x3x224x224", "opt_shapes": "pixel_values:1x3x224x224"}
    | {"max_shapes": "pixel_values:8x3x224x224"},
    "bert": {"opt_shapes": "*:1x128", "max_shapes": "*:8x128"},
}


@functools.cache
def shared_gpu():
    """A worker keeps its process and its kernels, and builds by itself, which spares most of the time."""
    return gpu_process.GpuProcess(Settings())


def build(source, settings):
    start, model = time.perf_counter(), source.load(settings)
    network, profiles = import_for_build(model, settings)
    content = build_with_note(network, profiles, settings, model)
    return Built(settings, network, Signature.of_network(network, profiles), content, time.perf_counter() - start)


def check(source, built, samples=()):
    """The engine that a build would give, if any, and the report."""
    settings = replace(built.settings, samples=samples)
    with Checker(source, source.load(settings), settings, None, shared_gpu()) as checker:
        try:
            built, report = checker.checked(built, functools.partial(build, source))
        except Miscompiled as error:
            return None, {"outcome": "failed", "detail": str(error)}
    return built, {"outcome": "repaired" if report.repair else report.checked} | asdict(report)


@contextlib.contextmanager
def without_workarounds(*quirks):
    """Also in the process that builds the trials."""
    prepare, names = gpu_process._prepare, [quirk.name for quirk in quirks]

    def prepare_without(backend, notify):
        from onnx2trt_py.backend import quirks

        quirks._forced.update({quirks.Quirk[name]: False for name in names})
        logging.disable()

    gpu_process._prepare = prepare_without
    with contextlib.ExitStack() as stack:
        stack.callback(setattr, gpu_process, "_prepare", prepare)
        for quirk in quirks:
            stack.enter_context(quirk.forced(on=False))
        yield


def faults(name):
    shared_gpu.cache_clear()  # Its process must start without the workaround.
    case = REPRODUCERS[Quirk[name]]
    source, feeds = Source(case.model()), {name: np.asarray(x) for name, x in case.feeds.items()}
    if not case.is_race:
        os.environ["NVIDIA_TF32_OVERRIDE"] = "0"  # The reproducers' tolerances are float32's.

    def problem(built):
        turns = [{name: -x for name, x in feeds.items()}, feeds] if case.is_race else [feeds]
        shared_gpu().load(source, built.settings, 30, built.content)
        runs = shared_gpu().run(gpu_process.Work(turns, case.is_race))
        return (runs.failure and runs.failure.reason) or next(filter(None, map(case.mismatch, runs.results[-1])), None)

    with without_workarounds(Quirk[name], *(Quirk[other] for other in case.hidden_by)):
        network = import_model(source.model)
        first = around(network, [feeds], lambda profile: build(source, Settings(profiles=[bounds_of(profile)])))
        if not (before := problem(first)):
            return {"outcome": "not shown"}
        for samples in ((), (feeds,)):
            built, record = check(source, first, samples)
            if built is None or not (after := problem(built)):
                return record | {"before": before, "needs_samples": bool(samples)}
    return record | {"outcome": "missed", "before": before, "after": after}


def right_graph(model, profile, precision, samples=()):
    source = Source(model)
    built = build(source, Settings(precision=PRECISIONS[precision], profiles=[bounds_of(profile)]))
    return check(source, built, samples)[1]


def fuzz(seed, precision):
    case = draw(int(seed))
    return right_graph(case.model, case.profile(), precision, case.feeds)


def sweep(path, precision):
    cases = pickle.loads(Path(path).with_suffix(".pickle").read_bytes())
    return right_graph(path, profile_for([feed for feed, _ in cases]), precision)


def started(plan, feeds):
    execution = Execution(plan, RunOptions("EAGER", cuda_graphs=True))
    return execution, run_on_arrays(execution, execution.signature.bindings.to_network(feeds))


def milliseconds(execution):
    with execution.device.turn():
        return float(np.median([execution.device.milliseconds(execution.enqueue) for _ in range(300)]))


def race():
    path, (feeds, _) = MODELS["resnet50"].path(random_weights=True), MODELS["resnet50"].feeds()
    settings = Settings.of({"shapes": {name: x.shape for name, x in feeds.items()}})
    with without_workarounds(Quirk.EARLY_ADDEND):
        repaired = compile(path, settings)
    usual = compile(path, replace(settings, self_check=False))
    (ours, found), (theirs, expected) = (started(one.plan, feeds) for one in (repaired, usual))
    times = np.min([[milliseconds(one) for one in (ours, theirs)] for _ in range(3)], 0).tolist()
    error = max(relative_error(found[name], expected[name]) for name in expected)
    outcome = "repaired" if repaired.self_check.repair else "not shown"
    return {"outcome": outcome, "ms": times, "ratio": times[0] / times[1], "error": error} | asdict(repaired.self_check)


def cost(name, precision):
    model = MODELS[name]
    compiled = compile(
        model.path(random_weights=True), Settings.of(SHAPES[name] | {"precision": PRECISIONS[precision]})
    )
    ports, (profile,) = compiled.signature.bindings.inputs, compiled.signature.profiles
    start = time.perf_counter()
    execution = Execution(compiled.plan, RunOptions("NONE"))
    run_on_arrays(execution, {port.name: np.ones(profile[port.name].opt, port.dtype) for port in ports})
    first_call, report = time.perf_counter() - start, compiled.self_check
    return {"outcome": report.checked, "first_call": first_call, "added": report.seconds - first_call} | asdict(report)


PARTS = {"faults": faults, "race": race, "time": cost, "fuzz": fuzz, "sweep": sweep}


def groups_of(part, options):
    """Compiling kernels is most of the time, so the items that share theirs go to one worker together."""
    if part == "faults":
        return [[[part, quirk.name]] for quirk in REPRODUCERS if quirk.harm is Harm.VALUES]
    if part == "race":
        return [[[part]]]
    if part == "time":
        return [
            [[part, name, precision]] for name in fnmatch.filter(SHAPES, options.pattern) for precision in PRECISIONS
        ]
    if part == "fuzz":
        seeds = range(options.first_seed, options.first_seed + options.graphs)
        return [[[part, str(seed), precision] for precision in PRECISIONS] for seed in seeds]
    architectures = collections.defaultdict(list)
    for path in sorted(options.exports.glob(f"{options.pattern}.pickle")):
        items = [[part, str(path.with_suffix(".onnx")), precision] for precision in PRECISIONS]
        architectures[path.stem.rpartition("-")[0]] += items
    return random.Random(0).sample([*architectures.values()], len(architectures))  # A run may be cut short.


def measure(item):
    (part, *arguments), start = item, time.perf_counter()
    try:
        record = PARTS[part](*arguments)
    except Miscompiled as error:
        record = {"outcome": "failed", "detail": str(error)}
    except Onnx2TrtError as error:
        record = {"outcome": "not built", "detail": str(error)[:300]}
    return record | {"item": item, "wall": round(time.perf_counter() - start, 1)}


def job(group, enter, *, results):
    """Tells whether the worker must end, since the next item would find its kernels or lack a workaround."""
    log.setLevel(logging.ERROR)
    for item in (items := json.loads(group)):
        enter(json.dumps(item))
        note(results, measure(item))
    if not is_listed(items[0]) and (file := shared_gpu()._kernels).exists() and file.stat().st_size > MOST_KERNEL_BYTES:
        file.unlink()
    return is_listed(items[0])


def is_listed(item):
    return item[0] not in ("fuzz", "sweep")


def note(results, record):
    with results.open("a") as file:
        file.write(json.dumps(record, default=str) + "\n")


def read(results):
    return [*map(json.loads, results.read_text().splitlines())] if results.exists() else []


def report(records):
    counts = collections.defaultdict(collections.Counter)
    for record in records:
        counts[" ".join(record["item"][::2])][record["outcome"]] += 1
    print_header("Part", "Outcomes")
    for part, outcomes in counts.items():
        print_row(part, ", ".join(f"{count} {outcome}" for outcome, count in outcomes.most_common()))
    print()
    print_header("Item", "Outcome", "Seconds", "Detail")
    for record in records:
        if is_listed(record["item"]) or record["outcome"] in ("repaired", "failed", "died"):
            shown = {key: record[key] for key in ("needs_samples", "ratio", "added", "detail") if record.get(key)}
            detail = " ".join(str(shown | (record.get("repair") or {})).split())[:300]
            print_row(" ".join(record["item"]), record["outcome"], f"{record.get('seconds', 0):.1f}", detail)


def main():
    arguments = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    arguments.add_argument("parts", nargs="*", default=list(PARTS), metavar="PART", help=", ".join(PARTS))
    arguments.add_argument("--results", type=Path, default=Path("self_check.jsonl"))
    arguments.add_argument("--exports", type=Path, default=CACHE / "sweep")
    arguments.add_argument("--pattern", default="*", help="of the exports' file names, or of the models that are timed")
    arguments.add_argument("--graphs", type=int, default=500)
    arguments.add_argument("--first-seed", type=int, default=0)
    arguments.add_argument("--workers", type=int, default=15)
    arguments.add_argument("--timeout", type=float, default=900, help="in seconds, for each item")
    options = arguments.parse_args()
    done = [record["item"] for record in read(options.results)]
    groups = ([x for x in group if x not in done] for part in options.parts for group in groups_of(part, options))
    work = functools.partial(job, results=options.results)
    limits = {"workers": options.workers, "timeout": options.timeout}
    for group, end in run_isolated(work, map(json.dumps, filter(None, groups)), **limits, taints=bool):
        if isinstance(end, Death):
            item = json.loads(group)[0] if end.stage == "start" else json.loads(end.stage)
            note(options.results, {"item": item, "outcome": "died", "detail": end.last_words})
    report(read(options.results))


if __name__ == "__main__":
    main()
