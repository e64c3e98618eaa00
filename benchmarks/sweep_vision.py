"""The sweep's architectures from torchvision and timm."""

import functools
import re

from sweep_export import Architecture, Input, Network, images


def thinned(model):
    """Drops each block that repeats the one before it, since few of these models take their depth as an argument."""
    from torch import nn

    def outline(block):
        shifted = [getattr(part, "shift_size", None) for part in block.modules()]
        return re.sub(r"\d\.\d+", "", repr(block)), shifted

    for blocks in [part for part in model.modules() if isinstance(part, nn.Sequential | nn.ModuleList)]:
        seen = []
        for name, block in list(blocks.named_children()):
            if list(block.children()) and list(block.parameters()) and outline(block) in seen[-2:]:
                setattr(blocks, name, nn.Identity())
            else:
                seen.append(outline(block))
    return model


def classifier(name, **settings):
    def make(models):
        return Network(thinned(models.get_model(name, num_classes=10, **settings)), {"x": images()})

    return make


def small_resnet(models, **settings):
    return models.ResNet(models.resnet.BasicBlock, [1, 1, 1, 1], **settings)


def vit(models):
    return Network(models.VisionTransformer(32, 8, 1, 2, 32, 64, num_classes=10), {"x": images(32)})


def swin(models, *, v2=False):
    parts = models.swin_transformer
    blocks = {"block": parts.SwinTransformerBlockV2, "downsample_layer": parts.PatchMergingV2} if v2 else {}
    model = models.SwinTransformer([4, 4], 16, [2, 1], [2, 2], [4, 4], num_classes=10, **blocks)
    return Network(model, {"x": images(32)})


def maxvit(models):
    model = models.MaxVit((32, 32), 16, 4, [16, 32], [1, 1], 8, 0.0, num_classes=10)
    return Network(model, {"x": images(32)})


def segmenter(name, argument="x"):
    def make(models):
        model = models.get_model(name, weights_backbone=None, num_classes=5)
        return Network(thinned(model), {argument: images()})

    return make


def raft(models):
    inputs = {name: Input(("batch", 3, 128, 128)) for name in ("image1", "image2")}
    return Network(thinned(models.optical_flow.raft_small()), inputs, {"num_flow_updates": 2})


def video(name):
    def make(models):
        from torch import nn

        clip = Input(("batch", 3, "frames", "height", "width"))
        sizes = {"frames": (8, 12), "height": (32, 48), "width": (32, 40)}
        stages = list(models.get_model(name).children())[:3]
        return Network(thinned(nn.Sequential(*stages, nn.AdaptiveAvgPool3d(1))), {"input": clip}, sizes=sizes)

    return make


def video_swin(models):
    model = models.video.SwinTransformer3d([2, 4, 4], 16, [2, 1], [2, 2], [2, 4, 4], num_classes=10)
    return Network(model, {"x": Input(("batch", 3, 8, 32, 32))})


def mvit(models):
    block = models.video.mvit.MSBlockConfig(2, 16, 32, [3, 3, 3], [3, 3, 3], [1, 2, 2], [1, 2, 2])
    last = models.video.mvit.MSBlockConfig(2, 32, 32, [], [], [], [])
    model = models.video.MViT((32, 32), 4, [block, last], True, False, True, True, num_classes=10)
    return Network(model, {"x": Input(("batch", 3, 4, 32, 32))})


def one_image(model):
    picture = Input((1, 3, "height", "width"), lambda rng, shape: rng.random(shape, "float32"))
    return Network(model, {"images": picture}, sizes={"height": (96, 128), "width": (128, 128)})


def detector(name, **settings):
    def make(models):
        detection = models.detection
        layers = {f"layer{stage + 1}": str(stage) for stage in range(4)}
        backbone = detection.backbone_utils.BackboneWithFPN(small_resnet(models), layers, [64, 128, 256, 512], 32)
        return one_image(getattr(detection, name)(backbone, num_classes=3, min_size=96, max_size=160, **settings))

    return make


def ssdlite(models):
    settings = {"num_classes": 3, "topk_candidates": 30, "detections_per_img": 20}
    return one_image(models.detection.ssdlite320_mobilenet_v3_large(weights_backbone=None, **settings))


TWO_STAGES = {"rpn_pre_nms_top_n_test": 50, "rpn_post_nms_top_n_test": 30, "box_detections_per_img": 5}
ONE_STAGE = {"topk_candidates": 30, "detections_per_img": 20}

TORCHVISION = {
    "classification": {
        "convnext": classifier("convnext_tiny"),
        "densenet": lambda models: Network(models.DenseNet(8, (2, 2), 16, num_classes=10), {"x": images()}),
        "efficientnet": classifier("efficientnet_b0"),
        "googlenet": classifier("googlenet", aux_logits=False, init_weights=False),
        "maxvit": maxvit,
        "mnasnet": classifier("mnasnet0_5"),
        "mobilenet_v2": classifier("mobilenet_v2", width_mult=0.25),
        "mobilenet_v3": classifier("mobilenet_v3_small"),
        "regnet": classifier("regnet_y_400mf"),
        "resnet": classifier("resnet18"),
        "resnext": classifier("resnext50_32x4d"),
        "shufflenet_v2": classifier("shufflenet_v2_x0_5"),
        "squeezenet": classifier("squeezenet1_1"),
        "swin": swin,
        "swin_v2": functools.partial(swin, v2=True),
        "vit": vit,
    },
    "segmentation": {
        "deeplabv3": segmenter("deeplabv3_mobilenet_v3_large"),
        "fcn": segmenter("fcn_resnet50"),
        "lraspp": segmenter("lraspp_mobilenet_v3_large", "input"),
    },
    "flow and depth": {"raft": raft},
    "video": {"mc3": video("mc3_18"), "mvit": mvit, "r2plus1d": video("r2plus1d_18"), "swin3d": video_swin},
    "detection": {
        "faster_rcnn": detector("FasterRCNN", **TWO_STAGES),
        "fcos": detector("FCOS", **ONE_STAGE),
        "keypoint_rcnn": detector("KeypointRCNN", num_keypoints=3, **TWO_STAGES),
        "mask_rcnn": detector("MaskRCNN", **TWO_STAGES),
        "retinanet": detector("RetinaNet", **ONE_STAGE),
        "ssdlite": ssdlite,
    },
}

PLAIN = {"img_size": 32, "patch_size": 8, "embed_dim": 32, "depth": 1}
HEADS = PLAIN | {"num_heads": 2}
STAGES = {"depths": (1, 1, 1, 1), "dims": (16, 16, 32, 32)}

# A name, the image's side if the model fixes it, and the settings.
TIMM = [
    ("beit_base_patch16_224", 32, HEADS),
    ("cait_xxs24_224", 32, HEADS | {"depth_token_only": 1}),
    ("coatnet_pico_rw_224", 64, {"img_size": 64}),
    ("convit_tiny", 32, HEADS | {"depth": 2, "local_up_to_layer": 1}),
    ("convmixer_768_32", None, {}),
    ("convnextv2_atto", None, STAGES),
    ("cs3darknet_focus_s", None, {}),
    ("davit_tiny", 64, {"depths": (1, 1), "embed_dims": (16, 32), "num_heads": (2, 2), "window_size": 4}),
    ("deit_tiny_distilled_patch16_224", 32, HEADS),
    ("dla46_c", 64, {}),
    ("eca_nfnet_l0", None, {}),
    ("edgenext_xx_small", None, {"depths": (1, 1, 1, 1), "global_block_counts": (0, 0, 0, 1)}),
    ("efficientformer_l1", 224, {"depths": (1, 1, 1, 2), "embed_dims": (16, 16, 32, 32)}),
    ("efficientvit_b0", None, {"depths": (1, 1, 1, 1, 1)}),
    ("ese_vovnet19b_dw", None, {}),
    ("eva02_tiny_patch14_224", 32, HEADS),
    ("fasternet_t0", None, {"depths": (1, 1, 1, 1)}),
    ("focalnet_tiny_srf", None, {}),
    ("gmlp_ti16_224", 224, {}),
    ("hgnetv2_b0", None, {}),
    ("inception_next_atto", None, STAGES),
    ("lambda_resnet26t", 64, {}),
    ("mambaout_femto", None, STAGES),
    ("mixer_s32_224", 224, {}),
    ("mobilenetv4_conv_small", None, {}),
    ("mobilevitv2_050", 64, {}),
    ("nest_tiny", 32, {"img_size": 32}),
    ("pit_ti_224", 224, {}),
    ("poolformerv2_s12", None, {}),
    ("pvt_v2_b0", None, {"depths": (1, 1, 1, 1)}),
    ("repvgg_a0", None, {}),
    ("res2net50_48w_2s", None, {}),
    ("resnest14d", None, {}),
    ("resnetv2_50d_evos", None, {}),
    ("sequencer2d_s", 56, {"img_size": 56, "layers": (1, 1, 1, 1), "hidden_sizes": (8, 8, 8, 8)}),
    ("skresnet18", None, {}),
    ("starnet_s050", None, {}),
    ("tf_efficientnet_lite0", None, {}),
    ("tiny_vit_5m_224", 224, {"depths": (1, 1, 1, 1)}),
    ("twins_svt_small", 64, {"depths": (2, 1, 1, 1), "embed_dims": (8, 16, 32, 48), "num_heads": (2, 2, 2, 2)}),
    ("xcit_nano_12_p16_224", None, {"depth": 1, "cls_attn_layers": 1, "embed_dim": 32}),
]


def from_torchvision(make):
    import torchvision

    return make(torchvision.models)


def from_timm(name, side, settings):
    import timm

    return Network(thinned(timm.create_model(name, num_classes=10, **settings)), {"x": images(side)})


ARCHITECTURES = [
    Architecture(f"torchvision/{name}", task, functools.partial(from_torchvision, make))
    for task, group in TORCHVISION.items()
    for name, make in group.items()
] + [Architecture(f"timm/{row[0]}", "classification", functools.partial(from_timm, *row)) for row in TIMM]
