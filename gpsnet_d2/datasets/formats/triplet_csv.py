"""The CSV that `gpsnet export` writes, a row for each triplet, also as spreadsheets save it."""

import math
import re
from functools import partial
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np

from gpsnet_d2.datasets.formats.common import Splits, by_split, csv_header_words
from gpsnet_d2.errors import GPSNetError
from gpsnet_d2.files import read_rows
from gpsnet_d2.graph.exports import BOX_COLUMNS, CSV_COLUMNS, unguard_cell
from gpsnet_d2.graph.problems import Problems
from gpsnet_d2.graph.scene_graph import (
    SceneGraph,
    SceneGraphDataset,
    optional_scores,
    vocabulary_of,
)
from gpsnet_d2.graph.vocabulary import fold

_ENDS = ("subject", "object")
_BOXES = tuple(f"{end}_{corner}" for end in _ENDS for corner in BOX_COLUMNS)
_REQUIRED = ("file_name", "subject", "predicate", "object", *_BOXES)
_FRACTIONS = ("time", "score", "subject_score", "object_score", *_BOXES)
_SUFFIXES = (".csv", ".tsv")
# A spreadsheet may round a box, and a user may type it again.
_BOX_TOLERANCE = 0.5
# What a spreadsheet leaves of a long number, such as 1.23457E+17.
_SHORTENED = re.compile(r"\d[.,]\d+E\+\d+")


class _Object(NamedTuple):
    label: str | None
    box: tuple[float, ...]
    score: float | None


class _Row:
    """The cells of one row, by column. Those that the file lacks are empty."""

    def __init__(self, line: int, cells: dict[str, str]) -> None:
        self.line = line
        self._cells = cells

    def text(self, column: str) -> str:
        text = unguard_cell(self._cells.get(column, ""))
        if not text and column in ("file_name", "predicate", *_BOXES):
            raise ValueError(f"{column} is empty")
        return text

    def number(self, column: str) -> float | None:
        text = self.text(column)
        try:
            number = float(text.replace(",", ".")) if text else None
        except ValueError:
            number = math.nan
        if number is not None and not math.isfinite(number):
            raise ValueError(f"{column} is {text!r}, which is not a plain number")
        return number

    def count(self, column: str, least: int = 0) -> int | None:
        number = self.number(column)
        if number is not None and not (number.is_integer() and least <= number < 2**31):
            raise ValueError(f"{column} is {self.text(column)!r}, not a whole number from {least}")
        return None if number is None else int(number)

    def object_at(self, end: str) -> _Object:
        box = tuple(self.number(f"{end}_{corner}") or 0.0 for corner in BOX_COLUMNS)
        return _Object(self.text(end) or None, box, self.number(f"{end}_score"))


def find_splits(path: Path) -> Splits:
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    tables = [file for file in files if file.suffix.lower() in _SUFFIXES and file.is_file()]
    ours = [file for file in tables if {"subject", "predicate"} <= csv_header_words(file)]
    return {split: partial(read, file) for split, file in by_split(ours).items()}


def read(path: Path, problems: Problems) -> SceneGraphDataset:
    images: dict[tuple[str, str, float | None], _Image] = {}
    for row in _read_table(path):
        place = f"{path}:{row.line}"
        try:
            # The rows of an image need not be together: the user may have sorted them.
            key = (row.text("file_name"), row.text("image_id"), row.number("time"))
            if key not in images:
                images[key] = _Image(_empty_graph(row, path.absolute().parent, place))
            images[key].add(row)
        except ValueError as error:
            problems.error(place, error)
    graphs = [image.finished() for image in images.values()]
    return SceneGraphDataset(graphs, vocabulary_of(graphs), declared=False)


def _read_table(path: Path) -> list[_Row]:
    lines = read_rows(path, ",;\t", header_word="predicate", strict=True)
    for header_line, cells in lines:  # noqa: B007 (a title may stand above the header)
        header = [fold(cell).replace(" ", "_") for cell in cells]
        if "predicate" in header:
            break
    else:
        raise GPSNetError(f"{path}: there is no header with the columns {', '.join(_REQUIRED)}")
    for column in CSV_COLUMNS:
        if column in _REQUIRED and column not in header:
            raise GPSNetError(f"{path}:{header_line}: the header lacks {column!r}")
        if header.count(column) > 1:
            raise GPSNetError(f"{path}:{header_line}: the header has {column!r} twice")

    rows = []
    # For each decimal mark, where it is first used.
    marks: dict[str, str] = {}
    for line, cells in lines:
        if any(cells[len(header) :]):
            raise GPSNetError(
                f"{path}:{line}: {len(cells)} cells, but the header has {len(header)}"
            )
        named = dict(zip(header, cells, strict=False))
        for column in _FRACTIONS:
            for mark in set(named.get(column, "")) & {".", ","}:
                marks.setdefault(mark, f"{named[column]} on line {line}")
        rows.append(_Row(line, named))
    if len(marks) > 1:  # then one of them may set off thousands
        raise GPSNetError(
            f"{path}: its numbers have both points ({marks['.']}) and commas ({marks[',']}); "
            "save them with one decimal mark, and with none for thousands"
        )
    return rows


def _empty_graph(row: _Row, folder: Path, place: str) -> SceneGraph:
    name = row.text("file_name")
    # `path` is stale if the user has changed the name, or has moved the table to the images.
    path = folder / row.text("path")
    is_current = path.name == PurePosixPath(name.replace("\\", "/")).name and path.is_file()
    graph = SceneGraph.empty(name, str(path if is_current else folder / name), place=place)
    graph.width = row.count("width", least=1)
    graph.height = row.count("height", least=1)
    graph.time = row.number("time")
    graph.frame = row.count("frame")
    # A spreadsheet writes TRUE in its own language, so any mark but these counts.
    graph.ignore_exif = row.text("ignore_exif").lower() not in ("", "false", "no", "0")

    image_id = row.text("image_id")
    if _SHORTENED.fullmatch(image_id):
        raise ValueError(
            f"a spreadsheet has shortened the image_id to {image_id}; import that column as text"
        )
    graph.image_id = int(image_id) if re.fullmatch(r"0|[1-9][0-9]*", image_id) else image_id or None
    # A table without the column `frame` still has it in the id, which is `path#frame`.
    frame = image_id.rpartition("#")[2]
    if graph.time is not None and graph.frame is None and "#" in image_id and frame.isdecimal():
        graph.frame = int(frame)
    return graph


class _Image:
    """Gathers the rows of one image. An object is known by its id, or else by its label and box."""

    def __init__(self, graph: SceneGraph) -> None:
        self._graph = graph
        self._numbered: dict[int, tuple[_Object, int]] = {}
        self._relations: list[tuple[list[int | _Object], str, float | None]] = []

    def add(self, row: _Row) -> None:
        ends = [self._identify(row, end) for end in _ENDS]
        self._relations.append((ends, row.text("predicate"), row.number("score")))

    def _identify(self, row: _Row, end: str) -> int | _Object:
        found = row.object_at(end)
        number = row.count(f"{end}_id")
        if number is None:
            return found
        first, line = self._numbered.setdefault(number, (found, row.line))
        if not _are_one_object(found, first):
            raise ValueError(
                f"{end}_id {number} is {found.label!r} at {list(found.box)}, but on line {line} it "
                f"is {first.label!r} at {list(first.box)}; change both, or give one another id"
            )
        return number

    def finished(self) -> SceneGraph:
        numbers = sorted(self._numbered)
        objects = [self._numbered[number][0] for number in numbers]
        pairs = []
        for ends, _, _ in self._relations:
            pairs.append(
                [numbers.index(end) if isinstance(end, int) else _row(end, objects) for end in ends]
            )

        graph = self._graph
        graph.boxes = np.array([item.box for item in objects], float).reshape(-1, 4)
        graph.labels = [item.label for item in objects]
        graph.object_scores = optional_scores([item.score for item in objects])
        predicates = [predicate for _, predicate, _ in self._relations]
        scores = optional_scores([score for _, _, score in self._relations])
        graph.set_relations(pairs, predicates, scores)
        return graph


def _are_one_object(first: _Object, second: _Object) -> bool:
    distance = max(abs(one - other) for one, other in zip(first.box, second.box, strict=True))
    return distance <= _BOX_TOLERANCE and fold(first.label or "") == fold(second.label or "")


def _row(wanted: _Object, objects: list[_Object]) -> int:
    """Return the row of an object that has no id. If it is new, it is added to `objects`."""
    for row, known in enumerate(objects):
        if _are_one_object(wanted, known):
            return row
    objects.append(wanted)
    return len(objects) - 1
