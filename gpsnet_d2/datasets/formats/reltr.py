"""RelTR's layout (Cong et al. 2023): a COCO file for each split, with relations in rel.json."""

from functools import partial
from pathlib import Path

import msgspec

from gpsnet_d2.datasets.formats import coco
from gpsnet_d2.datasets.formats.common import Splits, json_keys, look_up, without_background
from gpsnet_d2.files import read_json
from gpsnet_d2.graph.graph_file import Index
from gpsnet_d2.graph.problems import Problems
from gpsnet_d2.graph.scene_graph import SceneGraphDataset
from gpsnet_d2.graph.vocabulary import Vocabulary

RELATION_FILE = "rel.json"
_SPLITS = ("train", "val", "test")

# By image id: subject and object as places among the image's annotations, and predicate.
_Relations = dict[str, list[tuple[Index, Index, int]]]


class _RelationFile(msgspec.Struct):
    rel_categories: list[str]
    train: _Relations = {}
    val: _Relations = {}
    test: _Relations = {}


def find_splits(path: Path) -> Splits:
    folder = path if path.is_dir() else path.parent
    relation_file = folder / RELATION_FILE
    files = {split: folder / f"{split}.json" for split in _SPLITS}
    if path not in (folder, relation_file):
        files = {split: file for split, file in files.items() if file == path}
    if not (files and relation_file.is_file() and "rel_categories" in json_keys(relation_file)):
        return {}
    return {split: partial(read, file, split) for split, file in files.items() if file.exists()}


def read(path: Path, split: str, problems: Problems) -> SceneGraphDataset:
    file = coco.read_file(path)
    relation_path = path.with_name(RELATION_FILE)
    relation_file = read_json(relation_path, _RelationFile)
    relations: _Relations = getattr(relation_file, split)
    labels = coco.labels_by_id(file)
    predicates = without_background(relation_file.rel_categories)
    annotations = coco.by_image(file.annotations, file.images, f"{path} annotations", problems)
    for image_id in sorted(relations.keys() - {str(image.id) for image in file.images}):
        problems.error(f"{relation_path}[{split}]", f"{path.name} has no image with id {image_id}")

    graphs = []
    for image, image_path in zip(file.images, coco.image_paths(path, file.images), strict=True):
        place = f"{path}[image {image.id}]"
        if str(image.id) not in relations:
            problems.error(place, f"the {split!r} part of {RELATION_FILE} lacks this image")
            continue
        # RelTR drops crowd regions before it counts an image's annotations.
        objects = [item for item in annotations[image.id] if not item.iscrowd]
        graph = coco.graph_of_objects(image, image_path, objects, labels, place, problems)
        rows = relations[str(image.id)]
        numbers = [predicate for _, _, predicate in rows]
        names = look_up(numbers, predicates, "predicate", place, problems)
        graph.set_relations([row[:2] for row in rows], names)
        graph.ignore_exif = True  # RelTR reads images with Pillow, which does not turn them
        graphs.append(graph)
    return SceneGraphDataset(graphs, Vocabulary(tuple(labels.values()), tuple(predicates.values())))
