"""A model from raw pixels to ranked triplets, as one module of plain tensors that can be traced."""

from abc import ABC, abstractmethod
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.structures import ImageList
from torch import Tensor, nn
from torch.nn import functional as F

from gpsnet_d2.d2.relation_stage import RelationStage
from gpsnet_d2.detectors.interface import ImageFeatures
from gpsnet_d2.errors import GPSNetError
from gpsnet_d2.layers.pyramid import Pyramid
from gpsnet_d2.layers.tracing import extents, size_table
from gpsnet_d2.open_vocabulary.model import OpenVocabularyModel
from gpsnet_d2.relations.decoding import Query
from gpsnet_d2.relations.records import Objects

# A height and a width, which are tensors in a trace.
Size = tuple[Any, Any]
Outputs = tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]


class WholeModel(nn.Module, ABC):
    """Resizes as `DefaultPredictor` does, then runs the model's own three stages."""

    def __init__(self, cfg: CfgNode, model: Any, stage: RelationStage) -> None:
        super().__init__()
        self.model = model
        self.stage = stage
        self.short_side = cfg.INPUT.MIN_SIZE_TEST
        self.long_side = cfg.INPUT.MAX_SIZE_TEST
        self.is_bgr = cfg.INPUT.FORMAT == "BGR"

    @abstractmethod
    def detect(self, pixels: Tensor, size: Size) -> tuple[ImageFeatures, Objects]:
        """Find the objects in the resized (1, 3, height, width) image."""

    def resize(self, image: Tensor) -> tuple[Tensor, Size]:
        """Return the (1, 3, height, width) input of an (H, W, 3) uint8 RGB image, and its size."""
        sides = size_table([image.shape[:2]])[0].double()
        scale = torch.minimum(self.short_side / sides.min(), self.long_side / sides.max())
        height, width = (sides * scale + 0.5).long().clamp(min=1).unbind()
        pixels = image.permute(2, 0, 1)[None].float()
        # As Pillow does it: across, then down, rounding halves up after each.
        sizes: list[Size] = [(pixels.size(2), width), (height, width)]
        for size in sizes:
            pixels = F.interpolate(pixels, size, mode="bilinear", antialias=True)
            pixels = (pixels + 0.5001).floor()
        return pixels.flip(1) if self.is_bgr else pixels, (height, width)

    def forward(self, image: Tensor) -> Outputs:
        """Return boxes, labels, scores, pairs, predicates and relation scores."""
        features, objects = self.detect(*self.resize(image))
        (graph,) = self.stage.relate(features, [objects], [Query()])
        sizes = extents([image.shape[:2], objects.image_size]).float()
        boxes = (objects.boxes[graph.objects.rows] * (sizes[0] / sizes[1])).minimum(sizes[0])
        relations = graph.relations
        assert relations.scores is not None
        return (
            boxes,
            graph.objects.classes,
            graph.objects.scores,
            relations.pairs,
            relations.predicates,
            relations.scores,
        )


class WholeRCNN(WholeModel):
    def detect(self, pixels: Tensor, size: Size) -> tuple[ImageFeatures, Objects]:
        pixels = (pixels - self.model.pixel_mean) / self.model.pixel_std
        height, width = size
        step = self.model.backbone.size_divisibility
        padding = (0, (step - width % step) % step, 0, (step - height % step) % step)
        maps = self.model.backbone(F.pad(pixels, padding))
        proposals, _ = self.model.proposal_generator(ImageList(pixels, [size]), maps)
        features = ImageFeatures([size], Pyramid(maps), proposals)
        return features, self.model.roi_heads.detect(features)[0]


class WholeStarter(WholeModel):
    def detect(self, pixels: Tensor, size: Size) -> tuple[ImageFeatures, Objects]:
        features = self.model.detector.extract([{"image": pixels[0]}], [size])
        return features, self.model.detector.detect(features)[0]


def whole_model(cfg: CfgNode, model: Any) -> WholeModel:
    """Wrap a loaded model for export, or say why it cannot be exported."""
    if isinstance(model, OpenVocabularyModel):
        return WholeStarter(cfg, model, model.relation_stage).eval()
    obstacle = _obstacle(cfg)
    if obstacle:
        raise GPSNetError(
            f"{cfg.MODEL.WEIGHTS} cannot be exported, because {obstacle}. ONNX export is for the "
            "starter, models fine-tuned from it, and the fast_* Faster R-CNN models"
        )
    return WholeRCNN(cfg, model, model.roi_heads.relation_stage).eval()


def _obstacle(cfg: CfgNode) -> str | None:
    model, head = cfg.MODEL, cfg.MODEL.RELATION_HEAD
    if model.META_ARCHITECTURE != "SceneGraphRCNN":
        return "it has no detector that we can export"
    if not model.RELATION_ON:
        return "it has no relation model"
    if head.NAME != "GPSNet":
        return f"its relation model is {head.NAME}"
    if model.MASK_ON or model.KEYPOINT_ON:
        return "it predicts masks or keypoints"
    if head.APPEARANCE and not head.UNION.CHANNELS:
        return "it pools union boxes from the whole pyramid"
    if model.BACKBONE.NAME != "build_timm_fpn_backbone" or model.TIMM.NAME.startswith("vit"):
        return "its backbone is not a convolutional one of timm's under an FPN"
    if model.LOAD_PROPOSALS:
        return "it reads stored proposals"
    box_head = model.ROI_BOX_HEAD
    if box_head.POOLER_TYPE != "ROIAlignV2" or not box_head.POOLER_SAMPLING_RATIO:
        return "its boxes are not pooled by ROIAlignV2 with a fixed sampling ratio"
    return None
