"""RelDN's files (Zhang et al. 2019): COCO detections, with relations in VRD's form."""

from functools import partial
from pathlib import Path

from gpsnet_d2.datasets.formats import coco, vrd
from gpsnet_d2.datasets.formats.common import Splits, first_existing, split_files
from gpsnet_d2.files import read_json
from gpsnet_d2.graph.problems import Problems
from gpsnet_d2.graph.scene_graph import SceneGraph, SceneGraphDataset
from gpsnet_d2.graph.vocabulary import Vocabulary

# RelDN keeps Open Images in openimages_v4/rel/.
_ANNOTATION_FOLDERS = ("rel", "openimages_v4/rel")


def _relation_file(detection_file: Path, split: str) -> Path:
    prefixes = ("new", "rel_only", "rel")
    return first_existing(
        detection_file.with_name(f"{prefix}_annotations_{split}.json") for prefix in prefixes
    )


def find_splits(path: Path) -> Splits:
    path = next((path / name for name in _ANNOTATION_FOLDERS if (path / name).is_dir()), path)
    files = split_files(path, "detections_*.json")
    # Without any relation file, these are plain COCO files or predictions that have such a name.
    if not any(_relation_file(file, split).exists() for split, file in files.items()):
        return {}
    return {split: partial(read, file, split) for split, file in files.items()}


def _last_pixel(start: float, length: float) -> float:
    """The lengths in the detection file count both end pixels. A negative one stays wrong."""
    return start + (max(length - 1, 0) if length >= 0 else length)


def _is_same(first: vrd.Object, second: vrd.Object) -> bool:
    """Compare objects to within a pixel, because the two files round their boxes differently."""
    gaps = (abs(a - b) for a, b in zip(first.bbox, second.bbox, strict=True))
    return first.category == second.category and max(gaps) <= 1


def _unrelated_objects(
    annotations: list[coco.Annotation], relations: list[vrd.Relation], categories: dict[int, int]
) -> list[vrd.Object]:
    related = {end for relation in relations for end in (relation.subject, relation.object)}
    unrelated = []
    for annotation in annotations:
        x, y, width, height = annotation.bbox
        box = (y, _last_pixel(y, height), x, _last_pixel(x, width))
        item = vrd.Object(categories.get(annotation.category_id, -1), box)
        if not any(_is_same(item, other) for other in related):
            unrelated.append(item)
    return unrelated


def read(path: Path, split: str, problems: Problems) -> SceneGraphDataset:
    folder = path.absolute().parent
    detections = read_json(path, coco.File)
    relation_file = _relation_file(path, split)
    relations = read_json(relation_file, dict[str, list[vrd.Relation]])
    predicate_file = first_existing([folder / "predicates.json", *folder.glob("*predicates.json")])
    labels = coco.names_by_id(detections.categories)
    vocabulary = Vocabulary(tuple(labels.values()), read_json(predicate_file, tuple[str, ...]))
    image_folder = first_existing(
        parent / name
        for parent in (folder, folder.parent)
        for name in (f"{split}_images", split, "images", "VG_100K", "train")
    )
    for name in sorted(relations.keys() - {image.file_name for image in detections.images}):
        problems.error(f"{relation_file}[{name}]", f"{path.name} has no image of this name")

    # Relations count categories from 0, whatever their COCO ids are.
    categories = {category_id: number for number, category_id in enumerate(labels)}
    annotations = coco.by_image(detections.annotations, detections.images, str(path), problems)
    # The other images were never labelled with relations, so any prediction there would be wrong.
    images = [image for image in detections.images if image.file_name in relations]
    graphs = []
    for image in images:
        name = image.file_name
        unrelated = _unrelated_objects(annotations[image.id], relations[name], categories)
        place = f"{relation_file}[{name}]"
        graph = vrd.to_graph(name, relations[name], unrelated, vocabulary, place, problems)
        graph.path = str(image_folder / name)
        graph.width, graph.height = image.width, image.height
        graph.image_id = image.id
        graphs.append(graph)

    left_out = [
        SceneGraph.empty(image.file_name, str(image_folder / image.file_name), image_id=image.id)
        for image in detections.images
        if image.file_name not in relations
    ]
    notes = []
    if left_out:
        notes.append(f"{len(left_out)} images that {relation_file.name} lacks are left out")
    num_listed = sum(len(annotations[image.id]) for image in images)
    num_objects = sum(len(graph.boxes) for graph in graphs)
    if num_objects != num_listed:
        # Its makers kept one label for each box, where the relations may give it two.
        notes.append(
            f"{path.name} has {num_listed} boxes; with the labels that the relations give them, "
            f"they are {num_objects} objects"
        )
    return SceneGraphDataset(graphs, vocabulary, notes=notes, left_out=left_out)
