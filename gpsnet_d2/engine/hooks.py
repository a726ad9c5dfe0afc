"""What any Detectron2 trainer needs in order to train GPS-Net."""

from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.engine import HookBase

from gpsnet_d2.data.statistics import NUM_FOLDS, count_pairs
from gpsnet_d2.engine.checkpoint import HEADER_KEY, Header
from gpsnet_d2.engine.preparation import training_vocabulary
from gpsnet_d2.errors import GPSNetError
from gpsnet_d2.structures.catalog import load_registered, vocabulary_from_config


def fill_prior(model: torch.nn.Module, cfg: CfgNode) -> None:
    """Count the relations of DATASETS.TRAIN into the model's frequency prior."""
    vocabulary = training_vocabulary(cfg)
    if difference := vocabulary_from_config(cfg).difference(vocabulary):
        raise GPSNetError(
            f"the config's names are not the data's: {difference}; call configure_for_data"
        )
    heads: Any = getattr(model, "module", model).roi_heads
    if not hasattr(heads, "relation_head"):
        raise GPSNetError("the frequency prior needs MODEL.ROI_HEADS.NAME GPSNetROIHeads")
    if heads.relation_head is None:
        return
    graphs = [graph for name in cfg.DATASETS.TRAIN for graph in load_registered(name).graphs]
    if not any(len(graph.pairs) for graph in graphs):
        raise GPSNetError(f"{', '.join(cfg.DATASETS.TRAIN)}: there are no relations to train on")
    prior = heads.relation_head.prior
    classes, predicates = len(vocabulary.objects), len(vocabulary.predicates)
    if prior.counts.shape[1:] != (classes, predicates + 1):
        raise GPSNetError(
            f"the data needs MODEL.ROI_HEADS.NUM_CLASSES {classes} and "
            f"MODEL.RELATION_HEAD.NUM_PREDICATES {predicates}; configure_for_data(cfg) sets both"
        )
    prior.fill(torch.from_numpy(count_pairs(graphs, vocabulary)), NUM_FOLDS)


class FrequencyPriorHook(HookBase):
    """Fills the prior before training, and puts the config and class names in the checkpoints.

    Args:
        cfg: by default, the trainer's.
    """

    def __init__(self, cfg: CfgNode | None = None) -> None:
        self.cfg = cfg

    def before_train(self) -> None:
        cfg = self.cfg or self.trainer.cfg
        fill_prior(self.trainer.model, cfg)
        if checkpointer := getattr(self.trainer, "checkpointer", None):
            checkpointer.checkpointables[HEADER_KEY] = Header(cfg, training_vocabulary(cfg))
