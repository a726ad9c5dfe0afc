"""From what a user calls a data set, to its graphs.

A source is a built-in name, a file, a folder, or `folder:split`.
"""

import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from gpsnet_d2.datasets import shapes
from gpsnet_d2.datasets.checks import check_records
from gpsnet_d2.datasets.formats import sgb_predictions
from gpsnet_d2.datasets.formats.common import Reader, Splits
from gpsnet_d2.datasets.formats.graphs import is_graph_file
from gpsnet_d2.datasets.registry import splits_in
from gpsnet_d2.errors import GPSNetError
from gpsnet_d2.graph.graph_file import read_graphs
from gpsnet_d2.graph.problems import Problems, only_usable
from gpsnet_d2.graph.scene_graph import SceneGraph, SceneGraphDataset

# The folder under $DETECTRON2_DATASETS, and the splits. Shapes are generated instead.
_BUILT_IN = {
    "vg150": ("vg", ("train", "val", "test")),
    "vrd": ("vrd", ("train", "test", "fit", "val")),
    "vrd_train": ("vrd_train_labels", ("labels",)),
    "openimages": ("openimages", ("train", "val", "test")),
    "shapes": ("", tuple(shapes.SPLIT_SIZES)),
}
BUILT_IN_NAMES = [f"{name}_{split}" for name, (_, splits) in _BUILT_IN.items() for split in splits]
# For a data set without a validation part: `holdout` is every fifth image of `train`, and `fit`
# is the rest. VRD's built-in name for the first is vrd_val.
VALIDATION_STEP = 5


def _part_of_training(read: Reader, validation: bool, problems: Problems) -> SceneGraphDataset:
    dataset = read(problems)
    kept = [
        graph
        for number, graph in enumerate(dataset.graphs)
        if (number % VALIDATION_STEP == 0) == validation
    ]
    without_relations = [] if validation else dataset.without_relations
    return replace(dataset, graphs=kept, without_relations=without_relations)


def built_in_folder(name: str, relative: str) -> Path:
    """Return the folder of the built-in data set `name`, or raise an error if it is missing."""
    folder = Path(os.environ.get("DETECTRON2_DATASETS", "datasets")).expanduser() / relative
    if not folder.is_dir():
        raise GPSNetError(
            f"{name} needs the folder {folder}; set DETECTRON2_DATASETS, or see datasets/README.md"
        )
    return folder


def _built_in_splits(name: str) -> Splits:
    family, split = name.rsplit("_", 1)
    if family == "shapes":
        return find_splits(f"{shapes.cached_shapes()}:{split}")
    folder = built_in_folder(name, _BUILT_IN[family][0])
    if split == "labels":
        return find_splits(folder)
    if family == "vrd" and split in ("fit", "val"):
        read = find_splits(f"{folder}:train")["train"]
        return {split: partial(_part_of_training, read, split == "val")}
    return find_splits(f"{folder}:{split}")


def path_and_split(source: str | Path) -> tuple[Path, str | None]:
    """Divide `folder:split`. A path that exists is taken whole, even if its name has a colon."""
    path = Path(source).expanduser()
    if path.exists() or ":" not in path.name:
        return path, None
    name, _, split = path.name.rpartition(":")
    return path.parent / name, split


def find_splits(source: str | Path) -> Splits:
    """Return a reader for each split of the source."""
    if str(source) in BUILT_IN_NAMES:
        return _built_in_splits(str(source))
    path, wanted = path_and_split(source)
    if not path.exists():
        raise GPSNetError(
            f"{source}: no such file or folder. Built-in data sets: {', '.join(BUILT_IN_NAMES)}"
        )
    splits = splits_in(path)
    if wanted is None:
        return splits
    if wanted in ("fit", "holdout") and wanted not in splits and "train" in splits:
        return {wanted: partial(_part_of_training, splits["train"], wanted == "holdout")}
    if wanted not in splits:
        raise GPSNetError(f"{path} has no split {wanted!r}, only {', '.join(splits)}")
    return {wanted: splits[wanted]}


def _one_split(source: str | Path, default_split: str = "") -> Reader:
    splits = find_splits(source)
    first = next(iter(splits))
    if len(splits) > 1 and default_split not in splits:
        raise GPSNetError(f"{source} has splits; name one, as in {source}:{first}")
    return splits.get(default_split, splits[first])


def read_checked(read: Reader) -> SceneGraphDataset:
    """Read one split, and raise for all its bad records at once. No image is needed."""
    problems = Problems()
    dataset = read(problems)
    check_records(dataset, problems)
    problems.raise_errors()
    return dataset


def load_dataset(source: str | Path, default_split: str = "") -> SceneGraphDataset:
    """Read and check the source's only split, or else its `default_split`."""
    return read_checked(_one_split(source, default_split))


def read_any_graphs(
    source: str | Path, ground_truth: Sequence[SceneGraph] = ()
) -> Iterator[SceneGraph]:
    """Yield the graphs of a source in any format: given boxes, detections or predictions.

    Unlike a data set's, they need no labels and no vocabulary. A graph file is read a line at a
    time. If any graph has an error, one is raised for all of them at the end. What the reader
    leaves out is noted on standard error.

    Args:
        ground_truth: graphs of the same images, for a format that does not state their sizes.
    """
    path = Path(source).expanduser()
    if str(source) not in BUILT_IN_NAMES and path.exists() and is_graph_file(path):
        yield from read_graphs(path)
        return
    problems = Problems()
    sgb_file = sgb_predictions.prediction_file(path) if ground_truth and path.exists() else None
    if sgb_file:
        dataset = sgb_predictions.read(sgb_file, problems, ground_truth)
    else:
        dataset = _one_split(source)(problems)
    for note in dataset.notes:
        print(f"note: {note}", file=sys.stderr)
    yield from only_usable(dataset.graphs, problems)
