"""The checked-in list of the cases that are refused, each with its reason."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from pathlib import Path

from onnx2trt_py.engine.files import write_whole
from onnx2trt_py.testing.conformance.verdicts import REFUSALS, Verdict


def read_refusals(path: Path) -> dict[str, str]:
    return dict(json.loads(path.read_text(encoding="utf-8"))) if path.exists() else {}


def update_refusals(path: Path, verdicts: Mapping[str, Verdict]) -> None:
    """Rewrites the entries of the cases that were run. A wrong value or a crash is never listed: it is to be fixed."""
    listed = {name: reason for name, reason in read_refusals(path).items() if name not in verdicts}
    listed |= {name: _reason(verdict) for name, verdict in verdicts.items() if verdict.kind in REFUSALS}
    write_whole(path, (json.dumps(listed, indent=0, sort_keys=True) + "\n").encode())


def _reason(verdict: Verdict) -> str:
    if verdict.kind == "refused":
        return verdict.detail
    # TensorRT's source lines change with each release.
    reason = re.sub(r"\[\w+\.(?:cpp|h)::.*?\] | In \w+ at /\S+?:\d+", "", verdict.detail.partition("\n")[0])
    return f"TensorRT builds no engine: {reason}"


def surprises(verdicts: Mapping[str, Verdict], listed: Mapping[str, str]) -> list[str]:
    """A line for each wrong value, crash, new refusal, and listed case that now passes."""
    lines = []
    for name, verdict in sorted(verdicts.items()):
        if verdict.kind == "ok" and name in listed:
            lines.append(f"{name}: passes, but is listed as refused")
        elif verdict.kind != "ok" and not (verdict.kind in REFUSALS and name in listed):
            lines.append(f"{name}: {verdict.kind}: {verdict.detail}")
    return lines
