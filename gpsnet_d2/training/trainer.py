"""The trainer of scene graph models."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode
from detectron2.utils.file_io import PathManager
from torch import nn

from gpsnet_d2.d2.catalog import load_registered, vocabulary_from_config
from gpsnet_d2.d2.loaders import build_test_loader, build_train_loader
from gpsnet_d2.datasets.sources import read_any_graphs
from gpsnet_d2.errors import GPSNetError
from gpsnet_d2.open_vocabulary.loader import build_mixed_loader
from gpsnet_d2.open_vocabulary.vocabularies import is_open
from gpsnet_d2.training.base_trainer import Trainer
from gpsnet_d2.training.evaluation import evaluate_model
from gpsnet_d2.training.priors import FrequencyPriorHook
from gpsnet_d2.training.resuming import file_summary
from gpsnet_d2.written import file_digest

_FROZEN_PREFIXES = {
    "nothing": (),
    "before_pooling": ("backbone.", "proposal_generator."),
    "detector": (
        "backbone.",
        "proposal_generator.",
        "roi_heads.box_",
        "roi_heads.mask_",
        "roi_heads.keypoint_",
    ),
}


def describe_training_data(cfg: CfgNode) -> Iterator[Any]:
    """Yield the content of everything that training reads, but for the images' pixels."""
    for key in ("TRAIN", "LAYOUTS"):
        yield key
        for name in cfg.DATASETS[key]:
            for graph in load_registered(name).graphs:
                yield file_summary(graph.path)
                yield from (graph.boxes, graph.pairs, graph.segmentations)
                yield [str(name) for name in (*graph.labels, *graph.predicates)]
    # By their content, since they may be a folder, and their file names change with a move.
    for name, source in zip(cfg.DATASETS.TRAIN, cfg.DATASETS.DETECTIONS_TRAIN, strict=False):
        for graph in read_any_graphs(source, load_registered(name).graphs):
            yield from (graph.boxes, graph.labels, graph.object_scores)
    for path in cfg.DATASETS.PROPOSAL_FILES_TRAIN:
        yield file_digest(Path(PathManager.get_local_path(path)))


class SceneGraphTrainer(Trainer):
    """Fills the frequency prior, fits weights to new classes, and evaluates each task."""

    def training_data(self) -> Iterator[Any]:
        return describe_training_data(self.cfg)

    def build_hooks(self) -> list[Any]:
        return [FrequencyPriorHook(), *super().build_hooks()]

    def resume_or_load(self, resume: bool = True) -> None:
        if self.cfg.MODEL.FINE_TUNE:
            self.checkpointer.vocabulary = vocabulary_from_config(self.cfg)
        super().resume_or_load(resume)
        missing = self.checkpointer.missing
        if missing is None:
            missing = list(self.checkpointer.model.state_dict())
        frozen = _FROZEN_PREFIXES[self.cfg.MODEL.FREEZE]
        untrained = [key for key in missing if key.startswith(frozen)]
        if untrained:
            raise GPSNetError(
                f"MODEL.FREEZE {self.cfg.MODEL.FREEZE} would freeze untrained weights: "
                f"{untrained[0]} is not in MODEL.WEIGHTS {self.cfg.MODEL.WEIGHTS!r}, or has "
                "another shape there. Give a detector for these classes, or freeze less"
            )

    @classmethod
    def build_train_loader(cls, cfg: CfgNode) -> Any:
        return build_mixed_loader(cfg) if is_open(cfg) else build_train_loader(cfg)

    @classmethod
    def build_test_loader(cls, cfg: CfgNode, dataset_name: str) -> Any:
        return build_test_loader(cfg, dataset_name)

    @classmethod
    def test(cls, cfg: CfgNode, model: nn.Module, evaluators: Any = None) -> Any:
        return super().test(cfg, model, evaluators) if evaluators else evaluate_model(cfg, model)
