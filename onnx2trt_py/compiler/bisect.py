"""Searches by halves: for the fewest items that suffice, and for the node behind a failed build.

That node is found by building ever shorter beginnings of the model. This serves where the builder crashes, names no
layer, or names only the two ends of a large fused group.
"""

from __future__ import annotations

import contextlib
import logging
import re
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TypeVar

from onnx2trt_py.backend.log import log
from onnx2trt_py.bindings.ports import Bindings
from onnx2trt_py.compiler.builder.building import BuildFailed
from onnx2trt_py.compiler.builder.process import BuilderProcess
from onnx2trt_py.compiler.builder.progress import Progress
from onnx2trt_py.compiler.importing import Source, import_for_build, import_model
from onnx2trt_py.engine.signature import Signature
from onnx2trt_py.errors import Onnx2TrtError
from onnx2trt_py.importer.edits import edited
from onnx2trt_py.model.graph import Graph
from onnx2trt_py.model.reader import Model
from onnx2trt_py.settings.record import Settings

T = TypeVar("T")
_SECONDS = 60
_DETOURS = (0, 1, -1, 2, -2, 3, -3)  # Not every cut leaves values that can be outputs.
_SUSPECTS_SHOWN = 8


def fewest(groups: list[list[T]], suffices: Callable[[set[T]], bool], progress: Progress | None, phase: str) -> list[T]:
    """Starts with all items, and releases ever smaller runs of them. k culprits take about 2k log(n) trials."""
    items = [item for group in groups for item in group]
    kept, runs, done = set(items), list(filter(None, groups))[::-1], 0
    if progress:
        progress.start(phase, len(items))
    while runs:
        run = runs.pop()
        if suffices(kept.difference(run)):
            kept.difference_update(run)
        elif len(run) > 1:
            runs += [run[len(run) // 2 :], run[: len(run) // 2]]
            continue
        done += len(run)
        if progress:
            progress.advance(phase, done)
    if progress:
        progress.finish(phase)
    return [item for item in items if item in kept]


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Around the builds of a search, whose complaints are not the user's."""
    level = log.level
    log.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        log.setLevel(level)


def node_at_fault(failure: BuildFailed, source: Source, settings: Settings, signature: Signature) -> BuildFailed:
    """The same failure, with the node or the few nodes that a minute's search finds."""
    if len(failure.nodes) == 1 and "ForeignNode" not in failure.reason:
        return failure
    if settings.state_layout and settings.state_layout.in_place:
        return failure  # No beginning of the model would have all its caches.
    settings = replace(settings, state_layout=None)
    log.warning("the build failed; looking for the node at fault")
    model = source.load(settings)
    graph = edited(model, settings).graph

    def fails(count: int) -> bool | None:
        """None if those nodes fail for another reason, which says nothing."""
        try:
            _build(source, model, _beginning(model, settings, signature, _outputs_after(graph, count)))
        except BuildFailed as other:
            return _essence(other.reason) == _essence(failure.reason) or None
        except Onnx2TrtError:
            return None
        return False

    with quietly():
        suspects = graph.nodes[_search(len(graph.nodes), fails)]
    return (
        BuildFailed(failure.reason, [node.name for node in suspects])
        if 0 < len(suspects) <= _SUSPECTS_SHOWN
        else failure
    )


def _search(count: int, fails: Callable[[int], bool | None]) -> slice:
    """The nodes between the longest beginning that builds and the shortest that fails."""
    good, bad, deadline = 0, count, time.monotonic() + _SECONDS
    while bad - good > 1:
        cuts = (cut for detour in _DETOURS if good < (cut := (good + bad) // 2 + detour) < bad)
        answers = ((cut, fails(cut)) for cut in cuts if time.monotonic() < deadline)
        cut, failed = next((answer for answer in answers if answer[1] is not None), (0, None))
        if failed is None:
            break
        good, bad = (good, cut) if failed else (cut, bad)
    # If not even the bare inputs build, an option or the machine is at fault.
    return slice(good, bad) if good or fails(0) is False else slice(0)


def _essence(reason: str) -> str:
    """Without the names of fused groups and the numbers, which change with the cut."""
    return re.sub(r"\{ForeignNode.*?\]\}|\d+", "", reason.partition("\n")[0])


def _outputs_after(graph: Graph, count: int) -> list[str]:
    """The values of the first nodes that the rest would use. With no node, an input passes straight through."""
    needed = {name for node in graph.nodes[count:] for name in node.needs()}.union(graph.output_names) - {""}
    names = [name for node in graph.nodes[:count] for name in node.outputs if name in needed]
    return names or [port.name for port in (*graph.inputs, *graph.initializers)][:1]  # type: ignore[attr-defined]


def _beginning(model: Model, settings: Settings, whole: Signature, outputs: list[str]) -> Settings:
    """Settings that cut the model at these outputs, and keep the types and profiles of the inputs that remain."""
    settings = replace(settings, outputs=tuple(outputs), input_formats=(), output_formats=(), timing_cache=None)
    remaining = {port.name for port in edited(model, settings).graph.inputs}
    ports = [port for port in whole.bindings.inputs if port.onnx_name in remaining]
    declared = {port.name: port.dtype for port in model.graph.inputs}
    io_types = {port.onnx_name: port.onnx_dtype.name for port in ports if port.onnx_dtype != declared[port.onnx_name]}
    settings = replace(settings, io_types=io_types)
    # Without the node that takes it as a shape, an input is data.
    part = Signature.of_network(import_model(model, settings), [])
    unchanged = [port for port in ports if (port.name in whole.shape_inputs) == (port.name in part.shape_inputs)]
    return replace(settings, profiles=replace(whole, bindings=Bindings(unchanged, [])).bounds())


def _build(source: Source, model: Model, settings: Settings) -> None:
    with BuilderProcess(source, model, settings) as builder:
        builder.finish(*import_for_build(model, settings), None)
