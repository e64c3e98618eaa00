"""One step of a training optimizer, for any number of tensors."""

from __future__ import annotations

from collections.abc import Callable

from onnx2trt_py import arrays as xp
from onnx2trt_py.arrays.value import Value
from onnx2trt_py.errors import invalid
from onnx2trt_py.importer.context import Context
from onnx2trt_py.importer.registry import converter

_DOMAIN = "ai.onnx.preview.training"


def _for_each(update: Callable[..., tuple[Value, ...]], tensors: tuple[Value, ...], kinds: int) -> list[Value]:
    """Inputs and outputs are both listed kind by kind: all weights, then all gradients, and so on."""
    count = len(tensors) // kinds
    if not count or len(tensors) % kinds:
        raise invalid(f"expected {kinds} inputs for each optimized tensor, and got {len(tensors)} in all")
    updated = [update(*tensors[index::count]) for index in range(count)]
    return [value for kind in zip(*updated, strict=True) for value in kind]


@converter("Adagrad", domain=_DOMAIN)
def adagrad(
    ctx: Context,
    rate: Value,
    step: Value,
    *tensors: Value,
    decay_factor: float = 0.0,
    epsilon: float = 1e-6,
    norm_coefficient: float = 0.0,
) -> list[Value]:
    rate = rate / (step.astype(rate.dtype) * decay_factor + 1)

    def update(x: Value, gradient: Value, squares: Value) -> tuple[Value, ...]:
        gradient = x * norm_coefficient + gradient
        squares = squares + gradient * gradient
        return x - rate.astype(x.dtype) * gradient / (xp.sqrt(squares) + epsilon), squares

    return _for_each(update, tensors, 3)


@converter("Adam", domain=_DOMAIN)
def adam(
    ctx: Context,
    rate: Value,
    step: Value,
    *tensors: Value,
    alpha: float = 0.9,
    beta: float = 0.999,
    epsilon: float = 1e-6,
    norm_coefficient: float = 0.0,
    norm_coefficient_post: float = 0.0,
) -> list[Value]:
    time = step.astype(xp.float32)
    rate = rate * xp.where(step > 0, xp.sqrt(1 - beta**time) / (1 - alpha**time), 1).astype(rate.dtype)

    def update(x: Value, gradient: Value, mean: Value, squares: Value) -> tuple[Value, ...]:
        gradient = x * norm_coefficient + gradient
        mean = mean * alpha + gradient * (1 - alpha)
        squares = squares * beta + gradient * gradient * (1 - beta)
        x = x - rate.astype(x.dtype) * mean / (xp.sqrt(squares) + epsilon)
        return x * (1 - norm_coefficient_post), mean, squares

    return _for_each(update, tensors, 4)


@converter("Momentum", domain=_DOMAIN)
def momentum(
    ctx: Context,
    rate: Value,
    step: Value,
    *tensors: Value,
    alpha: float,
    beta: float,
    mode: str,
    norm_coefficient: float,
) -> list[Value]:
    if mode not in ("standard", "nesterov"):
        raise invalid(f"mode must be 'standard' or 'nesterov', and is {mode!r}")

    def update(x: Value, gradient: Value, velocity: Value) -> tuple[Value, ...]:
        gradient = x * norm_coefficient + gradient
        velocity = velocity * alpha + xp.where(step > 0, gradient * beta, gradient)
        return x - rate.astype(x.dtype) * (gradient + velocity * alpha if mode == "nesterov" else velocity), velocity

    return _for_each(update, tensors, 3)
