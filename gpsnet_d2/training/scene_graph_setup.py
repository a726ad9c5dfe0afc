"""Fitting a config to its data, and refusing what would waste a run."""

import logging
from pathlib import Path

from detectron2.config import CfgNode
from detectron2.data import DatasetCatalog
from detectron2.utils.file_io import PathManager

from gpsnet_d2.d2.catalog import (
    load_registered,
    set_vocabulary,
    training_sets,
    vocabulary_from_config,
)
from gpsnet_d2.d2.registration import register_scene_graph_dataset
from gpsnet_d2.datasets.checks import check_boxes, check_images
from gpsnet_d2.detectors.interface import reads_images
from gpsnet_d2.errors import GPSNetError
from gpsnet_d2.files import read_pickled_arrays
from gpsnet_d2.graph.problems import SHOWN_ERRORS, Problems
from gpsnet_d2.graph.vocabulary import Vocabulary
from gpsnet_d2.open_vocabulary.setup import configure_vocabularies
from gpsnet_d2.open_vocabulary.vocabularies import is_open
from gpsnet_d2.training.checkpoint import trained_config

logger = logging.getLogger(__name__)


def training_vocabulary(cfg: CfgNode) -> Vocabulary:
    """Return the names of the training sets, which must agree."""
    if not cfg.DATASETS.TRAIN:
        raise GPSNetError("DATASETS.TRAIN is empty")
    first, *others = training_sets(cfg)
    vocabulary = load_registered(first).vocabulary
    for name in others:
        difference = vocabulary.difference(load_registered(name).vocabulary)
        if difference:
            raise GPSNetError(f"{first} and {name} need one vocabulary.json: {difference}")
    return vocabulary


def check_classes(cfg: CfgNode, trained: CfgNode | None, vocabulary: Vocabulary) -> None:
    """Refuse MODEL.WEIGHTS, whose config is `trained`, if they are for other classes."""
    difference = trained and vocabulary_from_config(trained).difference(vocabulary)
    if difference and not cfg.MODEL.FINE_TUNE:
        raise GPSNetError(
            f"{cfg.MODEL.WEIGHTS} was trained on other classes than {cfg.DATASETS.TRAIN[0]} "
            f"has: {difference}. To start from it all the same, set MODEL.FINE_TUNE True"
        )


def configure_for_graphs(cfg: CfgNode, *, training: bool) -> None:
    """Register the data sets that `cfg` names by path, and set its class names and counts."""
    for key, default_split in (("TRAIN", "train"), ("LAYOUTS", "train"), ("TEST", "test")):
        # The starter's label-only graphs have their own names, and no part in an evaluation.
        if key == "LAYOUTS" and is_open(cfg) and not training:
            continue
        for name in cfg.DATASETS[key]:
            if name not in DatasetCatalog:
                register_scene_graph_dataset(name, name, default_split=default_split)
    _check_proposal_files(cfg)
    trained = trained_config(cfg.MODEL.WEIGHTS)
    if is_open(cfg):
        configure_vocabularies(cfg, trained, training=training)
        return
    if training or not trained:
        vocabulary = training_vocabulary(cfg)
        check_classes(cfg, trained, vocabulary)
    else:
        vocabulary = vocabulary_from_config(trained)
    for name in cfg.DATASETS.TEST:
        _check_test_names(name, vocabulary)
    set_vocabulary(cfg, vocabulary)


def _check_proposal_files(cfg: CfgNode) -> None:
    """Refuse a file that would run code when Detectron2 unpickles it."""
    for path in (*cfg.DATASETS.PROPOSAL_FILES_TRAIN, *cfg.DATASETS.PROPOSAL_FILES_TEST):
        try:
            read_pickled_arrays(Path(PathManager.get_local_path(path)))
        except Exception as error:
            raise GPSNetError(f"{path} is damaged, or holds more than boxes: {error}") from None


def _check_test_names(name: str, vocabulary: Vocabulary) -> None:
    dataset = load_registered(name)
    difference = vocabulary.difference(dataset.vocabulary)
    if dataset.declared and difference:
        raise GPSNetError(f"the model has other classes than {name}: {difference}")
    unknown = vocabulary.unknown(dataset.vocabulary)
    if unknown:
        logger.warning("%s has names that the model lacks; they count as missed: %s", name, unknown)


def check_data(cfg: CfgNode, names: list[str]) -> None:
    """Run the cheap part of `gpsnet check`, which reads only each image's header."""
    problems = Problems()
    for name in dict.fromkeys(names):
        dataset = load_registered(name)
        if not dataset.graphs:
            raise GPSNetError(f"the data set {name} is empty")
        graphs = dataset.graphs
        if not cfg.MODEL.RELATION_ON:
            graphs = [*graphs, *dataset.without_relations]
        if reads_images(cfg):
            check_images(graphs, problems, decode=False)
        else:
            check_boxes(graphs, problems)
    problems.raise_errors()
    for warning in problems.warnings[:SHOWN_ERRORS]:
        logger.warning("%s", warning)
    if len(problems.warnings) > SHOWN_ERRORS:
        logger.warning("`gpsnet check` lists all %d warnings", len(problems.warnings))
