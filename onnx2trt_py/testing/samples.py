"""The runs that `verify` is given: inputs, and perhaps the outputs that belong to them."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np

from onnx2trt_py.bindings.feeds import read_feeds, split_item
from onnx2trt_py.bindings.ports import Arrays, Port, by_value
from onnx2trt_py.errors import Onnx2TrtError, quoted
from onnx2trt_py.settings.samples import SUFFIXES, Sample
from onnx2trt_py.settings.shapes import Shape

Given: TypeAlias = Sample | Iterable[Sample] | None
"""Dictionaries of arrays, or files and folders, each perhaps after `NAME:`."""


class Run(NamedTuple):
    label: str
    arrays: Arrays


def listed(given: Given) -> list[Sample]:
    return [] if given is None else [given] if isinstance(given, str | os.PathLike | Mapping) else list(given)


def read_runs(
    items: Sequence[Sample], ports: Sequence[Port], raw_shapes: Mapping[str, Shape], noun: str = "input"
) -> list[Run]:
    """Each dictionary is a run. Among files, the nth value of a name is for the nth run, and an only one for all."""
    runs = [
        Run(f"sample {index}", {name: np.asarray(value) for name, value in item.items()})
        for index, item in enumerate(items)
        if isinstance(item, Mapping)
    ]
    values: dict[str, list[Run]] = {}
    for item in (os.fspath(one) for one in items if not isinstance(one, Mapping)):
        for path, file_item in _files(item, ports, noun):
            if noun == "output" and path.suffix.lower() not in SUFFIXES:
                raise Onnx2TrtError(f"expected outputs come in .npy, .npz or .pb files, not {str(path)!r}")
            for name, array in read_feeds([file_item], ports, raw_shapes, noun).items():
                values.setdefault(name, []).append(Run(str(path), {name: array}))
    longest = max(values.values(), key=len, default=[])
    if any(len(each) not in (1, len(longest)) for each in values.values()):
        counts = ", ".join(f"{len(each)} for {name!r}" for name, each in values.items())
        raise Onnx2TrtError(f"each {noun} needs one value for each run, or one for all, but there are {counts}")
    for index, (label, _) in enumerate(longest):
        runs.append(Run(label, {name: each[index % len(each)].arrays[name] for name, each in values.items()}))
    return runs


def _files(item: str, ports: Sequence[Port], noun: str) -> Iterator[tuple[Path, str]]:
    """Each file of an item, and the item for it alone. ONNX's test data sets name theirs input_0.pb and output_0.pb."""
    pattern, folder = split_item(item, ports, noun)
    if not folder.exists():
        raise Onnx2TrtError(f"cannot read {folder}: there is no such file or folder")
    if not folder.is_dir():
        yield folder, item
        return
    other = "output" if noun == "input" else "input"
    paths = [path for path in sorted(folder.rglob("*")) if path.suffix.lower() in SUFFIXES and path.is_file()]
    paths = [path for path in paths if not re.fullmatch(rf"{other}_\d+\.pb|\..*", path.name)]
    if not paths:
        raise Onnx2TrtError(f"the folder {folder} holds no .npy, .npz or .pb file of {noun}s")
    for path in paths:
        numbered = re.fullmatch(rf"{noun}_(\d+)\.pb", path.name)
        name = ports[int(numbered[1])].onnx_name if numbered and int(numbered[1]) < len(ports) else None
        yield path, ":".join(filter(None, [pattern or name, str(path)]))


def read_expected(items: Sequence[Sample], ports: Sequence[Port], count: int) -> list[Arrays]:
    """In the outputs' types, since the original framework may have had wider ones."""
    runs = read_runs(items, ports, {port.onnx_name: port.shape for port in ports}, "output")
    types = {port.onnx_name: port.onnx_dtype for port in ports}
    for _, arrays in runs:
        if not arrays or arrays.keys() - types.keys():
            found = quoted(arrays) if arrays else "nothing"
            raise Onnx2TrtError(f"the expected values are for {found}, but the outputs are {quoted(types)}")
    if len(runs) != count:
        raise Onnx2TrtError(f"there are inputs for {count} run(s), and expected outputs for {len(runs)}")
    return [
        {name: by_value(run.arrays[name], dtype, name) for name, dtype in types.items() if name in run.arrays}
        for run in runs
    ]
