"""The config keys that gpsnet_d2 adds to Detectron2's. docs/config.md explains each."""

import os
from collections.abc import Sequence
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode, get_cfg

from gpsnet_d2.errors import GPSNetError


def add_gpsnet_config(cfg: CfgNode) -> None:
    """Add our keys to `cfg`, and choose the CPU where there is no CUDA."""
    if "RELATION_HEAD" in cfg.MODEL:
        return
    model = cfg.MODEL
    if model.DEVICE == "cuda" and not torch.cuda.is_available():
        model.DEVICE = "cpu"

    model.RELATION_ON = True
    model.PRECISION = "auto"
    model.FREEZE = "nothing"
    model.FINE_TUNE = False
    model.OBJECT_NAMES = []
    model.PREDICATE_NAMES = []

    model.FEATURE_CACHE = CfgNode()
    model.FEATURE_CACHE.DIR = ""
    model.FEATURE_CACHE.MAX_GB = 20.0

    model.TIMM = CfgNode()
    model.TIMM.NAME = "resnet50.tv_in1k"
    model.TIMM.WEIGHTS = "hub"
    model.TIMM.SAVE_WEIGHTS = True
    model.TIMM.OUT_FEATURES = ["c2", "c3", "c4", "c5"]
    model.TIMM.BLOCKS = [-1]
    model.TIMM.TRAIN_NORM = False

    model.NECK = CfgNode()
    model.NECK.CHANNELS = 256
    model.NECK.DILATIONS = [1, 2]
    model.NECK.DROPOUT = 0.0

    model.ROI_BOX_HEAD.MEAN_OF = ""
    model.ROI_BOX_HEAD.DROPOUT = 0.0
    model.ROI_HEADS.OBJECTNESS_POWER = 0.0
    model.RPN.UNIFORM_MATCHES = 4

    graph = model.LABEL_GRAPH = CfgNode()
    graph.FILE = ""
    graph.OBJECTS = ""
    graph.PREDICATES = ""
    graph.INFERENCE = "sinn"
    graph.RESIDUAL = True
    graph.REVEAL = 0.3
    graph.DIRECT_LOSS = 1.0
    graph.DROPOUT = 0.0
    graph.FEATURE_DIM = 0

    head = model.RELATION_HEAD = CfgNode()
    head.NUM_PREDICATES = 50
    head.TRAIN_PROTOCOLS = ("predcls", "sgcls", "sgdet")
    head.NODE_DIM = 256
    head.DROPOUT = 0.0
    head.OVERLAP_ONLY = False
    head.PAIRS_PER_IMAGE = 512
    head.BACKGROUND_RATIO = 3

    head.UNION = CfgNode()
    head.UNION.CHANNELS = 64
    head.UNION.RESOLUTION = 5
    head.UNION.SAMPLING_RATIO = 2
    head.UNION.NUM_FC = 1
    head.UNION.DIM = 256
    head.UNION.GEOMETRY_DIM = 64

    head.CONTEXT = CfgNode()
    head.CONTEXT.NAME = "DMP"
    head.CONTEXT.NUM_LAYERS = 1
    head.CONTEXT.STACKING = True
    head.CONTEXT.RELEASED = False

    head.OBJECT_LOSS = CfgNode()
    head.OBJECT_LOSS.NAME = "nps"
    head.OBJECT_LOSS.MU = 4.0
    head.OBJECT_LOSS.DETACH_WEIGHT = True

    head.PREDICATE = CfgNode()
    head.PREDICATE.NAME = "ARM"
    head.PREDICATE.FUSION_DIM = 256
    head.PREDICATE.PRIOR = "log"
    head.PREDICATE.GATE = True

    cfg.DATASETS.LAYOUTS = ()
    cfg.DATASETS.DETECTIONS_TRAIN = ()
    cfg.DATASETS.DETECTIONS_TEST = ()

    cfg.SOLVER.OPTIMIZER = "SGD"
    cfg.SOLVER.DETECTOR_STAGE = CfgNode()
    cfg.SOLVER.DETECTOR_STAGE.LENGTH = 0.0
    cfg.SOLVER.DETECTOR_STAGE.BASE_LR = 0.0075

    cfg.TEST.PROTOCOLS = ("sgdet",)
    cfg.TEST.MEASURES = ("vg",)
    cfg.TEST.MATCHING = "cover"
    cfg.TEST.TRIPLETS_PER_IMAGE = 100
    cfg.TEST.PREDICATES_PER_PAIR = 1
    cfg.TEST.LABELS_PER_BOX = 1
    cfg.TEST.GIVEN_LAYERS = ()
    cfg.TEST.BEST_MEASURE = ""
    cfg.TEST.TAIL_TAU = 0.0
    cfg.TEST.TAIL_SWEEP = ()
    cfg.TEST.FEATURES = False
    cfg.TEST.ZERO_SHOT_FILE = ""


def classifies(cfg: CfgNode) -> bool:
    """Whether the config is of whole-image labels, not of scene graphs."""
    return cfg.MODEL.META_ARCHITECTURE == "LabelGraphClassifier"


def load_config(path: str | Path | None, overrides: Sequence[Any] = ()) -> CfgNode:
    """Detectron2's and our defaults, then the file, then KEY VALUE pairs. Runs no code."""
    cfg = get_cfg()
    add_gpsnet_config(cfg)
    # On a small machine, loading processes would take their cores from the model.
    cores_per_worker = 4 if cfg.MODEL.DEVICE == "cpu" else 2
    cfg.DATALOADER.NUM_WORKERS = min((os.cpu_count() or 1) // cores_per_worker, 4)
    try:
        if path:
            cfg.merge_from_file(str(path), allow_unsafe=False)
    except Exception as error:  # yacs has no kind of its own
        raise GPSNetError(f"{path}: {error}") from None
    apply_overrides(cfg, overrides)
    return cfg


def apply_overrides(cfg: CfgNode, overrides: Sequence[Any]) -> None:
    """Merge KEY, VALUE pairs. A whole number will do for a float, and one data set for a list."""
    if len(overrides) % 2:
        raise GPSNetError(f"overrides come in KEY VALUE pairs, not {list(overrides)}")
    for key, value in zip(overrides[::2], overrides[1::2], strict=True):
        try:
            current = reduce(getitem, key.split("."), cfg)
        except (KeyError, TypeError):
            raise GPSNetError(f"there is no config key {key}") from None
        is_list = key.startswith("DATASETS.") and isinstance(current, tuple)
        if is_list and isinstance(value, str) and not value.startswith(("(", "[")):
            value = (value,)
        try:
            cfg.merge_from_list([key, float(value) if isinstance(current, float) else value])
        except (AssertionError, TypeError, ValueError):
            raise GPSNetError(f"{key} takes a value like {current!r}, not {value!r}") from None
