"""Shows which of TensorRT's faults the installed release still has: `python tests/reproduce.py [NAME ...]`.

Each reproducer is built, and run if there is a GPU, with its workaround and without. Some faults crash or hang, so each
attempt has a process of its own.
"""

import multiprocessing
import os
import sys
from contextlib import ExitStack

from reproducers import REPRODUCERS

from onnx2trt_py.backend.loading import describe_backend, load_backend
from onnx2trt_py.backend.quirks import Quirk
from onnx2trt_py.compiler.builder.building import build_plan
from onnx2trt_py.compiler.builder.refittable import build_with_note
from onnx2trt_py.compiler.importing import import_model
from onnx2trt_py.engine.gpu import find_gpu
from onnx2trt_py.engine.plan import Plan
from onnx2trt_py.engine.runtime.execution import Execution, RunOptions
from onnx2trt_py.engine.runtime.runner import run_on_arrays
from onnx2trt_py.errors import Onnx2TrtError
from onnx2trt_py.model.reader import load_model
from onnx2trt_py.settings.record import Settings
from onnx2trt_py.testing.execution import around, build_for, run_on_gpu

SOUND = ("is right", "builds")
_SECONDS, _CONTEXTS = 20, 4
_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload(["reproducers", "onnx2trt_py.testing"])


def verdict(quirk, case, *, workaround):
    """What becomes of the reproducer, in a few words."""
    answers, channel = _processes.Pipe(duplex=False)
    process = _processes.Process(target=_report, args=(channel, quirk.name, case, workaround))
    process.start()
    channel.close()
    seconds = _SECONDS * (_CONTEXTS if case.is_race else 1)
    try:
        return answers.recv() if answers.poll(seconds) else f"takes over {seconds} s"
    except EOFError:
        return "crashes"
    finally:
        process.kill()
        process.join()


def _report(channel, name, case, workaround):
    if case.is_race:
        os.environ.pop("NVIDIA_TF32_OVERRIDE", None)
    try:
        with ExitStack() as switches:
            switches.enter_context(Quirk[name].forced(on=workaround))
            for other in case.hidden_by:
                switches.enter_context(Quirk[other].forced(on=workaround))
            channel.send(_attempt(import_model(case.model(), Settings.of(case.settings)), case))
    except Onnx2TrtError as error:
        channel.send(f"fails: {' '.join(str(error).split())[:200]}")


def _attempt(network, case):
    if case.refittable:
        plan = build_with_note(network, [], Settings(refit=True), load_model(case.model()))
    else:
        plan = (_build_with_tf32 if case.is_race else build_for)(network, case.feeds)
    if not find_gpu(load_backend()).usable:
        return "builds"
    runs = _repeated(plan, case.feeds) if case.is_race else [run_on_gpu(network, plan, case.feeds)]
    problem = next(filter(None, map(case.mismatch, runs)), None)
    return f"is wrong: {problem}" if problem else "is right"


def _build_with_tf32(network, feeds):
    return around(network, [feeds], lambda profile: build_plan(network, [profile]))


def _repeated(plan, feeds):
    for _ in range(_CONTEXTS):
        execution = Execution(Plan(load_backend(), plan), RunOptions("EAGER", cuda_graphs=True))
        for _ in range(5):
            run_on_arrays(execution, {name: -array for name, array in feeds.items()})  # So that stale values are wrong.
            yield run_on_arrays(execution, feeds)


if __name__ == "__main__":
    print(describe_backend(load_backend()))
    for quirk in [Quirk[name] for name in sys.argv[1:]] or REPRODUCERS:
        plain, mended = (verdict(quirk, REPRODUCERS[quirk], workaround=on) for on in (False, True))
        print(f"{quirk.name:26} with the workaround it {mended}; without, it {plain}", flush=True)
