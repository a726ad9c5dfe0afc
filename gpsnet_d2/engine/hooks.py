"""Hooks: the prior, which any trainer of GPS-Net needs, and those for long runs."""

import logging
import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import torch
from detectron2.config import CfgNode
from detectron2.engine import HookBase
from detectron2.evaluation.testing import flatten_results_dict
from detectron2.utils import comm
from fvcore.common.history_buffer import HistoryBuffer

from gpsnet_d2.data.statistics import NUM_FOLDS, count_pairs, gather_layouts
from gpsnet_d2.engine.checkpoint import (
    BEST_NAME,
    HEADER_KEY,
    Header,
    read_checkpoint,
    trained_config,
    unwrapped,
)
from gpsnet_d2.engine.preparation import check_classes, training_vocabulary
from gpsnet_d2.errors import GPSNetError, nearest
from gpsnet_d2.layers.layout import Layouts
from gpsnet_d2.structures.catalog import load_registered, vocabulary_from_config
from gpsnet_d2.structures.scene_graph import SceneGraph


def fill_prior(model: torch.nn.Module, cfg: CfgNode, *, resumed: bool = False) -> None:
    """Count the relations of DATASETS.TRAIN and LAYOUTS into the model's prior, or fit it."""
    vocabulary = training_vocabulary(cfg)
    check_classes(cfg, trained_config(cfg.MODEL.WEIGHTS), vocabulary)
    if difference := vocabulary_from_config(cfg).difference(vocabulary):
        raise GPSNetError(
            f"the config's names are not the data's: {difference}; call configure_for_data"
        )
    heads = unwrapped(model).roi_heads
    if not hasattr(heads, "relation_head"):
        raise GPSNetError("the frequency prior needs MODEL.ROI_HEADS.NAME GPSNetROIHeads")
    if heads.relation_head is None:
        return
    graphs, layouts = (_related_graphs(cfg.DATASETS[key]) for key in ("TRAIN", "LAYOUTS"))
    prior = heads.relation_head.prior
    classes, predicates = len(vocabulary.objects), len(vocabulary.predicates)
    if prior.counts.shape[1:] != (classes, predicates + 1):
        raise GPSNetError(
            f"the data needs MODEL.ROI_HEADS.NUM_CLASSES {classes} and "
            f"MODEL.RELATION_HEAD.NUM_PREDICATES {predicates}; configure_for_data(cfg) sets both"
        )
    prior.fill(torch.from_numpy(count_pairs(graphs + layouts, vocabulary)), NUM_FOLDS)
    if prior.layout is not None and not resumed:
        logging.getLogger(__name__).info("Fitting the layout prior")
        # Best without the photographs that the head trains on, whose answers it would give away.
        arrays = gather_layouts(layouts or graphs, vocabulary)
        ratio = cfg.MODEL.RELATION_HEAD.BACKGROUND_RATIO
        prior.layout.fit(Layouts(*map(torch.from_numpy, arrays)), ratio)
        if comm.get_world_size() > 1:  # machines may round differently
            for weight in prior.layout.parameters():
                torch.distributed.broadcast(weight, 0)


def _related_graphs(names: Sequence[str]) -> list[SceneGraph]:
    graphs = [graph for name in names for graph in load_registered(name).graphs]
    if names and not any(len(graph.pairs) for graph in graphs):
        raise GPSNetError(f"{', '.join(names)}: there are no relations to train on")
    return graphs


class FrequencyPriorHook(HookBase):
    """Fills the prior before training, and puts the config and class names in the checkpoints.

    Args:
        cfg: by default, the trainer's.
    """

    def __init__(self, cfg: CfgNode | None = None) -> None:
        self.cfg = cfg

    def before_train(self) -> None:
        cfg = self.cfg or self.trainer.cfg
        fill_prior(self.trainer.model, cfg, resumed=self.trainer.start_iter > 0)
        if checkpointer := getattr(self.trainer, "checkpointer", None):
            checkpointer.checkpointables[HEADER_KEY] = Header(cfg, vocabulary_from_config(cfg))


class KeepBest(HookBase):
    """Saves model_best.pth after each evaluation whose `measure` is the highest so far.

    That file holds its own figure, so a resumed run knows what it has to beat.
    """

    def __init__(self, measure: str) -> None:
        self.measure, self.best, self.judged = measure, -math.inf, None

    def before_train(self) -> None:
        path = Path(self.trainer.cfg.OUTPUT_DIR, f"{BEST_NAME}.pth")
        if path.exists():
            self.best = read_checkpoint(path).get("best", {}).get(self.measure, -math.inf)

    def after_step(self) -> None:
        results = getattr(self.trainer, "_last_eval_results", None)
        if not results or results is self.judged:  # only the main process has any
            return
        self.judged, figures = results, flatten_results_dict(results)
        if self.measure not in figures:
            hint = nearest(self.measure, figures)
            raise GPSNetError(f"TEST.BEST_MEASURE {self.measure!r} is not measured; {hint}")
        if figures[self.measure] > self.best:
            self.best = float(figures[self.measure])
            done = min(self.trainer.iter, self.trainer.max_iter - 1)
            self.trainer.checkpointer.save(
                BEST_NAME, iteration=done, best={self.measure: self.best}
            )

    def after_train(self) -> None:
        self.after_step()


class BoundedHistory(HookBase):
    """Detectron2 keeps each scalar's last million values, a gigabyte in all; it reads 1,000."""

    def before_train(self) -> None:
        self.trainer.storage.histories().default_factory = partial(HistoryBuffer, 1000)
