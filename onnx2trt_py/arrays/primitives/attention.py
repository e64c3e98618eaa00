"""Scaled dot-product attention on [batch, heads, tokens, size] tensors: TensorRT's layer, or spelled out."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

from onnx2trt_py.arrays.primitives.elementwise import activation, unary
from onnx2trt_py.arrays.primitives.generation import arange
from onnx2trt_py.arrays.primitives.movement import concat, expand, pad_to, with_rank
from onnx2trt_py.arrays.primitives.promotion import where
from onnx2trt_py.arrays.primitives.reduction import matmul, softmax
from onnx2trt_py.backend import api
from onnx2trt_py.backend.features import Feature
from onnx2trt_py.backend.quirks import Quirk
from onnx2trt_py.emit.layers import Layers
from onnx2trt_py.errors import invalid, unsupported
from onnx2trt_py.model.tensors import DType
from onnx2trt_py.symbolic import dtypes, shapes
from onnx2trt_py.symbolic.dtypes import BOOL, FLOAT32, INT32
from onnx2trt_py.symbolic.shapes import Dim, Shape, Size

if TYPE_CHECKING:
    from onnx2trt_py.arrays.value import Value

_FUSED_HEAD_SIZES = range(16, 257, 8)
_KEYS_IN_BLOCK = 128
PADDED, PACKED = "padded_bhnd", "packed_nhd"


def token_positions(x: Value, first: Value | Dim = 0) -> Value:
    """[batch or 1, 1, tokens, 1] for the tokens of `x`. `first` is one position, or one for each sequence."""
    positions = arange(x.emitter, x.shape[2])[None, None, :, None]
    return positions + (first if isinstance(first, int | Size) else per_sequence(first))


def key_positions(key: Value) -> Value:
    return arange(key.emitter, key.shape[2])[None, None, None, :]


def per_sequence(numbers: Value) -> Value:
    return numbers.astype(INT32).reshape((numbers.size, 1, 1, 1))


def window_masks(positions: Value, key: Value, before: int, after: int) -> list[Value]:
    """What lets queries at these positions see so many keys on each side. A negative count sets no limit."""
    keys, masks = key_positions(key), []
    if 0 <= before < dtypes.INT32_MAX // 2:
        masks.append(keys > positions - (before + 1))
    if 0 <= after < dtypes.INT32_MAX // 2:
        masks.append(keys < positions + (after + 1))
    return masks


def gains_from_float32(heads: Value) -> bool:
    """16-bit heads of a size that no fused kernel takes: wider scores and weights then cost no fusion."""
    size = heads.shape[-1]
    return heads.dtype.itemsize == 2 and isinstance(size, int) and size not in _FUSED_HEAD_SIZES


class Stages(NamedTuple):
    """The scores on their way through an attention, each [batch, heads, queries, keys], and its result."""

    scaled: Value
    capped: Value
    masked: Value
    weights: Value
    output: Value


@dataclass(frozen=True, eq=False)
class Attention:
    """`softmax(scale * query @ key.T + masks) @ value`. Several query heads may share one key head."""

    query: Value
    key: Value
    value: Value
    scale: float | None = None  # By default 1 / sqrt(size).
    masks: Sequence[Value] = ()  # Each broadcasts to the scores. Floats are added, and False hides a key.
    causal_offset: Value | Dim | None = None  # If given, query i sees the keys up to i + offset.
    softcap: float = 0.0
    softmax_type: DType | None = None
    sink: Value | None = None  # For each head, one more score that takes part in the softmax and has no value.
    zero_blind_rows: bool = False  # A query whose keys are all hidden gives zeros; otherwise it is undefined.
    normalization: str = "softmax"  # Or "none".
    ranks: int = 1  # The GPUs that share the tokens.

    def __post_init__(self) -> None:
        q, k, v = self.query, self.key, self.value
        if not q.rank == k.rank == v.rank == 4 or q.dtype != k.dtype or not dtypes.is_float(q.dtype):
            raise invalid(f"attention cannot combine the query {q!r}, key {k!r} and value {v!r}")
        heads = (q.shape[1], k.shape[1])
        if shapes.is_static(heads) and (heads[1] == 0 or heads[0] % heads[1] != 0):
            raise invalid(f"{heads[0]} query heads do not divide among {heads[1]} key heads")
        for mask in self.masks:
            pairs = zip(mask.shape[::-1], self._scores_shape[::-1], strict=False)
            if mask.rank > 4 or any(shapes.is_static(pair) and pair[0] not in (1, pair[1]) for pair in pairs):
                raise invalid(f"the mask {mask!r} does not broadcast to the scores, {list(self._scores_shape)}")

    def attend(self) -> Value:
        """By TensorRT's own attention, wherever that expresses this one and may run as one kernel."""
        q, k, v = self.query, self.key, self.value
        may_fuse = q.dtype.itemsize == 2 and q.shape[3] in _FUSED_HEAD_SIZES
        if not self._fits_layer() or not ((may_fuse and self._layer_builds()) or self._needs_layer()):
            return self.stages().output
        only_causal = not self.masks and isinstance(self.causal_offset, int) and self.causal_offset == 0
        mask = None if only_causal else self._mask()
        layer_mask = None if mask is None else expand(mask, (1, 1, *self._scores_shape[2:]))
        causal = "upper_left" if only_causal else "none"
        # Unless it may be decomposed, the build fails where no fused kernel fits.
        layer = add_attention(
            q * self._scale(), k, v, layer_mask, causal, self.ranks == 1, self.normalization, self.ranks
        )
        return self._guarded(self._result(layer), mask)

    def attend_in_steps(self) -> Value:
        """`attend`, for a decoder. The builder drops the form that a profile does not need.

        For one query, TensorRT's kernel gives each head a single block of threads, which leaves most of a GPU idle.
        """
        q = self.query
        if q.shape[0] != 1 or q.dtype.itemsize != 2 or not self._fits_layer() or self._needs_layer():
            return self.attend()
        return self._first_row() if q.shape[2] == 1 else concat([self._first_row(), self.attend()[:, :, 1:]], 2)

    def _first_row(self) -> Value:
        """Of the result. Blocks of keys are weighed side by side, and the keys are read where they lie."""
        q, k, v, mask = self.query[:, :, :1] * self._scale(), self.key, self.value, self._mask()
        (_, heads, _, size), (_, groups, keys, _) = q.shape, k.shape
        rows = q.astype(FLOAT32).reshape((1, groups, heads // groups, 1, size))
        scores = (rows * k.astype(FLOAT32)[:, :, None]).sum(axis=4).reshape((1, heads, 1, keys))
        if mask is not None:
            mask = mask[:, :, :1]
            # As in the layer, a large mask rounds the scores.
            scores = _apply(mask, scores if mask.dtype == BOOL else scores.astype(q.dtype)).astype(FLOAT32)
        blocks = (shapes.ceil_divide(keys, _KEYS_IN_BLOCK), _KEYS_IN_BLOCK)
        weights = pad_to(softmax(scores, 3).astype(q.dtype), (1, heads, 1, math.prod(blocks)))
        weights = weights.reshape((1, groups, heads // groups, *blocks)).transpose((0, 1, 3, 2, 4))
        values = pad_to(v, (1, groups, math.prod(blocks), size)).reshape((1, groups, *blocks, size))
        sums = matmul(weights, values).astype(FLOAT32).sum(axis=2)
        return self._guarded(sums.astype(q.dtype).reshape((1, heads, 1, size)), mask)

    def as_layer(self, *, decomposable: bool) -> Value:
        """For a model that asks for TensorRT's layer, whatever the types and sizes. It has at most one mask."""
        q, k, v = self.query, self.key, self.value
        if not self._layer_builds() and not self._needs_layer():
            return self.stages().output
        mask, causal = next(iter(self.masks), None), "none" if self.causal_offset is None else "upper_left"
        layer = add_attention(q * self._scale(), k, v, mask, causal, decomposable, self.normalization, self.ranks)
        return self._result(layer)

    def _result(self, layer: Any) -> Value:
        q = self.query
        result = q.emitter.result(layer, q.dtype, (*q.shape[:3], self.value.shape[3]))
        if not self._needs_layer():
            q.emitter.layers.spelled_out[result.tensor()] = lambda: replace(self, zero_blind_rows=False).stages().output
        return result

    def stages(self) -> Stages:
        """Spelled out, so that the scores can be had too."""
        if self._needs_layer():
            raise unsupported("nb_rank and TRT_normalization_op need TensorRT's attention, which lacks this variant")
        q, k, v = self.query, self.key, self.value
        if gains_from_float32(q):
            wide = replace(self, query=q.astype(FLOAT32), key=k.astype(FLOAT32), value=v.astype(FLOAT32))
            return Stages(*(stage.astype(q.dtype) for stage in wide.stages()))
        scale, mask = self._scale(), self._mask()
        if isinstance(scale, float) and scale > 0 and q.dtype.itemsize < 4:
            q, k = q * math.sqrt(scale), k * math.sqrt(scale)  # Neither factor then leaves a 16-bit float's range.
        else:
            q = q * scale
        scaled = _grouped_product(q, k, transpose=True)
        capped = activation("TANH", scaled / self.softcap) * self.softcap if self.softcap > 0 else scaled
        masked = capped if mask is None else _apply(mask, capped)
        weights = self._guarded(self._softmax(masked), mask)
        return Stages(scaled, capped, masked, weights, _grouped_product(weights, v.astype(q.dtype)))

    @property
    def _scores_shape(self) -> Shape:
        return (*self.query.shape[:3], self.key.shape[2])

    def _fits_layer(self) -> bool:
        q, k, v = self.query, self.key, self.value
        batches = [x.shape[0] for x in (q, k, v)]
        return (
            self.softcap <= 0
            and self.sink is None
            and self.softmax_type in (None, q.dtype)
            and v.dtype == q.dtype
            and shapes.is_static((*q.shape[1::2], *k.shape[1::2]))
            and k.shape[1::2] == v.shape[1::2]
            and batches.count(1) in (0, 3)  # The layer does not broadcast.
            and 0 not in (*q.shape, *k.shape)
        )

    def _layer_builds(self) -> bool:
        emitter, (_, heads, tokens, _) = self.query.emitter, self.query.shape
        if tokens == 1 and heads == self.key.shape[1] and Quirk.SINGLE_QUERY_ATTENTION.affects(emitter.trt):
            return False
        # A heavy branch with dynamic shapes becomes a loop too.
        may_be_in_loop = emitter.loop_depth or (emitter.open_branches and not shapes.is_static(self._scores_shape))
        if may_be_in_loop and Quirk.ATTENTION_IN_LOOP.affects(emitter.trt):
            return False
        if self.query.dtype == FLOAT32 and not emitter.layers.allows_tf32:
            return False
        return Feature.ATTENTION.is_in(emitter.trt) and not api.is_weakly_typed(emitter.layers.network)

    def _needs_layer(self) -> bool:
        return self.ranks != 1 or self.normalization != "softmax"

    def _scale(self) -> Value | float:
        size = self.query.shape[3]
        if self.scale is not None:
            return float(self.scale)
        if isinstance(size, int):
            return 1 / math.sqrt(max(size, 1))
        return (1 / unary("SQRT", self.query.emitter.value(size).astype(FLOAT32))).astype(self.query.dtype)

    def _mask(self, dtype: DType | None = None) -> Value | None:
        """All masks as one of rank 4. Floats take the query's type by default."""
        dtype = self.query.dtype if dtype is None else dtype
        masks = list(self.masks)
        if self.causal_offset is not None:
            masks += window_masks(token_positions(self.query, self.causal_offset), self.key, -1, 0)
        flags = [mask for mask in masks if mask.dtype == BOOL]
        biases = [mask.astype(dtype) for mask in masks if mask.dtype != BOOL]
        visible = with_rank(functools.reduce(operator.and_, flags), 4) if flags else None
        if not biases:
            return visible
        bias = with_rank(functools.reduce(operator.add, biases), 4)
        return bias if visible is None else _apply(visible, bias)

    def _softmax(self, scores: Value) -> Value:
        x = scores.astype(self.softmax_type or scores.dtype)
        if self.sink is None:
            return softmax(x, 3).astype(scores.dtype)
        sink = expand(self.sink.astype(x.dtype).reshape((1, self.sink.size, 1, 1)), (*x.shape[:3], 1))
        return softmax(concat([sink, x], 3), 3)[..., 1:].astype(scores.dtype)

    def _guarded(self, rows: Value, mask: Value | None) -> Value:
        if mask is None or not self.zero_blind_rows:
            return rows
        best = mask.max(axis=3, keepdims=True)
        return where(best, rows, 0) if mask.dtype == BOOL else where(best == -math.inf, 0, rows)


def spell_out_beside_loops(layers: Layers) -> None:
    """For a finished network, since a loop may come long after an attention."""
    if "add_loop" not in layers.used or not Quirk.ATTENTION_BEFORE_LOOP.affects(layers.trt):
        return
    tensors = {}
    for tensor, spell_out in layers.spelled_out.items():
        tensors[tensor] = spell_out().tensor()
        layers.naming.note_node(tensor.name)
    layers.naming.apply()
    layers.substitute(tensors)


def _apply(mask: Value, scores: Value) -> Value:
    return where(mask, scores, -math.inf) if mask.dtype == BOOL else scores + mask


def _grouped_product(rows: Value, shared: Value, *, transpose: bool = False) -> Value:
    """Heads that share a key head become further rows of one matrix, so that keys and values are never repeated."""
    batch, heads, tokens, size = rows.shape
    groups = shared.shape[1]
    if groups in (heads, 1):
        return matmul(rows, shared, transpose_b=transpose)
    product = matmul(rows.reshape((batch, groups, heads // groups * tokens, size)), shared, transpose_b=transpose)
    return product.reshape((product.shape[0], heads, tokens, product.shape[3]))


def packed_attention_layer(
    query: Value, key: Value, value: Value, bounds: Sequence[Value], scale: float, causal: str, decomposable: bool
) -> Value | None:
    """On [tokens, heads, size], which the cumulative lengths of queries and keys divide. None if it has no kernel."""
    emitter = query.emitter
    if not Feature.ATTENTION_V2.is_in(emitter.trt) or Quirk.NO_PACKED_ATTENTION.affects(emitter.trt):
        return None
    if query.dtype == FLOAT32 and not emitter.layers.allows_tf32:
        return None
    layer = add_attention(query * scale, key, value, None, causal, decomposable)
    for setting, lengths in zip(("query", "key_value"), bounds, strict=True):
        set_form(emitter.trt, layer, setting, PACKED, lengths)
    return emitter.result(layer, query.dtype, (*query.shape[:-1], value.shape[-1]))


def add_attention(
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None,
    causal: str,
    decomposable: bool,
    normalization: str = "softmax",
    ranks: int = 1,
) -> Any:
    """A `trt.IAttention`, named after the node."""
    emitter = query.emitter
    Feature.ATTENTION.require(emitter.trt)
    if api.is_weakly_typed(emitter.layers.network):
        error = unsupported("this needs TensorRT's attention layer, which only a strongly typed network takes")
        error.remedy = "Create the network with NetworkDefinitionCreationFlag.STRONGLY_TYPED."
        raise error
    operation = member(emitter.trt.AttentionNormalizationOp, normalization)
    if Feature.ATTENTION_V2.is_in(emitter.trt):
        layer = emitter.network.add_attention_v2(
            query, key, value, operation, member(emitter.trt.CausalMaskKind, causal)
        )
    elif causal in ("none", "upper_left"):
        layer = emitter.network.add_attention(query, key, value, operation, causal != "none")
    else:
        raise Feature.ATTENTION_V2.refusal()
    layer.name = emitter.naming.layer_names.claim(f"{emitter.owner_name()}_attention")
    layer.metadata = f"[ONNX Layer: {emitter.owner_name()}]"
    if ranks != 1:
        Feature.COLLECTIVES.require(emitter.trt)
        layer.num_ranks = ranks
    layer.decomposable = decomposable
    if mask is not None:
        layer.mask = with_rank(mask, 4).tensor()
    return layer


def hiding_padding(
    query: Value, key: Value, mask: Value | None, lengths: Value, causal: str
) -> tuple[Value | None, Value | None, str]:
    """The mask, the lengths and the causal kind to give a layer on padded keys. One mask may stand for all three."""
    trt = key.emitter.trt
    if not Quirk.IGNORED_LENGTHS.affects(trt):
        return mask, lengths, causal
    Feature.ATTENTION_V2.require(trt)
    kind = member(trt.CausalMaskKind, causal).name
    masks = [key_positions(key) < per_sequence(lengths), *([] if mask is None else [mask])]
    offset = None if kind == "NONE" else 0 if kind == "UPPER_LEFT" else lengths.astype(INT32) - query.shape[2]
    joined = Attention(query, key, key, masks=masks, causal_offset=offset)._mask()
    assert joined is not None
    return expand(joined, (1, 1, query.shape[2], key.shape[2])), None, "none"


def set_form(trt: api.TensorRT, layer: Any, operand: str, form: str, lengths: Value | None) -> None:
    """How the sequences lie in an operand of an attention or cache layer: "query", "key_value" or "update"."""
    if form != PADDED or lengths is not None:
        Feature.ATTENTION_V2.require(trt)
    if form != PADDED:
        setattr(layer, f"{operand}_form", member(trt.AttentionIOForm, form))
    if lengths is not None:
        setattr(layer, f"{operand}_lengths", lengths.astype(INT32).tensor())


def member(enumeration: Any, name: str) -> Any:
    """Of one of TensorRT's enumerations, as an attribute spells it."""
    members = {key.lower(): item for key, item in enumeration.__members__.items()}
    if name.lower() not in members:
        raise invalid(f"{name!r} is not one of {', '.join(members)}")
    return members[name.lower()]
