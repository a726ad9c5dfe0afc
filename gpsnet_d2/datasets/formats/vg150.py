"""VG150 (Xu et al. 2017), decoded as Scene-Graph-Benchmark decodes it."""

from functools import partial
from pathlib import Path

import msgspec
import numpy as np

from gpsnet_d2.datasets.formats.common import (
    Splits,
    attributes_as_extras,
    first_existing,
    locate_images,
    look_up,
    stored_size,
)
from gpsnet_d2.errors import GPSNetError
from gpsnet_d2.files import read_json
from gpsnet_d2.graph.graph_file import Length
from gpsnet_d2.graph.problems import Problems
from gpsnet_d2.graph.scene_graph import SceneGraph, SceneGraphDataset
from gpsnet_d2.graph.vocabulary import Vocabulary

# These are in Visual Genome's image_data.json, but their files are corrupt.
CORRUPT_IDS = {1592, 1722, 4616, 4617}
IMAGE_FOLDERS = ("VG_100K", "VG_100K_2", "images")
NUM_VALIDATION = 5000
BOX_SCALE = 1024
_TRAINING_POOL, _TEST_POOL = 0, 2
_RANGES = ("img_to_first_box", "img_to_last_box", "img_to_first_rel", "img_to_last_rel")
_KEYS = ("split", *_RANGES, "boxes_1024", "labels", "relationships", "predicates")

Table = dict[str, np.ndarray]


class Image(msgspec.Struct):
    """An entry of image_data.json. Data sets that copy this layout often add `file_name`."""

    image_id: int | str
    width: Length
    height: Length
    file_name: str | None = None

    @property
    def name(self) -> str:
        return self.file_name or f"{self.image_id}.jpg"


class _Dictionary(msgspec.Struct):
    label_to_idx: dict[str, int]
    predicate_to_idx: dict[str, int]
    attribute_to_idx: dict[str, int] = {}


def find_splits(path: Path) -> Splits:
    if path.is_dir():
        path = first_existing([path / "VG-SGG-with-attri.h5", path / "VG-SGG.h5"])
    if path.suffix != ".h5" or not path.exists():
        return {}
    return {split: partial(read, path, split) for split in ("train", "val", "test")}


def image_paths(folder: Path, names: list[str]) -> list[str]:
    """Return the path of each image. Visual Genome spreads its images over two folders."""
    folders = [folder / name for name in IMAGE_FOLDERS]
    # Where several folders have a name, the first of them wins.
    on_disk = {file.name: str(file) for item in reversed(folders) for file in item.glob("*")}
    usual_paths = locate_images(names, [*folders, folder])
    return [on_disk.get(name, path) for name, path in zip(names, usual_paths, strict=True)]


def _read_table(path: Path) -> Table:
    import h5py  # a tenth of a second that other formats should not pay

    try:
        with h5py.File(path, "r", locking=False) as file:
            table = {key: file[key][:] for key in _KEYS}
            if "attributes" in file:
                table["attributes"] = file["attributes"][:]
    except (OSError, KeyError) as error:
        raise GPSNetError(f"{path}: {error}") from None
    for key, columns in (("labels", 1), ("predicates", 1), ("relationships", 2), ("boxes_1024", 4)):
        if table[key].size != columns * len(table[key]):
            raise GPSNetError(f"{path}: {key} must be (rows, {columns}), not {table[key].shape}")
        table[key] = table[key].reshape(-1, columns)
    for key, ranges in (("labels", "box"), ("boxes_1024", "box"), ("predicates", "rel")):
        if table[f"img_to_last_{ranges}"].max(initial=-1) >= len(table[key]):
            raise GPSNetError(f"{path}: img_to_last_{ranges} passes the last row of {key}")
    return table


def _read_images(path: Path, num_rows: int) -> list[Image]:
    """Read the entry of image_data.json for each row of the h5 file, which has no ids."""
    listing = path.absolute().with_name("image_data.json")
    images = read_json(listing, list[Image])
    if len(images) == num_rows:
        return images
    intact = [image for image in images if image.image_id not in CORRUPT_IDS]
    if len(intact) != num_rows:
        raise GPSNetError(
            f"{listing}: {len(images)} images, but {path.name} has {num_rows}; "
            "the two must list the same images in the same order"
        )
    return intact


def _names_by_number(numbers: dict[str, int]) -> dict[int, str]:
    """Invert one of the dictionary's tables, in order and without 0, which is background."""
    return {
        numbers[name]: name for name in sorted(numbers, key=numbers.__getitem__) if numbers[name]
    }


def _rows_of_split(table: Table, split: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows that have relations, and the training rows that have only boxes."""
    pool = _TEST_POOL if split == "test" else _TRAINING_POOL
    with_boxes = np.flatnonzero((table["split"] == pool) & (table["img_to_first_box"] >= 0))
    has_relations = table["img_to_first_rel"] >= 0
    related = with_boxes[has_relations[with_boxes]]
    num_validation = min(NUM_VALIDATION, len(related) // 8)
    no_rows = related[:0]
    if split == "test":
        return related, no_rows
    if split == "val":
        return related[:num_validation], no_rows
    # For its detector, the benchmark skips this many images with boxes, related or not.
    for_detector = with_boxes[num_validation:]
    return related[num_validation:], for_detector[~has_relations[for_detector]]


class _Decoder:
    """Turns rows of the h5 file into graphs."""

    def __init__(self, path: Path, problems: Problems) -> None:
        self.path = path
        self.problems = problems
        self.table = _read_table(path)
        folder = path.absolute().parent
        candidates = (folder / f"VG-SGG-dicts{suffix}.json" for suffix in ("-with-attri", ""))
        dictionary = read_json(first_existing(candidates), _Dictionary)
        self.labels = _names_by_number(dictionary.label_to_idx)
        self.predicates = _names_by_number(dictionary.predicate_to_idx)
        self.attributes = _names_by_number(dictionary.attribute_to_idx)
        self.images = _read_images(path, len(self.table["split"]))
        self.image_paths = image_paths(folder, [image.name for image in self.images])
        centres, sizes = np.hsplit(self.table["boxes_1024"], 2)
        starts = np.trunc(centres - sizes / 2)
        self.corners = np.hstack([starts, starts + sizes])
        self.num_corrected_sizes = 0

    def _size(self, row: int) -> tuple[int, int]:
        """Return the image's real size if it is on disk, because some listed ones are wrong."""
        listed = (self.images[row].width, self.images[row].height)
        size = stored_size(self.image_paths[row]) or listed
        if size != listed:
            self.num_corrected_sizes += 1
        return size

    def _attributes(self, box_rows: slice, place: str) -> list[list[str]]:
        if not self.attributes or "attributes" not in self.table:
            return []
        return [
            look_up(filter(None, numbers), self.attributes, "attribute", place, self.problems)
            for numbers in self.table["attributes"][box_rows].tolist()  # padded with zeros
        ]

    def graph(self, row: int) -> SceneGraph:
        table, place = self.table, f"{self.path}[{row}]"
        first_box, last_box, first_relation, last_relation = (table[key][row] for key in _RANGES)
        box_rows = slice(first_box, last_box + 1)
        relation_rows = slice(first_relation, last_relation + 1 if first_relation >= 0 else 0)
        width, height = self._size(row)
        boxes = self.corners[box_rows] * max(width, height) / BOX_SCALE
        labels = table["labels"][box_rows, 0].tolist()
        predicates = table["predicates"][relation_rows, 0].tolist()
        return SceneGraph(
            file_name=self.images[row].name,
            path=self.image_paths[row],
            boxes=boxes.clip(0, [width - 1, height - 1, width - 1, height - 1]),
            labels=look_up(labels, self.labels, "label", place, self.problems),
            pairs=table["relationships"][relation_rows] - first_box,
            predicates=look_up(predicates, self.predicates, "predicate", place, self.problems),
            width=width,
            height=height,
            image_id=self.images[row].image_id,
            ignore_exif=True,
            place=place,
            object_extras=attributes_as_extras(self._attributes(box_rows, place)),
        )


def _left_out(decoder: _Decoder, split: str) -> list[SceneGraph]:
    """Return the images without relations. Those of the training pool count towards `train`."""
    if split == "val":
        return []
    pool = _TEST_POOL if split == "test" else _TRAINING_POOL
    table, images = decoder.table, decoder.images
    rows = np.flatnonzero((table["split"] == pool) & (table["img_to_first_rel"] < 0))
    return [
        SceneGraph.empty(images[row].name, decoder.image_paths[row], image_id=images[row].image_id)
        for row in rows
    ]


def _notes(decoder: _Decoder, num_left_out: int) -> list[str]:
    table, notes = decoder.table, []
    if num_left_out:
        notes.append(f"{num_left_out} images without relations are left out, as published")
    num_in_no_pool = np.sum(~np.isin(table["split"], (_TRAINING_POOL, _TEST_POOL)))
    if num_in_no_pool:
        notes.append(f"{num_in_no_pool} images whose split is neither 0 nor 2 are left out")
    if decoder.num_corrected_sizes:
        notes.append(
            f"{decoder.num_corrected_sizes} wrong sizes in image_data.json are read from the files"
        )
    return notes


def read(path: Path, split: str, problems: Problems) -> SceneGraphDataset:
    decoder = _Decoder(path, problems)
    related_rows, unrelated_rows = _rows_of_split(decoder.table, split)
    graphs = [decoder.graph(row) for row in related_rows]
    without_relations = [decoder.graph(row) for row in unrelated_rows]
    vocabulary = Vocabulary(tuple(decoder.labels.values()), tuple(decoder.predicates.values()))
    left_out = _left_out(decoder, split)
    notes = _notes(decoder, len(left_out))
    return SceneGraphDataset(
        graphs, vocabulary, notes=notes, without_relations=without_relations, left_out=left_out
    )
