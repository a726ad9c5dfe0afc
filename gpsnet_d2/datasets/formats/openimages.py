"""Open Images' own relationship CSV files."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpsnet_d2.datasets.formats.common import (
    Splits,
    attributes_as_extras,
    csv_header_words,
    distinct_names,
    first_existing,
    stored_size,
)
from gpsnet_d2.errors import GPSNetError
from gpsnet_d2.files import read_rows
from gpsnet_d2.graph.problems import Problems
from gpsnet_d2.graph.scene_graph import SceneGraph, SceneGraphDataset, vocabulary_of
from gpsnet_d2.graph.vocabulary import Vocabulary, fold

ATTRIBUTE = "is"
NOMINAL_SIZE = (1024, 1024)
_CORNERS = [f"{corner}{end}" for end in "12" for corner in ("XMin", "YMin", "XMax", "YMax")]
_COLUMNS = ("ImageID", "RelationshipLabel", "LabelName1", "LabelName2", *_CORNERS)
_TELLING_COLUMNS = {"labelname1", "relationshiplabel", "xmin1"}
_MAX_TITLE_ROWS = 10
_read_rows = partial(read_rows, separators=",;\t|", header_word="label", strict=False)


class _Object(NamedTuple):
    label_id: str
    box: tuple[float, ...]  # x1, y1, x2, y2 as fractions of the image


class _Row(NamedTuple):
    line: int
    image_id: str
    subject: _Object
    predicate: str
    object: _Object


def find_splits(path: Path) -> Splits:
    if path.is_dir():
        files = {_split_of(file): file for file in sorted(path.glob("*-vrd.csv"))}
        return {split: partial(read, file) for split, file in files.items() if split}
    if path.suffix.lower() != ".csv":
        return {}
    words = {word.replace("_", "") for word in csv_header_words(path)}
    if path.name.endswith("-vrd.csv") or words & _TELLING_COLUMNS:
        return {path.stem: partial(read, path)}
    return {}


def _split_of(path: Path) -> str:
    match = re.search("train|val|test", path.name)
    return match[0] if match else ""


def _read_names(folder: Path, *patterns: str) -> dict[str, str]:
    """Read the first two columns, id and name, of the first file that fits a pattern."""
    path = next(chain.from_iterable(sorted(folder.glob(pattern)) for pattern in patterns), None)
    if path is None:
        return {}
    rows = [row for _, row in _read_rows(path) if row[0] != "LabelName"]
    return {row[0]: row[1] if len(row) > 1 else row[0] for row in rows}


def _read_header(path: Path, rows: Iterator[tuple[int, list[str]]]) -> list[str]:
    """Read up to the header, above which a spreadsheet may have put a title."""
    header_line, header = 1, []
    for line, cells in islice(rows, _MAX_TITLE_ROWS):
        names = [fold(cell).replace(" ", "") for cell in cells]
        if "imageid" in names:
            header_line, header = line, names
            break
    missing = [name for name in _COLUMNS if header.count(name.lower()) != 1]
    if missing:
        raise GPSNetError(
            f"{path}:{header_line}: the header needs one of each: {', '.join(missing)}"
        )
    return header


def _parse_row(line: int, cells: list[str]) -> _Row:
    """Parse cells that are in the order of _COLUMNS, or raise a ValueError."""
    if "" in cells:
        raise ValueError(f"{_COLUMNS[cells.index('')]} is empty")
    image_id, predicate, subject_id, object_id, *coordinates = cells
    numbers = tuple(float(cell.replace(",", ".")) for cell in coordinates)
    subject, object_ = _Object(subject_id, numbers[:4]), _Object(object_id, numbers[4:])
    return _Row(line, image_id, subject, predicate, object_)


def _validate_relation(row: _Row, classes: dict[str, str]) -> None:
    for label_id, box in (row.subject, row.object):
        if not all(-0.01 <= number <= 1.01 for number in box):
            raise ValueError(f"coordinates must be from 0 to 1, not {box}")
        x1, y1, x2, y2 = box
        if x1 > x2 or y1 > y2:
            raise ValueError(f"an inverted box: {box}")
        if classes and label_id not in classes:
            raise ValueError(f"the list of classes beside this file lacks {label_id}")


def _read_table(
    path: Path, classes: dict[str, str], problems: Problems
) -> tuple[dict[str, list[_Row]], dict[str, list[_Row]]]:
    """Return each image's relation rows, and each image's attribute rows."""
    rows = _read_rows(path)
    header = _read_header(path, rows)
    columns = [header.index(name.lower()) for name in _COLUMNS]
    relations, attributes = defaultdict(list), defaultdict(list)
    for line, cells in rows:
        try:
            if len(cells) <= max(columns) or any(cells[len(header) :]):
                raise ValueError(f"{len(cells)} cells, but the header has {len(header)}")
            row = _parse_row(line, [cells[column] for column in columns])
            if fold(row.predicate) == ATTRIBUTE:
                attributes[row.image_id].append(row)
            else:
                _validate_relation(row, classes)
                relations[row.image_id].append(row)
        except ValueError as error:
            problems.error(f"{path}:{line}", error)
    return relations, attributes


def _to_graph(
    relations: list[_Row],
    attributes: list[_Row],
    names: dict[str, str],
    image_folder: Path,
    path: Path,
) -> SceneGraph:
    """Return one image's graph. `names` holds those of the classes and attributes, by id."""
    objects: dict[_Object, int] = {}
    pairs = []
    for row in relations:
        subject_row = objects.setdefault(row.subject, len(objects))
        object_row = objects.setdefault(row.object, len(objects))
        pairs.append((subject_row, object_row))
    attribute_names: list[list[str]] = [[] for _ in objects]
    for row in attributes:
        if row.subject in objects:
            attribute_id = row.object.label_id
            attribute_names[objects[row.subject]].append(names.get(attribute_id, attribute_id))

    image_id = relations[0].image_id
    image_path = f"{image_folder}/{image_id}.jpg"
    size = stored_size(image_path)
    width, height = size or NOMINAL_SIZE
    return SceneGraph(
        file_name=f"{image_id}.jpg",
        path=image_path,
        boxes=np.array([item.box for item in objects]) * [width, height, width, height],
        labels=[names.get(item.label_id, item.label_id) for item in objects],
        pairs=pairs,
        predicates=[row.predicate for row in relations],
        width=width,
        height=height,
        image_id=image_id,
        ignore_exif=True,
        nominal_size=size is None,
        place=f"{path}:{relations[0].line}",
        object_extras=attributes_as_extras(attribute_names),
    )


def read(path: Path, problems: Problems) -> SceneGraphDataset:
    folder = path.absolute().parent
    classes = _read_names(folder, "*classes-vrd.csv", "*class-descriptions-boxable.csv")
    classes = dict(zip(classes, distinct_names(list(classes.values())), strict=True))
    names = _read_names(folder, "*attributes-description.csv") | classes
    listed_predicates = _read_names(folder, "*relationships-description.csv")
    predicates = tuple(name for name in listed_predicates if name != ATTRIBUTE)
    relations, attributes = _read_table(path, classes, problems)

    split = _split_of(path)
    folder_names = ("validation" if split == "val" else split, split, "images")
    image_folder = first_existing([*(folder / name for name in folder_names if name), folder])
    graphs = [
        _to_graph(rows, attributes.get(image_id, []), names, image_folder, path)
        for image_id, rows in relations.items()
    ]

    left_out = [
        SceneGraph.empty(f"{image_id}.jpg", f"{image_folder}/{image_id}.jpg", image_id=image_id)
        for image_id in attributes
        if image_id not in relations
    ]
    notes = []
    if attributes:
        num_rows = sum(len(rows) for rows in attributes.values())
        notes.append(
            f"{num_rows} attribute rows ('is') are not relations; "
            f"{len(left_out)} images that have no other are left out"
        )
    num_missing = sum(graph.nominal_size for graph in graphs)
    if num_missing:
        notes.append(f"{num_missing} images are missing, so their size is taken as 1024 x 1024")
    vocabulary = Vocabulary(tuple(classes.values()), predicates)
    declared = bool(classes and predicates)
    if not declared:
        vocabulary = vocabulary_of(graphs, vocabulary)
    return SceneGraphDataset(graphs, vocabulary, declared, notes, left_out=left_out)
