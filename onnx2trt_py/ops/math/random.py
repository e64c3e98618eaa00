"""Random numbers."""

from __future__ import annotations

import math
from collections.abc import Sequence

from onnx2trt_py import arrays as xp
from onnx2trt_py.arrays import primitives as p
from onnx2trt_py.arrays.value import Value
from onnx2trt_py.backend.api import inputs_of, is_rtx
from onnx2trt_py.emit.seed import FIXED_SEED, SEED_INPUT
from onnx2trt_py.errors import invalid
from onnx2trt_py.importer.context import Context
from onnx2trt_py.importer.registry import converter
from onnx2trt_py.model.tensors import DType, dtype_from_onnx, dtype_to_onnx
from onnx2trt_py.symbolic.shapes import Dim, Size, volume

_STEPS = 1 << 24  # Of float32, between 0 and 1.
_PRIME, _MULTIPLIER = 2**31 - 1, 950_706_376


def _draw(ctx: Context, operation: str, shape: Sequence[Dim], seed: float | None) -> Value:
    if seed is not None:
        ctx.log.warning("TensorRT's random numbers take no seed, so the attribute 'seed' has no effect.")
    if not ctx.settings.seed_input and is_rtx(ctx.trt):
        ctx.log.warning("TensorRT-RTX draws the same random numbers in every run, unless you give seed_input=True.")
    count = volume(shape)
    if count == 0:
        return xp.zeros(shape, dtype=xp.float32)
    layer = ctx.network.add_fill(
        (0 if isinstance(count, Size) else count,), getattr(ctx.trt.FillOperation, operation), ctx.types[xp.float32]
    )
    if isinstance(count, Size):
        layer.set_input(0, ctx.shape_tensors.vector([count]))
    layer.alpha, layer.beta = 0.0, 1.0
    return ctx.result(layer, xp.float32, (count,)).reshape(shape)


def uniform(ctx: Context, shape: Sequence[Dim], seed: float | None = None) -> Value:
    """From 0 up to, and never reaching, 1."""
    draws = _draw(ctx, "RANDOM_UNIFORM", shape, seed)
    if not ctx.settings.seed_input:
        return xp.minimum(draws, 1 - 1 / _STEPS)
    # A universal hash, which the seed chooses, makes independent numbers from the same draws.
    first, second = ((_seed(ctx) * _STEPS).astype(xp.int64)[index] for index in range(2))
    factor = (first + 1) * _MULTIPLIER % _PRIME
    hashed = ((draws * _STEPS).astype(xp.int64) * factor + second * 128) % _PRIME
    return (hashed // 128).astype(xp.float32) * (1 / _STEPS)


def _normal(ctx: Context, shape: Sequence[Dim], seed: float | None) -> Value:
    if not ctx.settings.seed_input:
        return _draw(ctx, "RANDOM_NORMAL", shape, seed)
    pairs = uniform(ctx, (2, volume(shape)), seed)  # For Box and Muller's transform.
    return (xp.sqrt(xp.log(1 - pairs[0]) * -2) * xp.cos(pairs[1] * math.tau)).reshape(shape)


def _seed(ctx: Context) -> Value:
    network = ctx.layers.network
    found = [tensor for tensor in inputs_of(network) if tensor.name == SEED_INPUT]
    return ctx.wrap(found[0] if found else network.add_input(SEED_INPUT, ctx.types[xp.float32], FIXED_SEED.shape))


def _type(ctx: Context, code: int) -> DType:
    return ctx.graph_type(dtype_from_onnx(code))


def _code(x: Value, code: int | None) -> int:
    return dtype_to_onnx(x.dtype) if code is None else code


@converter("RandomUniform")
def random_uniform(
    ctx: Context, *, shape: Sequence[Dim], dtype: int = 1, low: float = 0, high: float = 1, seed: float | None = None
) -> Value:
    """`seed` has no effect."""
    return (uniform(ctx, shape, seed) * (high - low) + low).astype(_type(ctx, dtype))


@converter("RandomUniformLike")
def random_uniform_like(
    ctx: Context, x: Value, *, dtype: int | None = None, low: float = 0, high: float = 1, seed: float | None = None
) -> Value:
    """`seed` has no effect."""
    return random_uniform(ctx, shape=x.shape, dtype=_code(x, dtype), low=low, high=high, seed=seed)


@converter("RandomNormal")
def random_normal(
    ctx: Context, *, shape: Sequence[Dim], dtype: int = 1, mean: float = 0, scale: float = 1, seed: float | None = None
) -> Value:
    """`seed` has no effect."""
    return (_normal(ctx, shape, seed) * scale + mean).astype(_type(ctx, dtype))


@converter("RandomNormalLike")
def random_normal_like(
    ctx: Context, x: Value, *, dtype: int | None = None, mean: float = 0, scale: float = 1, seed: float | None = None
) -> Value:
    """`seed` has no effect."""
    return random_normal(ctx, shape=x.shape, dtype=_code(x, dtype), mean=mean, scale=scale, seed=seed)


@converter("Bernoulli")
def bernoulli(ctx: Context, x: Value, *, dtype: int | None = None, seed: float | None = None) -> Value:
    """`seed` has no effect."""
    return (uniform(ctx, x.shape, seed) < x.astype(xp.float32)).astype(_type(ctx, _code(x, dtype)))


@converter("Multinomial")
def multinomial(ctx: Context, x: Value, *, dtype: int = 6, sample_size: int = 1, seed: float | None = None) -> Value:
    """`seed` has no effect. The work grows with the number of samples times the number of classes."""
    if x.rank != 2 or sample_size < 1:
        raise invalid(f"cannot draw {sample_size} sample(s) from {x!r}")
    logits, shape = x.astype(xp.float32), (x.shape[0], sample_size)
    weights = xp.exp(logits - logits.max(axis=1, keepdims=True))
    starts = p.cumsum(weights, 1, exclusive=True)
    # Classes of weight zero at the end start at the total, which a draw must stay below even after rounding.
    draws = uniform(ctx, shape, seed) * (xp.max(starts + weights, axis=1, keepdims=True) * (1 - 2**-20))
    # No binary search: a loop whose body reads random numbers from outside gets wrong results.
    passed = ~(draws[:, :, None] < starts[:, None, :])
    return (passed.sum(axis=2, dtype=xp.int32) - 1).astype(_type(ctx, dtype))
