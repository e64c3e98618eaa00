"""mmcv's RoiAlign, on one feature map or on a pyramid. Unlike ONNX's, its maximum is that of interpolated values."""

from __future__ import annotations

from collections.abc import Sequence

from onnx2trt_py import arrays as xp
from onnx2trt_py.arrays.value import Value
from onnx2trt_py.errors import invalid
from onnx2trt_py.importer.context import Context
from onnx2trt_py.importer.registry import stands_in_for
from onnx2trt_py.ops.mmdeploy import DOMAINS, references
from onnx2trt_py.ops.vision.layouts import require_among, require_positive
from onnx2trt_py.ops.vision.pyramid import Planes, columns_of, pool, samples_for


@stands_in_for("MMCVRoiAlign", domain=DOMAINS, reference=references.roi_align)
def roi_align(
    ctx: Context,
    x: Value,
    rois: Value,
    *,
    mode: str,
    output_height: int = 7,
    output_width: int = 7,
    spatial_scale: float = 1.0,
    sampling_ratio: int = 0,
    aligned: int = 1,
) -> Value:
    require_among(("avg", "max"), mode=mode)
    images, *box = columns_of(rois, 5)
    if mode == "avg":
        return ctx.op.RoiAlign(
            x,
            rois[:, 1:],
            images,
            coordinate_transformation_mode="half_pixel" if aligned else "output_half_pixel",
            output_height=output_height,
            output_width=output_width,
            sampling_ratio=max(sampling_ratio, 0),
            spatial_scale=spatial_scale,
        )
    box, bins = [side * spatial_scale for side in box], (output_height, output_width)
    return _upright(Planes.of([x], 0, images), box, bins, sampling_ratio, aligned, largest=True).astype(x.dtype)


def _upright(
    planes: Planes, box: Sequence[Value], bins: tuple[int, int], ratio: int, aligned: int, *, largest: bool
) -> Value:
    require_positive(output_height=bins[0], output_width=bins[1])
    left, top, right, bottom = (side - 0.5 if aligned else side for side in box)
    height, width = (size if aligned else xp.maximum(size, 1) for size in (bottom - top, right - left))

    def read(rows: Value, columns: Value) -> Value:
        return planes.near(top + rows * height / bins[0], left + columns * width / bins[1])

    return pool(
        read, planes.channels, bins, ratio, (samples_for(height, bins[0]), samples_for(width, bins[1])), largest=largest
    )


def _on_levels(
    maps: Sequence[Value], strides: Sequence[float], finest_scale: int, images: Value, areas: Value
) -> tuple[Planes, Value]:
    """The plane of each region, and its scale. The level is floor(log2(sqrt(area) / finest_scale + 1e-6))."""
    if not maps or len(strides) < len(maps) or min(strides) <= 0:
        raise invalid(f"each of the {len(maps)} feature maps needs a positive stride, and those are {list(strides)}")
    require_positive(finest_scale=finest_scale)
    least = xp.asarray([(finest_scale * (2**level - 1e-6)) ** 2 for level in range(1, len(maps) + 1)])
    levels = xp.minimum((areas[..., None] >= least).sum(-1, xp.int32), len(maps) - 1)
    return Planes.of(maps, levels, images), xp.asarray([1 / stride for stride in strides])[levels]


@stands_in_for("MMCVMultiLevelRoiAlign", domain=DOMAINS, reference=references.multi_level_roi_align)
def multi_level_roi_align(
    ctx: Context,
    rois: Value,
    *maps: Value,
    featmap_strides: Sequence[float],
    output_height: int = 7,
    output_width: int = 7,
    pool_mode: int = 0,
    sampling_ratio: int = 2,
    roi_scale_factor: float = -1.0,
    finest_scale: int = 56,
    aligned: int = 0,
) -> Value:
    images, left, top, right, bottom = columns_of(rois, 5)
    planes, scale = _on_levels(maps, featmap_strides, finest_scale, images, (right - left) * (bottom - top))
    if roi_scale_factor > 0:
        dx, dy = ((size + 1) * ((roi_scale_factor - 1) / 2) for size in (right - left, bottom - top))
        left, top, right, bottom = left - dx, top - dy, right + dx, bottom + dy
    box = [side * scale for side in (left, top, xp.maximum(left, right), xp.maximum(top, bottom))]
    y = _upright(planes, box, (output_height, output_width), sampling_ratio, aligned, largest=not pool_mode)
    return y.astype(maps[0].dtype)


@stands_in_for("MMCVMultiLevelRotatedRoiAlign", domain=DOMAINS, reference=references.multi_level_rotated_roi_align)
def multi_level_rotated_roi_align(
    ctx: Context,
    rois: Value,
    *maps: Value,
    featmap_strides: Sequence[float],
    output_height: int = 7,
    output_width: int = 7,
    clockwise: int = 0,
    sampling_ratio: int = 2,
    roi_scale_factor: float = -1.0,
    finest_scale: int = 56,
    aligned: int = 0,
) -> Value:
    require_positive(output_height=output_height, output_width=output_width)
    images, centre_x, centre_y, width, height, angle = columns_of(rois, 6)
    planes, scale = _on_levels(maps, featmap_strides, finest_scale, images, width * height)
    growth, shift = roi_scale_factor if roi_scale_factor > 0 else 1.0, 0.5 * bool(aligned)
    width, height = (xp.maximum(size * growth * scale, 1) for size in (width, height))
    cos, sin = xp.cos(angle), xp.sin(-angle if clockwise > 0 else angle)

    def read(rows: Value, columns: Value) -> Value:
        y, x = (rows / output_height - 0.5) * height, (columns / output_width - 0.5) * width
        return planes.near(centre_y * scale - shift + y * cos - x * sin, centre_x * scale - shift + y * sin + x * cos)

    samples = samples_for(height, output_height), samples_for(width, output_width)
    return pool(read, planes.channels, (output_height, output_width), sampling_ratio, samples).astype(maps[0].dtype)
