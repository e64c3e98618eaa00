"""Many cases in worker processes, which a crash or a hang costs one case."""

import functools
import os
import tempfile
from pathlib import Path

from fuzz.cases import FAILURES, Case, Verdict, judge
from fuzz.shrinking import shrink
from fuzz.steps import draw
from onnx2trt_py.testing.conformance.workers import Death, run_isolated

_SECONDS_PER_STAGE = 60


def case_of(item):
    """From a seed or a path."""
    return draw(int(item)) if item.isdigit() else Case.load(item)


def verdicts(items, *, jobs, **settings):
    with tempfile.TemporaryDirectory() as caches:
        yield from _verdicts(items, jobs, functools.partial(_judge_item, caches=Path(caches), **settings))


def _verdicts(items, jobs, job):
    for item, result in run_isolated(job, items, workers=jobs, timeout=_SECONDS_PER_STAGE, taints=_spoils_process):
        if isinstance(result, Death):
            result = Verdict(FAILURES.get(result.stage, "not drawn"), f"the process died: {result.last_words}")
        yield item, result


def _judge_item(item, enter, caches, **settings):
    return judge(case_of(item), enter, kernels=caches / f"kernels-{os.getpid()}.cache", **settings)


def _spoils_process(verdict):
    """An error of CUDA can outlast the engine that caused it."""
    return verdict.outcome == "not run" or verdict.detail.startswith("the process died")


def save_shrunk(case, verdict, path, **settings):
    """The file always holds the smallest case so far with the same outcome."""

    def fails(candidate):
        if not _spoils_process(verdict):
            return judge(candidate, **settings).outcome == verdict.outcome
        with tempfile.TemporaryDirectory() as folder:
            candidate.save(file := Path(folder) / path.name)
            ((_, found),) = verdicts([str(file)], jobs=1, **settings)
        return found.outcome == verdict.outcome

    case.save(path)
    for smaller in shrink(case, fails):
        smaller.save(path)
