"""GQA-200 (Dong et al. 2022): GQA's 200 classes and 100 predicates, read as SHA-GCL reads them."""

from functools import partial
from pathlib import Path

import msgspec
import numpy as np

from gpsnet_d2.datasets.formats import gqa
from gpsnet_d2.datasets.formats.common import Splits, look_up, without_background
from gpsnet_d2.errors import GPSNetError
from gpsnet_d2.files import read_json
from gpsnet_d2.graph.graph_file import Index, Length
from gpsnet_d2.graph.problems import Problems
from gpsnet_d2.graph.scene_graph import SceneGraph, SceneGraphDataset
from gpsnet_d2.graph.vocabulary import Vocabulary

NAMES_FILE = "GQA_200_ID_Info.json"
_SPLIT_FILES = {"train": "GQA_200_Train.json", "test": "GQA_200_Test.json"}
# SHA-GCL's loader passes over this entry of the test file, so published results lack it.
SKIPPED_TEST_ENTRY = 5579


class _Names(msgspec.Struct):
    ind_to_classes: list[str]
    ind_to_predicates: list[str]


class _Size(msgspec.Struct):
    width: Length
    height: Length


class _File(msgspec.Struct):
    """Each list has an entry for each image."""

    filenames_all: list[str]
    img_info_all: list[_Size]
    gt_boxes_all: list[list[tuple[float, float, float, float]]]
    gt_classes_all: list[list[int]]
    relationships_all: list[list[tuple[Index, Index, int]]]


def find_splits(path: Path) -> Splits:
    folder = path if path.is_dir() else path.parent
    files = {split: folder / name for split, name in _SPLIT_FILES.items()}
    if path not in (folder, folder / NAMES_FILE):
        files = {split: file for split, file in files.items() if file == path}
    return {split: partial(read, file, split) for split, file in files.items() if file.exists()}


def read(path: Path, split: str, problems: Problems) -> SceneGraphDataset:
    names = read_json(path.with_name(NAMES_FILE), _Names)
    labels = without_background(names.ind_to_classes)
    predicates = without_background(names.ind_to_predicates)
    file = read_json(path, _File)
    columns = msgspec.structs.asdict(file)
    lengths = {key: len(column) for key, column in columns.items()}
    if len(set(lengths.values())) > 1:
        raise GPSNetError(
            f"{path}: each list needs an entry for each image, but they have {lengths}"
        )

    graphs, left_out, notes = [], [], []
    image_paths = gqa.image_paths(path, file.filenames_all)
    for number, entry in enumerate(zip(*columns.values(), strict=True)):
        name, size, boxes, classes, relations = entry
        place = f"{path}[{number}]"
        if split == "test" and number == SKIPPED_TEST_ENTRY:
            notes.append(f"{name} is left out, as published")
            left_out.append(SceneGraph.empty(name, image_paths[number], image_id=Path(name).stem))
            continue
        if len(boxes) != len(classes):
            problems.error(place, f"{len(boxes)} boxes, but {len(classes)} classes")
            continue
        last_pixel = [size.width - 1, size.height - 1]
        predicate_numbers = [predicate for _, _, predicate in relations]
        graph = SceneGraph(
            file_name=name,
            path=image_paths[number],
            boxes=np.reshape(boxes, (-1, 2, 2)).clip(0, last_pixel),
            labels=look_up(classes, labels, "class", place, problems),
            pairs=[(subject, object_) for subject, object_, _ in relations],
            predicates=look_up(predicate_numbers, predicates, "predicate", place, problems),
            width=size.width,
            height=size.height,
            image_id=Path(name).stem,
            ignore_exif=True,
            place=place,
        )
        graphs.append(graph)

    related = [graph for graph in graphs if len(graph.pairs)]
    left_out += [graph for graph in graphs if not len(graph.pairs)]
    if len(related) < len(graphs):
        notes.append(
            f"{len(graphs) - len(related)} images without relations are left out, as published"
        )
    if gqa.find_splits(path.parent):
        notes.append("this is GQA-200; for all of GQA, give the path of a *_sceneGraphs.json")
    vocabulary = Vocabulary(tuple(labels.values()), tuple(predicates.values()))
    return SceneGraphDataset(related, vocabulary, notes=notes, left_out=left_out)
