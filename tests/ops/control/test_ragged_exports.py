"""The loops that torch and torchvision export."""

import numpy as np
import pytest

from onnx2trt_py.testing import check

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore")
RANDOM = np.random.default_rng(0)


def export(module, feeds, path, *, dynamo=False):
    """The first axis of each input is dynamic."""
    arguments = tuple(map(torch.from_numpy, feeds.values()))
    if dynamo:
        options = {"dynamic_shapes": [{0: torch.export.Dim.DYNAMIC}] * len(feeds), "verbose": False}
    else:
        options = {"dynamic_axes": {name: {0: f"{name}_rows"} for name in feeds}, "opset_version": 17}
    torch.onnx.export(module.eval(), arguments, path, input_names=list(feeds), dynamo=dynamo, **options)
    return path


@pytest.mark.parametrize("dynamo", [False, True], ids=["TorchScript", "dynamo"])
@pytest.mark.parametrize("mode", ["sum", "mean", "max", "weighted"])
def test_embedding_bag(mode, dynamo, tmp_path):
    if dynamo:
        pytest.importorskip("onnxscript")
    torch.manual_seed(0)
    feeds = {"ids": RANDOM.integers(0, 50, 900), "offsets": np.int64([0, 2, 2, 7, 400])}
    if mode == "weighted":
        feeds["weights"] = RANDOM.random(900, np.float32)
    bags = torch.nn.EmbeddingBag(50, 32, mode="sum" if mode == "weighted" else mode)
    check(export(bags, feeds, tmp_path / "bags.onnx", dynamo=dynamo), feeds, static=False, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("found", [5, 0])
def test_masks_and_keypoints(found, tmp_path):
    heads = pytest.importorskip("torchvision.models.detection.roi_heads")

    class Finish(torch.nn.Module):
        def forward(self, maps, boxes, keep, image):
            kept = torch.nonzero(keep)[:, 0]
            masks = heads.paste_masks_in_image(maps[kept][:, :1], boxes[kept], torch._shape_as_tensor(image).unbind())
            return masks, *heads.heatmaps_to_keypoints(maps[kept], boxes[kept])

    corners = RANDOM.random((6, 2, 2), np.float32).cumsum(1).reshape(6, 4) * 20
    feeds = {"maps": RANDOM.random((6, 3, 14, 14), np.float32), "boxes": corners, "keep": np.ones(6, bool)}
    feeds["image"] = np.zeros((40, 50), np.float32)
    path = export(Finish(), feeds, tmp_path / "finish.onnx")
    check(path, feeds | {"keep": np.arange(6) < found}, static=False, atol=1e-4, rtol=1e-4)
