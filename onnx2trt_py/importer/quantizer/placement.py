"""Gives the products of a finished network quantized factors.

Only the whole network shows which products there are, whatever converter, function, branch or loop made them. TensorRT
removes no layer, so each keeps its place and is given other inputs. The builder drops what is left unused.
"""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import ml_dtypes
import numpy as np

from onnx2trt_py.arrays.primitives.convolution import as_kernel
from onnx2trt_py.arrays.primitives.quantization import Groups, dequantize, quantize
from onnx2trt_py.arrays.primitives.reduction import as_factors
from onnx2trt_py.arrays.tracing import emitting_into
from onnx2trt_py.arrays.value import Value
from onnx2trt_py.backend.api import Tensor, numpy_type
from onnx2trt_py.emit.layer_index import Step
from onnx2trt_py.emit.record import CalibrationReport
from onnx2trt_py.errors import ErrorCode, ModelError
from onnx2trt_py.importer.context import Context
from onnx2trt_py.importer.quantizer.products import CARRYING, Factor, Product, Products, objection
from onnx2trt_py.importer.quantizer.rounding import BLOCK, GRIDS, are_the_same, round_weights
from onnx2trt_py.importer.quantizer.tables import Table
from onnx2trt_py.model.tensors import Array, DType
from onnx2trt_py.settings.scales import Rounding, Scales
from onnx2trt_py.symbolic.dtypes import FLOAT32, INT4

NOT_FINITE = "its weights hold infinity or NaN"
IN_FLOAT32 = "it stays in float32"
_REASONS_SHOWN = 3


def quantize_products(ctx: Context) -> None:
    source = ctx.settings.calibration_table
    assert not isinstance(source, Path)
    with np.errstate(all="ignore"), emitting_into(ctx):
        placement = _Placement(ctx, source)
        report = ctx.layers.record.calibration = placement.run()
    ctx.layers.check()
    if not report.quantized and not placement.is_left_to_model:
        error = nothing_quantized(report.type, report.skipped)
        # Scales are for the whole model, of which a search for a fault builds parts.
        if ctx.settings.quantized and not (isinstance(source, Scales) and ctx.settings.outputs):
            raise error
        ctx.log.warning(str(error))


def nothing_quantized(precision: str, left: Mapping[str, str]) -> ModelError:
    reasons = "; ".join(f"{name!r}: {reason}" for name, reason in list(left.items())[:_REASONS_SHOWN])
    reasons = reasons or "the model has no matrix product or convolution"
    return ModelError(ErrorCode.INVALID_VALUE, f"no layer would compute in {precision}: {reasons}")


class _Placement:
    def __init__(self, ctx: Context, source: Scales | Mapping[str, float] | None) -> None:
        self._ctx, self._products = ctx, Products(ctx.layers)
        self._precision = ctx.settings.quantized or "int8"
        self._grid = GRIDS[self._precision]
        self._scales = source if isinstance(source, Scales) else None
        self._table = Table(ctx, source) if isinstance(source, Mapping) else None
        self._pairs: dict[tuple[object, ...], Value] = {}
        self._steps: dict[object, tuple[Value, Value]] = {}
        # TensorRT analyses the network anew after each change, so these wait until all new layers are there.
        self._inputs: list[tuple[Step, int, Tensor]] = []
        self._results: dict[Tensor, Tensor] = {}
        self.is_left_to_model = source is None and self._is_quantized_already()
        if source is None and self._precision != "int4" and not self.is_left_to_model:
            raise ModelError(
                ErrorCode.INVALID_VALUE,
                f"{self._precision} needs real inputs to choose its scales. Give a folder of .npz files with --samples "
                "(samples=), or saved scales or a calibration cache with --calibration-table (calibration_table=)",
            )

    def _is_quantized_already(self) -> bool:
        steps = (step for step in self._ctx.layers.index.steps_since(0) if step.kind == "DEQUANTIZE")
        return any(numpy_type(step.inputs[0].dtype) == self._grid.dtype for step in steps)

    def run(self) -> CalibrationReport:
        report, scales = CalibrationReport(self._precision), self._scales
        counts: dict[str, int] = {}
        for product in self._products.all:
            if isinstance(found := self._roundings(product), str):
                report.skipped[product.name] = found
            else:
                self._place(product, found)
                report.quantized.append(product.name)
            if product.weights is not None:
                counts[product.name] = counts.get(product.name, 0) + product.multiplications
        self._substitute()
        report.quantized = list(dict.fromkeys(report.quantized))
        if scales is not None:
            counts = {name: scales.multiplications.get(name, 0) for name in counts}
            report.errors, report.calibrated_on, report.held_out = scales.errors, scales.calibrated_on, scales.held_out
        report.share = sum(counts.get(name, 0) for name in report.quantized) / max(sum(counts.values()), 1)
        report.unmatched = self._table.unmatched if self._table else []
        return report

    def _substitute(self) -> None:
        for step, slot, tensor in self._inputs:
            step.layer.set_input(slot, tensor)
        self._ctx.substitute(self._results)

    def _roundings(self, product: Product) -> dict[int, Rounding] | str:
        """By the position of the factor, or why there are none."""
        if obstacle := self._products.obstacle(product):
            return obstacle
        if self.is_left_to_model:
            return "the model is quantized, and leaves it in floats"
        dtype, weights = numpy_type(product.step.outputs[0].dtype), product.weights
        if self._scales is not None and product.name in self._scales.left:
            return self._scales.left[product.name]
        if self._ctx.precision and dtype == FLOAT32:
            reason = self._ctx.precision.report.kept.get(product.node)
            return f"{IN_FLOAT32}: {reason}" if reason else IN_FLOAT32
        if self._table is None and (reason := objection(product, self._precision)):
            return reason
        if self._scales is not None:
            return self._saved(product, self._scales.products.get(product.name, {}), dtype)
        found = self._table.roundings(product) if self._table else {}
        if isinstance(found, str) or weights is None:
            return found
        rows = self._products.rows_of(product)
        return found | {weights.slot: round_weights(rows, self._grid)} if np.isfinite(rows).all() else NOT_FINITE

    def _saved(self, product: Product, saved: dict[int, Rounding], dtype: DType) -> dict[int, Rounding] | str:
        wanted = {one.slot: one.is_constant for one in product.factors if one.is_constant or self._precision != "int4"}
        if {slot: one.steps is not None for slot, one in saved.items()} != wanted:
            return "the scales have nothing for it"
        if product.weights and not are_the_same(self._products.rows_of(product), saved[product.weights.slot], dtype):
            reason = f"the scales were saved for other weights than those of {product.name!r}: calibrate again"
            raise ModelError(ErrorCode.INVALID_VALUE, reason)
        return saved

    def _place(self, product: Product, roundings: dict[int, Rounding]) -> None:
        def quantized(factor: Factor) -> Value:
            if (rounding := roundings.get(factor.slot)) is None:
                return self._ctx.wrap(factor.tensor)
            return self._weights(product, factor, rounding) if factor.is_constant else self._pair(factor, rounding)

        step, (a, b) = product.step, map(quantized, product.factors)
        a, b = as_factors(a, b) if product.is_matmul else (a, as_kernel(a, b))
        if product.factors[1].tensor is None:
            self._results[step.outputs[0]] = self._convolution_like(step, a, b)
        else:
            self._inputs += [(step, 0, a.tensor()), (step, 1, b.tensor())]
        self._ctx.naming.note_node_of(step.layer)

    def _convolution_like(self, step: Step, x: Value, kernel: Value) -> Tensor:
        """A layer that holds its kernel cannot give it up, so another takes its place."""
        ctx, old = self._ctx, step.layer
        add = ctx.network.add_convolution_nd if step.kind == "CONVOLUTION" else ctx.network.add_deconvolution_nd
        inputs = [x.tensor(), kernel.tensor(), *step.inputs[2:]]
        new = add(inputs[0], old.num_output_maps, old.kernel_size_nd, ctx.trt.Weights(), ctx.trt.Weights())
        if (bias := self._products.held(step, "bias")).size:
            name = ctx.layers.record.layer_weights.get((step.position, "bias"), f"{old.name}_bias")
            ctx.weights.attach(new, bias=self._constant(bias.copy(), name))
        for slot, tensor in enumerate(inputs[1:], 1):
            new.set_input(slot, tensor)
        for setting in ("num_groups", "stride_nd", "dilation_nd", "padding_mode", "pre_padding", "post_padding"):
            setattr(new, setting, getattr(old, setting))
        return new.get_output(0)

    def _pair(self, factor: Factor, rounding: Rounding) -> Value:
        """A quantize and a dequantize layer, which all readers of the tensor share."""
        smoothing = rounding.smoothing
        key = (
            factor.tensor,
            rounding.scale.item(),
            None if smoothing is None else (factor.summed_axis, smoothing.tobytes()),
        )
        if key not in self._pairs:
            x, name = self._ctx.wrap(factor.tensor), self._name_of(factor.tensor)
            dtype, step = x.dtype, self._ctx.layers.index.producer(factor.tensor)
            if smoothing is None and step and step.kind == "CAST" and numpy_type(step.inputs[0].dtype) == FLOAT32:
                x = self._ctx.wrap(step.inputs[0])  # It need not be rounded twice.
            if smoothing is not None:
                shape = [-1 if axis == factor.summed_axis else 1 for axis in range(x.rank)]
                x = x * self._constant(smoothing.reshape(shape).astype(x.dtype), f"{name}_smoothing")
            # With a scale of 16 bits, TensorRT would store the unscaled sums in that type, where they overflow.
            scale = self._constant(rounding.scale, f"{name}_scale")
            self._pairs[key] = dequantize(quantize(x, scale, None, self._grid.dtype), scale, dtype=dtype)
        return self._pairs[key]

    def _weights(self, product: Product, factor: Factor, rounding: Rounding) -> Value:
        assert rounding.steps is not None
        dtype, steps = numpy_type(product.step.outputs[0].dtype), factor.from_rows(rounding.steps)
        scale, groups = rounding.scale.reshape(-1), Groups(factor.output_axis)
        has_columns = product.is_matmul and product.is_dense and factor.output_axis == len(factor.shape) - 1
        if is_turned := has_columns and self._grid.dtype != INT4:  # With a row for each output, the kernel is faster.
            steps, groups = rounding.steps, Groups(0)
        if self._grid.dtype == INT4:  # Older releases take blocks only in a matrix, and kernels only scales of 16 bits.
            steps, groups = steps.reshape(factor.shape[-2:]), Groups(factor.summed_axis - steps.ndim + 2, BLOCK)
            least = float(ml_dtypes.finfo(dtype).smallest_subnormal)
            scale = np.maximum(rounding.scale if groups.axis else rounding.scale.T, least).astype(dtype)
        key = product.name if self._scales else self._products.identity_of(product)
        if key not in self._steps:
            own = self._ctx.layers.record.layer_weights.get((product.step.position, "kernel"), product.name)
            name = own if factor.tensor is None else self._name_of(factor.tensor)
            stored = self._constant(self._grid.from_bytes(steps), f"{name}_{self._precision}")
            self._steps[key] = stored, self._constant(scale, f"{name}_scale")
        stored, scales = self._steps[key]
        real = dequantize(stored, scales, None, groups if scales.size > 1 else Groups(), dtype)
        return (real.mT if is_turned else real).reshape(factor.shape)

    def _name_of(self, tensor: Tensor) -> str:
        return str(self._ctx.layers.index.source(tensor, CARRYING).name)

    def _constant(self, array: Array, name: str) -> Value:
        constant = self._ctx.constant(np.asarray(array, order="C").view())
        constant.name = name
        return constant
