"""COCO detections, alone or with SGG-Benchmark's `rel_categories` and `rel_annotations`."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from gpsnet_d2.datasets.formats.common import (
    Splits,
    by_split,
    corners,
    distinct_names,
    json_files,
    json_keys,
    locate_images,
    look_up,
    other_keys,
    split_named_in,
)
from gpsnet_d2.errors import GPSNetError
from gpsnet_d2.files import read_json
from gpsnet_d2.graph.graph_file import Length
from gpsnet_d2.graph.masks import MIN_POLYGON_NUMBERS
from gpsnet_d2.graph.problems import Problems
from gpsnet_d2.graph.scene_graph import Extras, SceneGraph, SceneGraphDataset, optional_scores
from gpsnet_d2.graph.vocabulary import Vocabulary, fold

ROBOFLOW_FILE = "_annotations.coco.json"
_REQUIRED_KEYS = {"images", "annotations", "categories"}
# A graph file has no use for these, and they would be stale after any change to it.
_BOOKKEEPING_KEYS = ("id", "area")


class Record(msgspec.Struct, kw_only=True):
    """An image, annotation or relation. `read_file` puts its unknown keys in `other_keys`."""

    other_keys: Extras = {}


class Image(Record):
    id: int | str
    file_name: str
    width: Length | None = None
    height: Length | None = None
    ignore_exif: bool = False


class Annotation(Record):
    id: int | str
    image_id: int | str
    category_id: int
    bbox: tuple[float, float, float, float]
    iscrowd: int | bool = 0
    segmentation: Any = None
    score: float | None = None


class Relation(Record):
    image_id: int | str
    subject_id: int | str
    object_id: int | str
    predicate_id: int
    score: float | None = None


class Category(msgspec.Struct):
    id: int
    name: str
    supercategory: Any = None


class File(msgspec.Struct):
    images: list[Image]
    annotations: list[Annotation]
    categories: list[Category]
    rel_categories: list[Category] = []
    rel_annotations: list[Relation] = []


Row = TypeVar("Row", Annotation, Relation)


def find_roboflow_splits(path: Path) -> Splits:
    """Find `_annotations.coco.json` files, whose splits are named by their folders."""
    if path.is_dir():
        files = [*path.glob(ROBOFLOW_FILE), *sorted(path.glob(f"*/{ROBOFLOW_FILE}"))]
    else:
        files = [path] if path.name == ROBOFLOW_FILE else []
    readers = {file.absolute().parent.name: partial(read, file) for file in files}
    return {"val" if split == "valid" else split: reader for split, reader in readers.items()}


def _coco_files(path: Path) -> list[Path]:
    files = json_files(path)
    # COCO's own folder also has captions and keypoints, for the same images.
    instance_files = [file for file in files if file.name.startswith("instances_")]
    return [file for file in instance_files or files if json_keys(file) >= _REQUIRED_KEYS]


def find_splits(path: Path) -> Splits:
    """Find COCO files of any name: in the folder, in `annotations/`, or in a folder a split."""
    files = by_split(_coco_files(path) or _coco_files(path / "annotations"))
    if not files and path.is_dir():
        folders = [item for item in sorted(path.iterdir()) if item.is_dir()]
        for split, folder in by_split([f for f in folders if split_named_in(f.name)]).items():
            found = _coco_files(folder)
            if len(found) > 1:
                raise GPSNetError(f"{folder} has several COCO files; name the one to read")
            if found:
                files[split] = found[0]
    return {split: partial(read, file) for split, file in files.items()}


def read_file(path: Path) -> File:
    """Read a COCO file, keeping the unknown keys of its images, annotations and relations."""
    fields = read_json(path, dict[str, Any])
    try:
        file = msgspec.convert(fields, File, strict=False)
    except msgspec.ValidationError as error:
        raise GPSNetError(f"{path}: {error}") from None
    for name in ("images", "annotations", "rel_annotations"):
        for record, record_fields in zip(getattr(file, name), fields.get(name, ()), strict=True):
            known = (*record.__struct_fields__, *_BOOKKEEPING_KEYS)
            record.other_keys = other_keys(record_fields, known)
    return file


def names_by_id(categories: Sequence[Category]) -> dict[int, str]:
    """Return the names in the order of their ids. Id 0 is background only if it is named so."""
    kept = [item for item in categories if item.id or fold(item.name) != "background"]
    kept.sort(key=lambda category: category.id)
    names = distinct_names([category.name for category in kept])
    return {category.id: name for category, name in zip(kept, names, strict=True)}


def labels_by_id(file: File) -> dict[int, str]:
    """Return the object classes, without the parent category that Roboflow puts above them."""
    used_ids = {annotation.category_id for annotation in file.annotations}

    def is_parent(category: Category) -> bool:
        if category.id in used_ids or category.supercategory != "none":
            return False
        others = (other for other in file.categories if other is not category)
        return any(other.supercategory == category.name for other in others)

    return names_by_id([category for category in file.categories if not is_parent(category)])


def by_image(
    rows: Sequence[Row], images: list[Image], place: str, problems: Problems
) -> dict[int | str, list[Row]]:
    """Group annotations or relations by their image's id, and report those of no image."""
    known = {image.id for image in images}
    groups: dict[int | str, list[Row]] = defaultdict(list)
    for number, row in enumerate(rows):
        if row.image_id not in known:
            problems.error(f"{place}[{number}]", f"there is no image with id {row.image_id!r}")
        groups[row.image_id].append(row)
    return groups


def image_paths(path: Path, images: Sequence[Image]) -> list[str]:
    """Find a file's images in the folders where COCO itself and the labelling tools put them."""
    folder = path.absolute().parent
    # instances_val2017.json has its images in val2017/, and val_relations.json in val/.
    split_folders = ["", path.stem.rpartition("_")[2], split_named_in(path.stem) or ""]
    roots = [folder, folder / "images", folder / "data", folder / "JPEGImages"]
    if folder.name.lower() == "annotations":
        roots += [folder.parent, folder.parent / "images"]
    folders = [root / name for root in roots for name in dict.fromkeys(split_folders)]
    return locate_images([image.file_name for image in images], folders)


def _mask(segmentation: Any) -> Any:
    """Drop polygons of under three points, which COCO has, as Detectron2 does."""
    if isinstance(segmentation, list):
        segmentation = [
            polygon
            for polygon in segmentation
            if not isinstance(polygon, list) or len(polygon) >= MIN_POLYGON_NUMBERS
        ]
    return segmentation or None


def _extras(rows: Sequence[Row]) -> list[Extras] | None:
    extras = [row.other_keys for row in rows]
    return extras if any(extras) else None


def graph_of_objects(
    image: Image,
    image_path: str,
    objects: Sequence[Annotation],
    labels: dict[int, str],
    place: str,
    problems: Problems,
) -> SceneGraph:
    """Return an image's graph, without relations so far."""
    masks = [_mask(item.segmentation) for item in objects]
    category_ids = [item.category_id for item in objects]
    return SceneGraph(
        file_name=image.file_name,
        path=image_path,
        boxes=[corners(*item.bbox) for item in objects],
        labels=look_up(category_ids, labels, "category", place, problems),
        pairs=[],
        predicates=[],
        width=image.width,
        height=image.height,
        image_id=image.id,
        object_scores=optional_scores([item.score for item in objects]),
        segmentations=masks if any(masks) else None,
        ignore_exif=image.ignore_exif,
        place=place,
        extras=image.other_keys or None,
        object_extras=_extras(objects),
    )


def _id_errors(objects: Sequence[Annotation], related_ids: Collection[int | str]) -> list[str]:
    counts = Counter(item.id for item in objects)
    errors = []
    if len(counts) < len(objects):
        errors.append("two annotations have the same id")
    dangling = sorted((end for end in related_ids if end not in counts), key=str)
    if dangling:
        errors.append(f"relations name annotations that the image lacks: {dangling}")
    return errors


def read(path: Path, problems: Problems) -> SceneGraphDataset:
    file = read_file(path)
    labels, predicates = labels_by_id(file), names_by_id(file.rel_categories)
    annotations = by_image(file.annotations, file.images, f"{path} annotations", problems)
    all_relations = by_image(file.rel_annotations, file.images, f"{path} rel_annotations", problems)
    graphs = []
    num_crowds = 0
    for image, image_path in zip(file.images, image_paths(path, file.images), strict=True):
        place = f"{path}[image {image.id}]"
        relations = all_relations[image.id]
        ends = [end for relation in relations for end in (relation.subject_id, relation.object_id)]
        objects = [item for item in annotations[image.id] if not item.iscrowd or item.id in ends]
        num_crowds += len(annotations[image.id]) - len(objects)
        errors = _id_errors(objects, set(ends)) if relations else []
        problems.add_errors(place, errors)
        if errors:
            continue
        graph = graph_of_objects(image, image_path, objects, labels, place, problems)
        row_of_id = {item.id: row for row, item in enumerate(objects)}
        predicate_ids = [relation.predicate_id for relation in relations]
        graph.set_relations(
            [row_of_id[end] for end in ends],
            look_up(predicate_ids, predicates, "predicate", place, problems),
            optional_scores([relation.score for relation in relations]),
        )
        graph.relation_extras = _extras(relations)
        graphs.append(graph)

    notes = []
    if not file.rel_annotations:
        notes.append(f"{path.name} has no rel_annotations, so it gives boxes without relations")
    if num_crowds:
        notes.append(f"{num_crowds} crowd regions that are in no relation are left out")
    vocabulary = Vocabulary(tuple(labels.values()), tuple(predicates.values()))
    return SceneGraphDataset(graphs, vocabulary, notes=notes)
