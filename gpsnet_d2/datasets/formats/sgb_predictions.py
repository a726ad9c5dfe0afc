"""What Scene-Graph-Benchmark (Tang et al. 2020) writes for a folder of images.

custom_prediction.json has the boxes in the resized image that the network saw, and states no
size, so each image's own size is needed to scale them back.
"""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import msgspec
import numpy as np

from gpsnet_d2.datasets.formats.common import (
    Splits,
    json_files,
    json_keys,
    locate_images,
    look_up,
    stored_size,
    without_background,
)
from gpsnet_d2.files import read_json
from gpsnet_d2.graph.graph_file import Index, Length
from gpsnet_d2.graph.image_key import ImageIndex, without_folders
from gpsnet_d2.graph.problems import Problems, errors_in
from gpsnet_d2.graph.scene_graph import SceneGraph, SceneGraphDataset, TopK
from gpsnet_d2.graph.vocabulary import Vocabulary

PREDICTION_FILE = "custom_prediction.json"
INFO_FILE = "custom_data_info.json"
_REQUIRED_KEYS = {"{}.bbox", "{}.bbox_labels", "{}.rel_pairs"}


class _Info(msgspec.Struct):
    """The sizes are the benchmark's INPUT.MIN_SIZE_TEST and MAX_SIZE_TEST, which it omits."""

    idx_to_files: list[str]
    ind_to_classes: list[str]
    ind_to_predicates: list[str]
    min_size_test: Length = 600
    max_size_test: Length = 1000


class _Prediction(msgspec.Struct):
    bbox: list[tuple[float, float, float, float]]
    bbox_labels: list[int]
    bbox_scores: list[float]
    rel_pairs: list[tuple[Index, Index]]
    rel_labels: list[int]
    rel_scores: list[float]


def prediction_file(path: Path) -> Path | None:
    """Return the file of predictions that `path` is, holds or describes, if there is one."""
    if path.is_dir():
        path = path / PREDICTION_FILE
    elif path.name == INFO_FILE:
        path = path.with_name(PREDICTION_FILE)
    if not json_files(path):
        return None
    # The usual name is enough, because such a file may take gigabytes.
    return path if path.name == PREDICTION_FILE or json_keys(path) >= _REQUIRED_KEYS else None


def find_splits(path: Path) -> Splits:
    file = prediction_file(path)
    return {"predictions": partial(read, file)} if file else {}


def resized(width: int, height: int, min_size: int, max_size: int) -> tuple[int, int]:
    """Return the width and height at which the benchmark shows an image to its network."""
    short, long = sorted((width, height))
    new_short = min_size
    if long / short * min_size > max_size:
        new_short = round(max_size * short / long)
    new_long = int(new_short * long / short)
    return (new_short, new_long) if width < height else (new_long, new_short)


def _to_graph(prediction: _Prediction, info: _Info, place: str, problems: Problems) -> SceneGraph:
    """Return the graph in the resized image's pixels, with predicate probabilities as scores."""
    labels = without_background(info.ind_to_classes)
    predicates = without_background(info.ind_to_predicates)
    return SceneGraph(
        file_name="",
        path="",
        boxes=prediction.bbox,
        labels=look_up(prediction.bbox_labels, labels, "label", place, problems),
        pairs=prediction.rel_pairs,
        predicates=look_up(prediction.rel_labels, predicates, "predicate", place, problems),
        object_scores=np.array(prediction.bbox_scores),
        relation_scores=np.array(prediction.rel_scores),
        ignore_exif=True,
        cuts=(TopK(predicates_per_pair=1),),
        place=place,
    )


def _validate(graph: SceneGraph) -> None:
    assert graph.object_scores is not None and graph.relation_scores is not None
    if not len(graph.boxes) == len(graph.labels) == len(graph.object_scores):
        raise ValueError("bbox, bbox_labels and bbox_scores must be equally long")
    if not len(graph.pairs) == len(graph.predicates) == len(graph.relation_scores):
        raise ValueError("rel_pairs, rel_labels and rel_scores must be equally long")
    error = next(errors_in(graph), None)
    if error:
        raise ValueError(error)


def _ranked(graph: SceneGraph) -> SceneGraph:
    """Rank the triplets as the benchmark's evaluation does: with both objects' scores."""
    assert graph.object_scores is not None and graph.relation_scores is not None
    scores = graph.relation_scores * graph.object_scores[graph.pairs].prod(axis=1)
    graph.relation_scores = scores
    return graph.select_relations(np.argsort(-scores, kind="stable").tolist())


def _scale_back(graph: SceneGraph, width: int, height: int, info: _Info) -> None:
    resized_width, resized_height = resized(width, height, info.min_size_test, info.max_size_test)
    # The benchmark clips its boxes to the resized image.
    if (graph.boxes[:, 2:] > [resized_width + 1, resized_height + 1]).any():
        raise ValueError(
            f"its boxes do not fit {graph.file_name} resized to {resized_width} x {resized_height};"
            f' if the run had other sizes, add "min_size_test" and "max_size_test" to {INFO_FILE}'
        )
    x_scale, y_scale = width / resized_width, height / resized_height
    graph.boxes = graph.boxes * [x_scale, y_scale, x_scale, y_scale]
    graph.width, graph.height = width, height


def _image_size(
    graph: SceneGraph, ground_truth: Sequence[SceneGraph], index: ImageIndex
) -> tuple[int, int]:
    size = stored_size(graph.path)
    if size:
        return size
    number = index.find(graph)
    if number is not None:
        known = ground_truth[number]
        size = stored_size(known.path)
        if size:
            return size
        if known.width and known.height and not known.nominal_size:
            return known.width, known.height
    raise ValueError(
        f"the size of {graph.path} is needed to scale its boxes, but it is missing or unreadable; "
        f"put the images beside {INFO_FILE}, or correct their paths in it"
    )


def read(
    path: Path, problems: Problems, ground_truth: Sequence[SceneGraph] = ()
) -> SceneGraphDataset:
    """Read the predictions. `ground_truth` gives the sizes of images that are not on disk."""
    folder = path.absolute().parent
    info = read_json(folder / INFO_FILE, _Info)
    image_paths = locate_images(info.idx_to_files, [folder, folder / "images", folder.parent])
    # The listed folders are those of the machine that predicted, and would pair with nothing.
    names = [without_folders(name) for name in info.idx_to_files]
    if len(set(names)) < len(names):
        names = info.idx_to_files
    index = ImageIndex(ground_truth)
    graphs = []
    for number, prediction in read_json(path, dict[int, _Prediction]).items():
        place = f"{path}[{number}]"
        if not 0 <= number < len(names):
            problems.error(place, f"{INFO_FILE} lists only {len(names)} images")
            continue
        graph = _to_graph(prediction, info, place, problems)
        graph.file_name, graph.path = names[number], image_paths[number]
        try:
            _validate(graph)
            width, height = _image_size(graph, ground_truth, index)
            _scale_back(graph, width, height, info)
        except ValueError as error:
            problems.error(place, error)
            continue
        graphs.append(_ranked(graph))
    vocabulary = Vocabulary(
        tuple(without_background(info.ind_to_classes).values()),
        tuple(without_background(info.ind_to_predicates).values()),
    )
    return SceneGraphDataset(graphs, vocabulary)
