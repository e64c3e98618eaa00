"""Caches that TensorRT updates in place.

Each lies in a buffer of fixed room, and the number of its tokens is data. The model sees a cut of the true length, so
everything that it computes from that length is right. The rules in `ops/ragged/` work on the padded tensor instead,
whose length is the *window*. If no layer is left that needs the true length as a size, a step has fixed shapes.
"""

from __future__ import annotations

from typing import Any

from onnx2trt_py.arrays import primitives as p
from onnx2trt_py.arrays.primitives import checks
from onnx2trt_py.arrays.primitives.counts import size_from
from onnx2trt_py.arrays.ragged.lengths import capacity
from onnx2trt_py.arrays.value import Value
from onnx2trt_py.backend.api import Tensor, inputs_of, outputs_of
from onnx2trt_py.emit.emitter import Emitter
from onnx2trt_py.emit.layer_index import SIZE_ARITHMETIC, reached
from onnx2trt_py.emit.layer_names import node_of
from onnx2trt_py.errors import ErrorCode, ModelError, unsupported
from onnx2trt_py.importer.scopes import Scopes
from onnx2trt_py.settings.state import LENGTH_INPUT, TOKEN_AXIS, WINDOW_INPUT, Form, StateLayout, StateTensor
from onnx2trt_py.symbolic.axes import spread
from onnx2trt_py.symbolic.bounds import interval, symbols
from onnx2trt_py.symbolic.dtypes import INT32
from onnx2trt_py.symbolic.shapes import Dim, as_symbol

_ALWAYS_NEEDED = ("ASSERTION", "CONDITION", "TRIP_LIMIT")


class _Cache:
    def __init__(self, tensor: StateTensor, buffer: Value, past: Value) -> None:
        self.tensor, self.buffer, self.past = tensor, buffer, past
        self.present: Value | None = None
        self.updated: Tensor = None


class Caches:
    def __init__(self, emitter: Emitter[Value], scopes: Scopes[Any], layout: StateLayout) -> None:
        """After the inputs are defined. It puts cuts in the place of the caches and the mask."""
        assert layout.tokens is not None
        self._emitter, self._room = emitter, layout.room
        tokens = scopes.lookup(layout.tokens.input)
        self._count: Dim = tokens.shape[layout.tokens.axis]
        self._length: Dim = 0
        bound = {tensor.name: tensor for tensor in inputs_of(emitter.layers.network)}
        if layout.has_window:
            (window,) = emitter.wrap(bound[WINDOW_INPUT]).shape
            checks.require(tokens, self._count - window, "the window is shorter than the new tokens")
            most, length = window - self._count, scopes.lookup(LENGTH_INPUT)
            is_outside = (length < 0) | (length > most)
            checks.report(is_outside, "the cached and the new tokens do not fit the window")
            scopes.replace(layout.tokens.input, checks.spoiled(is_outside, tokens))
            # As a minimum, it is known to be small. A slice would clamp a bare count, and its length be lost.
            self._length = emitter.symbols.size("MIN", size_from(length, most), most)
            emitter.tight_counts = symbols([self._length])
            if layout.mask:
                scopes.replace(layout.mask, _cut(scopes.lookup(layout.mask), 1, self._length + self._count))
        self._caches = []
        for one in layout.in_place:
            declared = scopes.lookup(one.input)
            if one.input not in bound:
                raise _obstacle(f"{one.input!r} is an output too")
            past = _cut(declared, TOKEN_AXIS, self._length) if one.form is Form.APPENDED else declared
            self._caches.append(_Cache(one, emitter.wrap(bound[one.input], None, declared.shape), past))
            scopes.replace(one.input, past)

    def convert(self, op_type: str | None, inputs: list[Any], attributes: dict[str, Any]) -> Value | None:
        """None leaves the node to its converter."""
        if op_type == "Concat" and len(inputs) == 2 and attributes.get("axis") in (TOKEN_AXIS, -2):
            return self.extended(*inputs)
        is_scatter = op_type == "TensorScatter" and attributes.get("axis", -2) in (TOKEN_AXIS, -2)
        is_scatter &= attributes.get("mode", "linear") == "linear" and len(inputs) > 1
        if is_scatter and (cache := self._cache_in(inputs[0], Form.SCATTERED)):
            starts, last_start = next(iter(inputs[2:]), None), cache.buffer.shape[TOKEN_AXIS] - self._count
            cache.present = _carried(self._update(cache, inputs[1], starts, last_start), cache.past)
            return cache.present
        return None

    def extended(self, past: Value, new: Value, starts: Value | None = None) -> Value | None:
        """The past with the new tokens behind it, or from `starts` on. None unless it is such a cache."""
        cache = self._cache_in(past, Form.APPENDED)
        if cache is None or not isinstance(new, Value) or new.size == 0:
            return None
        updated = self._update(
            cache, new, self._emitter.value(self._length) if starts is None else starts, self._length
        )
        cache.present = _cut(updated, TOKEN_AXIS, self._length + self._count, past)
        return cache.present

    def holds(self, x: Value) -> bool:
        """Whether it is a cache with the new tokens."""
        return any(one.present is not None and _is_same(x, one.present) for one in self._caches)

    def _cache_in(self, x: Any, form: Form) -> _Cache | None:
        if self._emitter.open_branches or self._emitter.loop_depth:
            return None
        unwritten = (one for one in self._caches if one.present is None and one.tensor.form is form)
        return next((one for one in unwritten if _is_same(x, one.past)), None)

    def _update(self, cache: _Cache, new: Value, starts: Value | None, last_start: Dim) -> Value:
        """No input can make it write outside the buffer."""
        emitter, buffer = self._emitter, cache.buffer
        if new.rank != 4 or new.dtype != cache.past.dtype or not emitter.once(self._is_count, new.shape[TOKEN_AXIS]):
            raise _obstacle(f"it does not write one row for each new token into {cache.tensor.input!r}")
        shape = tuple(spread([TOKEN_AXIS], [self._count], buffer.shape))
        new = checks.require(new, checks.unequal(*zip(new.shape, shape, strict=True))).reshape(shape)
        starts = emitter.literal(0, INT32) if starts is None else p.clip(starts, 0, last_start).astype(INT32)
        places = p.expand(starts.reshape((starts.size,)), shape[:1])
        layer = emitter.network.add_kv_cache_update(
            buffer, new.astype(buffer.dtype), places, emitter.trt.KVCacheMode.LINEAR
        )
        cache.updated = layer.get_output(0)
        return emitter.result(layer, buffer.dtype, buffer.shape)

    def _is_count(self, size: Dim) -> bool:
        """Whether it always equals the number of new tokens. Algebra alone does not show that for `x[-count:]`."""
        own = as_symbol(self._count)

        def holds(count: int) -> bool:
            return interval(size, lambda symbol: (count, count) if symbol is own else None) == (count, count)

        return size == self._count or bool(own and self._room and all(map(holds, range(1, self._room + 1))))

    def output(self, name: str, value: Any) -> Tensor:
        """The updated buffer, for an output that is such a cache. Otherwise None."""
        cache = next((one for one in self._caches if one.tensor.output == name), None)
        if cache is not None and (cache.present is None or not _is_same(value, cache.present)):
            raise _obstacle(f"output {name!r} is not simply {cache.tensor.input!r} with the new tokens")
        return cache and cache.updated

    def check(self) -> None:
        """Of the finished network."""
        layers = self._emitter.layers
        steps = layers.index.steps_since(0)
        roots = [x for step in steps if step.kind in _ALWAYS_NEEDED for x in step.inputs]
        needed = reached(
            [*outputs_of(layers.network), *roots],
            lambda x: step.inputs if x is not None and (step := layers.index.producer(x)) else (),
        )
        buffers = {one.buffer.tensor(): one.tensor.input for one in self._caches}
        lengths = {one.operands[0] for one in symbols([self._length]) if one.kind == "ELEMENT"}
        cuts: set[Tensor] = set()
        for step in steps:
            if step.kind in _ALWAYS_NEEDED or not needed.isdisjoint(step.outputs):
                if not cuts.isdisjoint(step.inputs) or (step.kind == "ASSERTION" and step.inputs[0] in lengths):
                    raise _obstacle(f"node {node_of(step.layer) or step.layer.name!r} needs their length as a size")
                if step.kind not in ("KV_CACHE_UPDATE", "SHAPE") and (read := buffers.keys() & step.inputs):
                    raise _obstacle(f"the model reads {buffers[read.pop()]!r} as it was before the call")
                if not lengths.isdisjoint(step.size_inputs):
                    cuts.update(step.outputs)
                elif step.kind in SIZE_ARITHMETIC and not lengths.isdisjoint(step.inputs):
                    lengths.update(x for x in step.outputs if -1 not in x.shape[:])
        if sized := [x.name for x in outputs_of(layers.network) if x in cuts]:
            raise _obstacle(f"the size of output {sized[0]!r} follows their length")


def _cut(whole: Value, axis: int, length: Dim, like: Value | None = None) -> Value:
    """The first elements, in the type of `like`, as a cut from the window."""
    window = p.strided(whole, [0] * whole.rank, spread([axis], [capacity(length)], whole.shape), [1] * whole.rank)
    return p.cut_to(_carried(window, whole if like is None else like), spread([axis], [length], whole.shape))


def _carried(x: Value, like: Value) -> Value:
    """In the model's type. A cast is added only where a layer asks for that type."""
    if x.dtype.itemsize >= like.dtype.itemsize:
        return x.astype(like.dtype)
    wide = Value(x.emitter, like.dtype, x.shape)
    wide.adopt(x.tensor(), x.dtype)
    return wide


def _is_same(x: Any, y: Value) -> bool:
    is_same_cut = isinstance(x, Value) and x.cut_from is not None and x.cut_from is y.cut_from and x.shape == y.shape
    return x is y or is_same_cut


def _obstacle(reason: str) -> ModelError:
    return unsupported(reason, ErrorCode.UNSUPPORTED_GRAPH)
