"""What the user asks of a 16-bit import."""

from __future__ import annotations

import difflib
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from numpy.typing import ArrayLike

from onnx2trt_py.errors import ErrorCode, ModelError
from onnx2trt_py.importer.precision.demands import Demands
from onnx2trt_py.model.tensors import DType
from onnx2trt_py.symbolic import dtypes

PrecisionName: TypeAlias = Literal["fp16", "bf16"]
Sample: TypeAlias = Mapping[str, ArrayLike] | str | os.PathLike[str]
"""The inputs of one run, or a file that holds them."""

TYPES = {"fp16": dtypes.FLOAT16, "bf16": dtypes.BFLOAT16}


@dataclass(frozen=True)
class Precision:
    name: str
    patterns: Sequence[str] = ()
    samples: Sequence[Sample] = ()
    kept: Mapping[str, str] = field(default_factory=dict)
    """Further nodes that stay in float32, each with the reason."""
    is_rehearsal: bool = False
    """Decide everything and round nothing, so that the tensors that would be rounded can be measured."""

    @classmethod
    def of(cls, name: str | None, keep_fp32: Iterable[str], samples: Iterable[Sample] | Sample) -> Precision | None:
        patterns = [keep_fp32] if isinstance(keep_fp32, str) else list(keep_fp32)
        runs = [samples] if isinstance(samples, Mapping | str | os.PathLike) else list(samples)
        if name is None:
            if patterns or runs:
                raise ValueError('keep_fp32 and samples need precision="fp16" or "bf16"')
            return None
        if name not in TYPES:
            raise ValueError(f'precision must be "fp16", "bf16" or None, not {name!r}')
        if not all(isinstance(pattern, str) for pattern in patterns):
            raise TypeError("keep_fp32 takes node names and operator types, as strings")
        if not all(isinstance(run, Mapping | str | os.PathLike) for run in runs):
            raise TypeError("each sample is a dictionary of arrays by input name, or a .npz file of them")
        return cls(name, patterns, runs)

    @property
    def dtype(self) -> DType:
        return TYPES[self.name]

    def chosen(self, model: Demands) -> dict[str, str]:
        """The nodes that stay in float32 by choice, and why."""
        matched = (name for pattern in self.patterns for name in sorted(_matching(pattern, model)))
        return dict.fromkeys(matched, "asked for") | dict(self.kept)


def _matching(pattern: str, model: Demands) -> set[str]:
    """Only `*` and `?` are special, since names are full of brackets. A node's own name means just that node."""
    if pattern in model.names:
        return {pattern} | model.operators.get(pattern, set())
    # Each part takes its first match for good, or many stars would take exponential time.
    first, *parts = (re.escape(part).replace(r"\?", ".") for part in pattern.split("*"))
    middle = "".join(f"(?=(?P<p{i}>.*?{part}))(?P=p{i})" for i, part in enumerate(parts[:-1]))
    fits = re.compile(first + middle + (f".*{parts[-1]}" if parts else ""), re.DOTALL).fullmatch
    found = set(filter(fits, model.names)).union(*(model.operators[kind] for kind in filter(fits, model.operators)))
    if not found:
        near = difflib.get_close_matches(pattern.replace("*", ""), sorted(model.names | set(model.operators)), 5, 0.4)
        hint = f"; near names are {', '.join(map(repr, near))}" if near else ""
        raise ModelError(ErrorCode.INVALID_VALUE, f"keep_fp32 {pattern!r} matches no node or operator type{hint}")
    return found
