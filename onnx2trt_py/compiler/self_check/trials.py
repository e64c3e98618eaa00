"""One engine's runs on the cases, and what they show."""

from __future__ import annotations

import time
from dataclasses import dataclass

from onnx2trt_py.compiler.self_check.cases import Case, Reference
from onnx2trt_py.compiler.self_check.gpu_process import Failure, GpuProcess, Work
from onnx2trt_py.evaluator.compare import Verdict


@dataclass(frozen=True)
class Trial:
    failure: Failure | None
    """Why the engine was not built, loaded or run to the end."""
    matched: set[tuple[str, str]]
    """Each output at each place where some inputs showed it to be right."""
    unshown: dict[tuple[str, str], str]
    """The others that were compared, with the reason."""
    seconds: float
    """Without the comparison."""
    mismatch: str | None = None
    wrong_case: Case | None = None
    wrong_output: str = ""
    unfinished: Case | None = None
    """The first that gave no result."""

    @property
    def is_sound(self) -> bool:
        return self.mismatch is None and self.failure is None

    def repairs(self, earlier: Trial) -> bool:
        """The output that was wrong must match. It is not enough that it shows nothing."""
        case = earlier.wrong_case
        return self.is_sound and (case is None or (earlier.wrong_output, case.place) in self.matched)


def try_engine(gpu: GpuProcess, reference: Reference) -> Trial:
    """The one that `gpu` was last told to load."""
    start = time.monotonic()
    work = Work([case.feeds for case in reference.cases], takes_cuda_graphs=reference.is_straight)
    runs = gpu.run(work)
    taken, matched, unshown = time.monotonic() - start, set(), {}
    for case, results in zip(reference.cases, runs.results, strict=True):
        for judgements in (reference.judge(case, one) for one in results):
            for name, found in judgements.items():
                if found.verdict is Verdict.MISMATCH:
                    mismatch = f"output {name!r} is wrong at {case.place}: {found.reason}"
                    return Trial(runs.failure, set(), {}, taken, mismatch, case, name)
                if found.verdict is Verdict.MATCH:
                    matched.add((name, case.place))
                else:
                    unshown[name, case.place] = found.reason
    unshown = {key: reason for key, reason in unshown.items() if key not in matched}
    unfinished = next((case for case, results in zip(reference.cases, runs.results, strict=True) if not results), None)
    return Trial(runs.failure, matched, unshown, taken, unfinished=unfinished)
