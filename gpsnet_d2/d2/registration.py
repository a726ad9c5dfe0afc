"""Data sets in Detectron2's catalog."""

import logging
from dataclasses import replace
from functools import cache
from pathlib import Path

from detectron2.data import DatasetCatalog, MetadataCatalog

from gpsnet_d2.d2.catalog import CatalogEntry
from gpsnet_d2.datasets.sources import BUILT_IN_NAMES, load_dataset, path_and_split
from gpsnet_d2.errors import GPSNetError
from gpsnet_d2.graph.scene_graph import SceneGraphDataset, vocabulary_of
from gpsnet_d2.label_graph.datasets import sources as label_sources


def register_scene_graph_dataset(name: str, path: str | Path, *, default_split: str = "") -> None:
    """Register a data set in any format that we read. It is read when first used.

    Args:
        path: a file, a folder, or `folder:split`.
        default_split: for a folder of several. Otherwise a `name` such as `mine_train` says which.
    """
    if name in DatasetCatalog:
        raise GPSNetError(f"a data set is already registered as {name!r}")
    source = path if str(path) in BUILT_IN_NAMES else Path(path).expanduser().absolute()

    @cache
    def load() -> SceneGraphDataset:
        dataset = load_dataset(source, default_split or name.rsplit("_", 1)[-1])
        if not dataset.declared and dataset.graphs:
            dataset = _with_training_names(dataset, Path(source))
        for note in dataset.notes:
            logging.getLogger(__name__).warning("%s: %s", name, note)
        MetadataCatalog.get(name).set(
            thing_classes=list(dataset.vocabulary.objects),
            predicate_classes=list(dataset.vocabulary.predicates),
        )
        return dataset

    DatasetCatalog.register(name, CatalogEntry(load))


def _with_training_names(dataset: SceneGraphDataset, source: Path) -> SceneGraphDataset:
    """Number the names as the train.jsonl of the same folder does, if there is one."""
    path, _ = path_and_split(source)
    training = (path if path.is_dir() else path.parent) / "train.jsonl"
    if training == source or not training.is_file():
        return dataset
    known = load_dataset(training).vocabulary
    return replace(dataset, vocabulary=vocabulary_of(dataset.graphs, known))


def register_builtin_datasets() -> None:
    """Register each built-in name that the user has not taken. Nothing is read yet."""
    for name in BUILT_IN_NAMES:
        if name not in DatasetCatalog:
            register_scene_graph_dataset(name, name)
    for name in label_sources.BUILT_IN_NAMES:
        if name not in DatasetCatalog:
            DatasetCatalog.register(name, label_sources.LabelCatalogEntry.of(name))
