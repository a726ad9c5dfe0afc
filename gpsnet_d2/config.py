"""The config keys that gpsnet_d2 adds to Detectron2's, with their defaults."""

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

    # False leaves the detector alone, as MASK_ON does for masks.
    model.RELATION_ON = True
    # "auto" is bf16 or fp16 where the hardware has it natively, else fp32. Or "fp32", "bf16".
    model.PRECISION = "auto"
    # "nothing"; "before_pooling", the backbone and RPN; or the whole "detector".
    model.FREEZE = "nothing"
    # Accept MODEL.WEIGHTS that were trained on other classes.
    model.FINE_TUNE = False
    # Taken from the training set.
    model.OBJECT_NAMES = []
    model.PREDICATE_NAMES = []

    # Keep a frozen backbone's features in this folder, for later epochs and runs.
    model.FEATURE_CACHE = CfgNode()
    model.FEATURE_CACHE.DIR = ""
    model.FEATURE_CACHE.MAX_GB = 20.0

    # For build_timm_backbone and build_timm_fpn_backbone.
    model.TIMM = CfgNode()
    model.TIMM.NAME = "resnet50.tv_in1k"
    # "hub", a local file, or "" for random weights.
    model.TIMM.WEIGHTS = "hub"
    # False leaves a frozen backbone out of checkpoints, which then hold its checksum.
    model.TIMM.SAVE_WEIGHTS = True
    # c<k> is the last map of stride 2^k. A vision transformer has only c4.
    model.TIMM.OUT_FEATURES = ["c2", "c3", "c4", "c5"]
    # A vision transformer's map joins the outputs of these blocks.
    model.TIMM.BLOCKS = [-1]
    # Batch norm stays frozen unless this is set, as it must be for random weights.
    model.TIMM.TRAIN_NORM = False

    # For build_timm_neck_backbone: a residual 3 x 3 convolution for each dilation.
    model.NECK = CfgNode()
    model.NECK.CHANNELS = 256
    model.NECK.DILATIONS = [1, 2]
    model.NECK.DROPOUT = 0.0

    # A map whose mean over each box joins the box head's features, such as the neck's "trunk".
    model.ROI_BOX_HEAD.MEAN_OF = ""
    # With it, the dropout of the box head's own features, which overfit sooner.
    model.ROI_BOX_HEAD.DROPOUT = 0.0
    # For UniformRPN: each object takes this many anchors, and as many predicted boxes.
    model.RPN.UNIFORM_MATCHES = 4

    graph = model.LABEL_GRAPH = CfgNode()
    # For LabelGraphClassifier: a label graph's file. By default the training set's own graph.
    graph.FILE = ""
    # For scene graphs: label graphs above the classes and the predicates, such as "vrd_objects".
    graph.OBJECTS = ""
    graph.PREDICATES = ""
    # "logistic" (none), "top_down", "binn" or "sinn".
    graph.INFERENCE = "sinn"
    # False is SINN as published.
    graph.RESIDUAL = True
    # The share of the training images, or boxes, that are given some of their labels.
    graph.REVEAL = 0.3
    # For LabelGraphClassifier: the weight of a loss on the activations before inference,
    graph.DIRECT_LOSS = 1.0
    # the dropout of the features,
    graph.DROPOUT = 0.0
    # and their width, if they are stored and there is no backbone. Taken from the training set.
    graph.FEATURE_DIM = 0

    # The default widths are those of the fast_* configs.
    head = model.RELATION_HEAD = CfgNode()
    # Without background. Taken from the training set.
    head.NUM_PREDICATES = 50
    # Every step trains all of these, on shared features.
    head.TRAIN_PROTOCOLS = ("predcls", "sgcls", "sgdet")
    head.NODE_DIM = 256
    head.DROPOUT = 0.0
    # Detected boxes that do not overlap form no pair.
    head.OVERLAP_ONLY = False
    # The predicate loss sees at most this many pairs of a photograph,
    head.PAIRS_PER_IMAGE = 512
    # with this many unrelated ones for each related one.
    head.BACKGROUND_RATIO = 3

    head.UNION = CfgNode()
    # Pool from one map, reduced to this many channels. 0 pools from the detector's pyramid.
    head.UNION.CHANNELS = 64
    head.UNION.RESOLUTION = 5
    head.UNION.SAMPLING_RATIO = 2
    head.UNION.NUM_FC = 1
    head.UNION.DIM = 256
    head.UNION.GEOMETRY_DIM = 64

    head.CONTEXT = CfgNode()
    # In CONTEXT_REGISTRY: "DMP", "GCMP", "SGCMP". "" for no context.
    head.CONTEXT.NAME = "DMP"
    head.CONTEXT.NUM_LAYERS = 1
    head.CONTEXT.STACKING = True
    # DMP as the authors' released code computes it.
    head.CONTEXT.RELEASED = False

    head.OBJECT_LOSS = CfgNode()
    # "nps", "nps_released", "focal" (gamma 2) or "cross_entropy".
    head.OBJECT_LOSS.NAME = "nps"
    head.OBJECT_LOSS.MU = 4.0
    head.OBJECT_LOSS.DETACH_WEIGHT = True

    head.PREDICATE = CfgNode()
    # In PREDICATE_HEAD_REGISTRY: "ARM", or "Frequency", the baseline that reads only the prior.
    head.PREDICATE.NAME = "ARM"
    head.PREDICATE.FUSION_DIM = 256
    # "softened" (the paper's), "log", "layout" (learnt from labels and boxes) or "none".
    head.PREDICATE.PRIOR = "log"
    head.PREDICATE.GATE = True

    # Data sets that have labels and boxes but need no photographs. They feed the prior.
    cfg.DATASETS.LAYOUTS = ()
    # Graph files of scored boxes, one for each data set. SGDet then uses them, not the detector.
    cfg.DATASETS.DETECTIONS_TRAIN = ()
    cfg.DATASETS.DETECTIONS_TEST = ()

    # "SGD" or "AdamW".
    cfg.SOLVER.OPTIMIZER = "SGD"
    # With MODEL.FREEZE, and no detector in MODEL.WEIGHTS, first train one for LENGTH x MAX_ITER.
    cfg.SOLVER.DETECTOR_STAGE = CfgNode()
    cfg.SOLVER.DETECTOR_STAGE.LENGTH = 0.0
    cfg.SOLVER.DETECTOR_STAGE.BASE_LR = 0.0075

    # What the model is given: "predcls", "sgcls", "sgdet". Each is one pass over the test set.
    cfg.TEST.PROTOCOLS = ("sgdet",)
    # How it is scored: "vg", "vrd", "openimages".
    cfg.TEST.MEASURES = ("vg",)
    # "cover" or "greedy".
    cfg.TEST.MATCHING = "cover"
    # A prediction holds the best TRIPLETS_PER_IMAGE of each pair's best predicates. 0 for all.
    cfg.TEST.TRIPLETS_PER_IMAGE = 100
    cfg.TEST.PREDICATES_PER_PAIR = 1
    # A detected box may come back under this many labels, as in Detectron2's own heads.
    cfg.TEST.LABELS_PER_BOX = 1
    # Layers of the label graph whose true labels the model is given; for scene graphs, in SGCls.
    cfg.TEST.GIVEN_LAYERS = ()
    # Keep the evaluation that is best by this, such as "sgdet/vg/R@100", as model_best.pth.
    cfg.TEST.BEST_MEASURE = ""
    # The long-tail dial, from 0 (off) to about 1, and other values of it to score in one pass.
    cfg.TEST.TAIL_TAU = 0.0
    cfg.TEST.TAIL_SWEEP = ()
    # Also return `node_features`, and `pred_relations.features`.
    cfg.TEST.FEATURES = False
    # A list of the triples that count as unseen, in place of those missing from training.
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
    """Merge KEY, VALUE pairs. A whole number will do where a float is expected."""
    if len(overrides) % 2:
        raise GPSNetError(f"overrides come in KEY VALUE pairs, not {list(overrides)}")
    for key, value in zip(overrides[::2], overrides[1::2], strict=True):
        try:
            current = reduce(getitem, key.split("."), cfg)
        except (KeyError, TypeError):
            raise GPSNetError(f"there is no config key {key}") from None
        try:
            cfg.merge_from_list([key, float(value) if isinstance(current, float) else value])
        except (AssertionError, TypeError, ValueError):
            raise GPSNetError(f"{key} takes a value like {current!r}, not {value!r}") from None
