"""The plugins that cut regions out of feature maps."""

from __future__ import annotations

from collections.abc import Sequence

from onnx2trt_py import arrays as xp
from onnx2trt_py.arrays.primitives.suppression import corners_of
from onnx2trt_py.arrays.value import Value
from onnx2trt_py.errors import invalid
from onnx2trt_py.importer.context import Context
from onnx2trt_py.importer.registry import stands_in_for
from onnx2trt_py.ops.nvidia import DOMAINS, references
from onnx2trt_py.ops.vision.layouts import require_among, require_positive, shaped
from onnx2trt_py.ops.vision.pyramid import Planes, columns_of, pool, samples_for

_LEGACY_THRESHOLD = 224**2 * 2 / 1024**2 / 16


@stands_in_for("ROIAlign_TRT", domain=DOMAINS, reference=references.roi_align, versions=("1", "2"))
@stands_in_for("ROIAlignX_TRT", domain=DOMAINS, reference=references.roi_align)  # DeepStream-Yolo-Seg's copy.
def roi_align(
    ctx: Context,
    x: Value,
    rois: Value,
    batch_indices: Value,
    *,
    coordinate_transformation_mode: int = 1,
    mode: int = 1,
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Value:
    require_among(range(2), coordinate_transformation_mode=coordinate_transformation_mode, mode=mode)
    return ctx.op.RoiAlign(
        x,
        rois,
        batch_indices,
        coordinate_transformation_mode="half_pixel" if coordinate_transformation_mode else "output_half_pixel",
        mode="avg" if mode else "max",
        output_height=output_height,
        output_width=output_width,
        sampling_ratio=sampling_ratio,
        spatial_scale=spatial_scale,
    )


def _images(rois: Value) -> Value:
    """The image of each of the regions [batch, count, ...], as [batch * count, 1, 1]."""
    batch, count = rois.shape[:2]
    return xp.broadcast_to(xp.arange(batch, dtype=xp.int32)[:, None], (batch, count)).reshape(batch * count, 1, 1)


@stands_in_for("PyramidROIAlign_TRT", domain=DOMAINS, reference=references.pyramid_roi_align)
def pyramid_roi_align(
    ctx: Context,
    rois: Value,
    p2: Value,
    p3: Value,
    p4: Value,
    p5: Value,
    *,
    fpn_scale: int = 224,
    pooled_size: int = 7,
    image_size: Sequence[int] = (1024, 1024),
    roi_coords_absolute: int = 1,
    roi_coords_swap: int = 0,
    roi_coords_plusone: int = 0,
    roi_coords_transform: int = 2,
    sampling_ratio: int = 0,
    legacy: int = 0,
) -> Value:
    if len(image_size) != 2 or min(image_size) < 1:
        raise invalid(f"attribute 'image_size' must be a height and a width, and is {list(image_size)}")
    require_positive(fpn_scale=fpn_scale, pooled_size=pooled_size)
    threshold = fpn_scale**2 / (image_size[0] * image_size[1]) / 4
    if legacy:
        roi_coords_absolute, roi_coords_swap, roi_coords_plusone, roi_coords_transform = 0, 1, 0, -1
        sampling_ratio, threshold = 1, _LEGACY_THRESHOLD
    require_among(range(-1, 3), roi_coords_transform=roi_coords_transform)
    ends_on_corners = int(roi_coords_transform == -1)
    if pooled_size == ends_on_corners:
        raise invalid("the legacy transform needs a pooled_size above 1")
    batch, count, _ = shaped(rois, "the regions", p2.shape[0], None, 4).shape
    sides = columns_of(corners_of(rois.astype(xp.float32), centred=False).reshape(batch * count, 4), 4)
    order = (0, 1, 2, 3) if roi_coords_swap else (1, 0, 3, 2)
    top, left, bottom, right = (
        xp.clip(sides[side] / (length if roi_coords_absolute else 1), 0, 1)
        for side, length in zip(order, [*image_size] * 2, strict=True)
    )
    extra = bool(roi_coords_plusone)
    area = (bottom - top + extra / image_size[0]) * (right - left + extra / image_size[1])
    levels = (area[..., None] > xp.asarray([threshold * 4**level for level in range(3)])).sum(-1, xp.int32)
    planes = Planes.of([p2, p3, p4, p5], levels, _images(rois))
    height, width = (length.astype(xp.float32) - ends_on_corners for length in (planes.heights, planes.widths))
    sizes, shift = ((bottom - top) * height, (right - left) * width), 0.5 * (roi_coords_transform == 2)

    def read(rows: Value, columns: Value) -> Value:
        y = top * height - shift + rows * sizes[0] / (pooled_size - ends_on_corners)
        x = left * width - shift + columns * sizes[1] / (pooled_size - ends_on_corners)
        return planes.near(y, x, margin=2**24)

    rows, columns = (xp.maximum(samples_for(size, pooled_size), 1) for size in sizes)
    y = pool(
        read,
        planes.channels,
        (pooled_size,) * 2,
        sampling_ratio,
        (rows, columns),
        offset=0.5 * (roi_coords_transform > 0),
    )
    return y.reshape(batch, count, *y.shape[1:])


@stands_in_for("CropAndResize", domain=DOMAINS, reference=references.crop_and_resize)
@stands_in_for("CropAndResizeDynamic", domain=DOMAINS, reference=references.crop_and_resize, versions=("1", "2"))
def crop_and_resize(ctx: Context, x: Value, boxes: Value, *, crop_height: int, crop_width: int) -> Value:
    require_positive(crop_height=crop_height, crop_width=crop_width)
    batch, count = shaped(boxes, "the boxes", x.shape[0], None, *(4, 1)[: max(boxes.ndim - 2, 1)]).shape[:2]
    top, left, bottom, right = columns_of(boxes.reshape(batch * count, 4), 4)
    planes = Planes.of([x], 0, _images(boxes))

    def line(first: Value, last: Value, steps: int, length: Value) -> Value:
        """[regions, 1, steps]. A box that ends on the image's edge stays inside, whatever the rounding."""
        share = xp.linspace(0.0, 1.0, steps) if steps > 1 else xp.asarray([0.5])
        at = xp.clip(first + (last - first) * share, xp.minimum(first, last), xp.maximum(first, last))
        return at * (length.astype(xp.float32) - 1)

    rows, columns = line(top, bottom, crop_height, planes.heights).mT, line(left, right, crop_width, planes.widths)
    crops = xp.moveaxis(planes.near(rows, columns, margin=0), -1, 1)
    return crops.reshape(batch, count, *crops.shape[1:])
