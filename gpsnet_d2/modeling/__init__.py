"""The model's parts. Importing this registers them with Detectron2."""

from gpsnet_d2.modeling.backbone import build_timm_backbone, build_timm_fpn_backbone
from gpsnet_d2.modeling.classifier import LabelGraphClassifier
from gpsnet_d2.modeling.meta_arch import SceneGraphRCNN
from gpsnet_d2.modeling.neck import build_timm_neck_backbone
from gpsnet_d2.modeling.proposals import UniformRPN
from gpsnet_d2.modeling.registries import CONTEXT_REGISTRY, PREDICATE_HEAD_REGISTRY
from gpsnet_d2.modeling.roi_heads import GPSNetROIHeads

__all__ = [
    "CONTEXT_REGISTRY",
    "PREDICATE_HEAD_REGISTRY",
    "GPSNetROIHeads",
    "LabelGraphClassifier",
    "SceneGraphRCNN",
    "UniformRPN",
    "build_timm_backbone",
    "build_timm_fpn_backbone",
    "build_timm_neck_backbone",
]
