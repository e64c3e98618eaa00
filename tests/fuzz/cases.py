"""A model with the inputs that one engine must serve, and what becomes of it."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from plain_builder import build_plainly, parse

from onnx2trt_py.backend.api import is_rtx
from onnx2trt_py.backend.loading import load_backend, new_network
from onnx2trt_py.backend.log import captured_errors, logger_of
from onnx2trt_py.bindings.profiles import Range, bounds_of
from onnx2trt_py.compiler.importing import import_model
from onnx2trt_py.engine.gpu import find_gpu
from onnx2trt_py.engine.plan import Plan
from onnx2trt_py.engine.runtime.execution import Execution, RunOptions
from onnx2trt_py.engine.runtime.runner import run_on_arrays
from onnx2trt_py.engine.tf32 import without_tf32
from onnx2trt_py.errors import Onnx2TrtError
from onnx2trt_py.settings.record import Settings
from onnx2trt_py.testing.compare import first_mismatch
from onnx2trt_py.testing.execution import run_on_cpu
from onnx2trt_py.testing.oracle import run_oracle

FAILURES = {"import": "refused", "build": "not built", "run": "not run"}


@dataclass(frozen=True)
class Case:
    model: onnx.ModelProto
    feeds: list[dict[str, np.ndarray]]

    @classmethod
    def load(cls, path):
        """From ONNX text. The .npz beside it holds the feeds as `0/x`, `1/x` and so on."""
        feeds = {}
        with np.load(Path(path).with_suffix(".npz")) as arrays:
            for key, array in arrays.items():
                number, name = key.split("/", 1)
                feeds.setdefault(number, {})[name] = array
        return cls(onnx.parser.parse_model(Path(path).read_text()), list(feeds.values()))

    def save(self, path):
        arrays = {f"{number}/{name}": array for number, feed in enumerate(self.feeds) for name, array in feed.items()}
        np.savez_compressed(path.with_suffix(".npz"), **arrays)
        path.write_text(onnx.printer.to_text(self.model) + "\n")

    def expected(self):
        return [run_oracle(self.model, feed)[1] for feed in self.feeds]

    def profile(self):
        shapes = {name: np.array([feed[name].shape for feed in self.feeds]) for name in self.feeds[0]}
        bounds = {name: (tuple(dims.min(0).tolist()), tuple(dims.max(0).tolist())) for name, dims in shapes.items()}
        return {name: Range(low, high, high) for name, (low, high) in bounds.items() if low != high}


@dataclass(frozen=True)
class Verdict:
    outcome: str
    detail: str = ""


@without_tf32()
def judge(case, enter=lambda stage: None, *, stock=False, bounded=False, fixed=False, kernels=None):
    """Builds one engine and runs it on every feed. With no GPU, the values come from the CPU evaluator.

    `kernels` is a file for TensorRT-RTX's runtime cache: compiling kernels takes most of the time.
    """
    profile = case.profile()
    if fixed:
        largest = max(case.feeds, key=lambda feed: sum(array.size for array in feed.values()))
        case, profile = Case(case.model, [largest]), {name: Range(*[largest[name].shape] * 3) for name in profile}
    trt, expected, known = load_backend(), case.expected(), profile if bounded else None
    try:
        enter(stage := "import")
        network, _parser = _import_with_stock_parser(trt, case.model) if stock else (_import(case, known), None)
        enter(stage := "build")
        plan = build_plainly(network, profile)
        enter(stage := "run")
        run = _runner(Plan(trt, plan), kernels) if find_gpu(trt).usable else lambda feed: run_on_cpu(network, feed)
        for number, (feed, wanted) in enumerate(zip(case.feeds, expected, strict=True)):
            if problem := first_mismatch(run(feed), wanted, rtol=1e-5, atol=1e-3):
                return Verdict("wrong", f"feed {number}, {problem}")
    except Onnx2TrtError as error:
        return Verdict(FAILURES[stage], " ".join(str(error).split()))
    return Verdict("right")


def _import(case, profile):
    return parse(case.model) if profile is None else import_model(case.model, Settings(profiles=[bounds_of(profile)]))


def _runner(engine, kernels):
    execution = Execution(engine, RunOptions("NONE", runtime_cache=kernels if is_rtx(engine.trt) else None))
    execution.save_cache()
    return lambda feed: run_on_arrays(execution, execution.signature.bindings.to_network(feed))


def _import_with_stock_parser(trt, model):
    """Also gives the parser, which owns the weights."""
    network = new_network(trt)
    parser = trt.OnnxParser(network, logger_of(trt))
    with captured_errors():
        if not parser.parse(model.SerializeToString()):
            raise Onnx2TrtError(parser.get_error(0).desc())
    return network, parser
