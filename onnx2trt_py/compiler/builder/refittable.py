"""Builds an engine with its note, which for a refittable one covers the weights that a refit cannot change."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Collection, Sequence
from dataclasses import replace

from onnx2trt_py.backend.api import Network, module_of
from onnx2trt_py.backend.log import log
from onnx2trt_py.backend.quirks import Quirk
from onnx2trt_py.bindings.ports import Bindings, is_float
from onnx2trt_py.bindings.profiles import Profile
from onnx2trt_py.compiler.builder.building import NAME_LIMIT, BuildFailed, build_plan
from onnx2trt_py.compiler.builder.progress import Progress
from onnx2trt_py.compiler.origin import Origin
from onnx2trt_py.compiler.refit_note import Note, release_of
from onnx2trt_py.emit.fingerprint import Inventory
from onnx2trt_py.emit.record import record_of
from onnx2trt_py.engine.plan import Plan
from onnx2trt_py.errors import Onnx2TrtError
from onnx2trt_py.model.reader import Model
from onnx2trt_py.settings.record import Settings


def build_with_note(
    network: Network, profiles: Sequence[Profile], settings: Settings, model: Model, progress: Progress | None = None
) -> memoryview:
    trt, note = module_of(network), Note.of(settings, model)
    origin, room = Origin.of(network, profiles, model), NAME_LIMIT - len(Bindings.of_network(network).note())

    def build(text: str) -> memoryview:
        return build_plan(network, profiles, settings, progress, origin.within(room - len(text)) + text)

    if not settings.is_refittable:
        return build(str(note))
    inventory = Inventory(network)

    def build_with(refittable: Collection[str]) -> memoryview:
        full = replace(note, fingerprint=list(inventory.fingerprint(refittable)), release=release_of(trt))
        return build(str(full))

    if not settings.refit:
        return build_with(())
    numbers = {one for one in inventory.refittable if math.prod(inventory.weights[one].shape) == 1}
    expected = inventory.refittable
    if inventory.has_loops and Quirk.REFITTABLE_TRIP_COUNT.affects(trt):
        counts = {one for one in numbers if not is_float(inventory.weights[one].dtype)}
        expected = _mark_only(network, inventory.refittable - counts)
    try:
        plan = build_with(expected)
    except BuildFailed:
        if not expected & numbers:
            raise
        # It also fails on some refittable numbers, such as one that a condition compares with.
        expected = _mark_only(network, inventory.refittable - numbers)
        plan = build_with(expected)
        log.warning("TensorRT cannot refit single numbers in this model, so a refit must leave those as they are")
    # The note must cover the weights that TensorRT builds in, and only the finished engine tells which those are.
    offered = expected
    with contextlib.suppress(Onnx2TrtError):  # It may be for another GPU. A wrong note refuses every refit.
        offered = {weight.name for weight in Plan(trt, plan, settings).refittable_weights()}
    if offered & inventory.refittable == expected:
        return plan
    log.info("TensorRT cannot refit some of the weights; building again to note their values")
    return build_with(offered)


def _mark_only(network: Network, names: set[str]) -> set[str]:
    """Marks these weights as the refittable ones, and gives those that took the mark."""
    record, marked = record_of(network), set()
    record.has_refit_marks = True
    for name, weights in record.weights.items():
        if name in names:
            if network.mark_weights_refittable(name):
                marked.add(name)
        elif 0 not in weights.shape and network.are_weights_marked_refittable(name):
            network.unmark_weights_refittable(name)
    return marked
