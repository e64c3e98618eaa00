"""How close a quantized or 16-bit model stays to the float model that it was made from."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import replace
from typing import Any

import numpy as np

from onnx2trt_py.bindings.ports import Arrays, is_float
from onnx2trt_py.compiler.importing import Source
from onnx2trt_py.errors import Onnx2TrtError, quoted
from onnx2trt_py.evaluator.compare import Judgement, Verdict, judge, relative_error
from onnx2trt_py.model.tensors import Array
from onnx2trt_py.settings.record import Settings
from onnx2trt_py.testing.models import as_model, fed_inputs, in_declared_types, is_text, with_edits
from onnx2trt_py.testing.oracle import run_oracle
from onnx2trt_py.testing.reports import Agreement, Closeness

_AS_FAR = 1.5  # Two right runs of a quantized model lie about equally far from the original.
_LOWEST_COSINE = 0.9


class Original:
    """Gathers its figures over the samples that it is shown."""

    def __init__(self, model: Any, settings: Settings) -> None:
        if not is_text(model):
            Source(model).load(settings)  # The parser says best what is wrong with a file.
        proto, self._path = as_model(model)
        self._model = with_edits(proto, settings)
        self._settings = replace(settings, outputs=(), constants={})
        self._sums: dict[str, tuple[Counter[str], Counter[str]]] = defaultdict(lambda: (Counter(), Counter()))

    def reconsider(
        self, feeds: Arrays, actual: Arrays, expected: Arrays, found: dict[str, Judgement], is_quantized: bool
    ) -> dict[str, Judgement]:
        """A quantized output that is as far from the original as the oracle's matches, however those two differ."""
        found = dict(found)
        for name, original in self._run(feeds, expected).items():
            ours, theirs = actual[name], expected[name]
            if original.shape == theirs.shape == ours.shape:
                for sums, array in zip(self._sums[name], (ours, theirs), strict=True):
                    sums.update(_sums(array, original))
                if is_quantized and found[name].verdict is not Verdict.MATCH and _is_as_far(ours, theirs, original):
                    remark = "it is as far from the reference as the oracle is"
                    found[name] = Judgement(Verdict.MATCH, found[name].error, remark)
            elif original.ndim != theirs.ndim:
                raise Onnx2TrtError(f"output {name!r} has {theirs.ndim} axes, but {original.ndim} in the reference")
        return found

    def agreements(self) -> list[Agreement]:
        return [Agreement(name, *map(_closeness, sums)) for name, sums in self._sums.items()]

    def strays(self) -> dict[str, str]:
        """The outputs that are too far from the original's to be called the same, each with the reason."""
        reasons = {}
        for one in self.agreements():
            ours, theirs = one.engine.cosine, one.oracle.cosine
            if ours is not None and ours < _LOWEST_COSINE:
                reasons[one.name] = f"its cosine with the reference is only {ours:.2f}"
                if theirs is not None and theirs < _LOWEST_COSINE:
                    reasons[one.name] += f", and the oracle's {theirs:.2f}, so the fault lies in the model's file"
        return reasons

    def _run(self, feeds: Arrays, expected: Arrays) -> Arrays:
        """Under the names of the model's outputs. A quantizer may have renamed those, but keeps their order."""
        inputs = fed_inputs(self._model)
        if {info.name for info in inputs} != feeds.keys():
            names = quoted(info.name for info in inputs)
            raise Onnx2TrtError(f"the reference's inputs are {names}, but the model's are {quoted(feeds)}")
        _, results = run_oracle(self._model, in_declared_types(inputs, feeds), self._path, self._settings)
        if shared := [name for name in expected if name in results]:
            return {name: results[name] for name in shared}
        if len(results) != len(expected):
            raise Onnx2TrtError(
                f"the reference's outputs are {quoted(results)}, but the model's are {quoted(expected)}"
            )
        return dict(zip(expected, results.values(), strict=True))


def _is_as_far(ours: Array, theirs: Array, original: Array) -> bool:
    if ours.dtype != theirs.dtype or not ours.size:
        return False
    original = original.astype(theirs.dtype)
    if not is_float(ours.dtype):
        return bool((ours != original).sum() <= _AS_FAR * (theirs != original).sum())
    (found,) = judge({"": original}, {"": ours}, tolerance=1e-3, nudged=[{"": theirs}]).values()
    error = relative_error(ours, original)
    is_near = error <= _AS_FAR * relative_error(theirs, original) < np.inf
    return is_near and found.verdict is not Verdict.MISMATCH and found.error is not None


def _sums(array: Array, original: Array) -> dict[str, Any]:
    """Figures that add up over samples."""
    if not is_float(array.dtype):
        return {"rows": array.size, "top_1": (array == original).sum()}
    ours, theirs = array.astype(np.float64), original.astype(np.float64)
    a, b = (x[np.isfinite(ours) & np.isfinite(theirs)] for x in (ours, theirs))
    sums = {"product": a @ b, "ours": a @ a, "theirs": b @ b, "difference": (a - b) @ (a - b)}
    for k in (1, 5):
        if array.size and array.ndim and array.shape[-1] > k:
            chosen = np.take_along_axis(theirs, np.argpartition(ours, -k)[..., -k:], -1)
            # By value, so that either of two tied places will do.
            sums[f"top_{k}"] = (chosen >= np.partition(theirs, -k)[..., -k, None]).sum() / k
            sums["rows"] = array.size // array.shape[-1]
    return sums


def _closeness(sums: Counter[str]) -> Closeness:
    top_1, top_5 = (
        float(sums[key] / sums["rows"]) if key in sums and sums["rows"] else None for key in ("top_1", "top_5")
    )
    if not sums["theirs"]:
        return Closeness(None, None, top_1, top_5)
    cosine = sums["product"] / np.sqrt(sums["ours"] * sums["theirs"]) if sums["ours"] else 0
    return Closeness(float(np.sqrt(sums["difference"] / sums["theirs"])), float(cosine), top_1, top_5)
