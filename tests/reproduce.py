"""Shows which of TensorRT's faults the installed release still has: `python tests/reproduce.py [NAME ...]`.

Each reproducer is built, and run if there is a GPU, with its workaround and without. Some faults crash or hang, so each
attempt has a process of its own.
"""

import multiprocessing
import sys
from contextlib import ExitStack
from functools import partial

from reproducers import REPRODUCERS

from onnx2trt_py.backend.loading import describe_backend, load_backend
from onnx2trt_py.backend.quirks import Quirk
from onnx2trt_py.deploy.compression import Compression
from onnx2trt_py.deploy.refit import build_refittable
from onnx2trt_py.engine.builder.compile import build_plan
from onnx2trt_py.engine.builder.config import BuildOptions
from onnx2trt_py.engine.gpu import find_gpu
from onnx2trt_py.engine.importing import ImportOptions, import_model
from onnx2trt_py.errors import Onnx2TrtError
from onnx2trt_py.testing.execution import build_for, run_on_gpu

SOUND = ("is right", "builds")
_SECONDS = 20
_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload(["reproducers", "onnx2trt_py.testing"])


def verdict(quirk, case, *, workaround):
    """What becomes of the reproducer, in a few words."""
    answers, channel = _processes.Pipe(duplex=False)
    process = _processes.Process(target=_report, args=(channel, quirk.name, case, workaround))
    process.start()
    channel.close()
    try:
        return answers.recv() if answers.poll(_SECONDS) else f"takes over {_SECONDS} s"
    except EOFError:
        return "crashes"
    finally:
        process.kill()
        process.join()


def _report(channel, name, case, workaround):
    try:
        with ExitStack() as switches:
            switches.enter_context(Quirk[name].forced(on=workaround))
            for other in case.hidden_by:
                switches.enter_context(Quirk[other].forced(on=workaround))
            channel.send(_attempt(import_model(case.model()), case))
    except Onnx2TrtError as error:
        channel.send(f"fails: {' '.join(str(error).split())[:200]}")


def _attempt(network, case):
    if case.refittable:
        build = partial(build_plan, network, [])
        plan = build_refittable(network, build, ImportOptions(), Compression(), BuildOptions(refit=True))
    else:
        plan = build_for(network, case.feeds)
    if not find_gpu(load_backend()).usable:
        return "builds"
    problem = case.mismatch(run_on_gpu(network, plan, case.feeds))
    return f"is wrong: {problem}" if problem else "is right"


if __name__ == "__main__":
    print(describe_backend(load_backend()))
    for quirk in [Quirk[name] for name in sys.argv[1:]] or REPRODUCERS:
        plain, mended = (verdict(quirk, REPRODUCERS[quirk], workaround=on) for on in (False, True))
        print(f"{quirk.name:26} with the workaround it {mended}; without, it {plain}", flush=True)
