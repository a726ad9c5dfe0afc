"""A user's own CSV table: a column `file_name`, and one for each layer."""

from pathlib import Path

import numpy as np

from gpsnet_d2.errors import GPSNetError
from gpsnet_d2.files import read_table
from gpsnet_d2.graph.problems import Problems
from gpsnet_d2.graph.vocabulary import NameIndex, distinct_spellings, fold
from gpsnet_d2.label_graph.builders import names_in
from gpsnet_d2.label_graph.datasets.free_text import is_named_as_remarks
from gpsnet_d2.label_graph.datasets.labelled_images import LabelledImages, is_left_out
from gpsnet_d2.label_graph.graph import MAX_LABELS, LabelGraph

GRAPH_FILE = "label_graph.json"
# A cell that is empty says nothing. This one says that every label of the layer is false.
NO_LABEL = "-"

# The names in each cell, from the first row to the last.
Column = list[list[str]]


def read(path: Path, split: str) -> LabelledImages:
    path = path / f"{split}.csv" if path.is_dir() else path
    header, rows = read_table(path)
    keys = [fold(name).replace(" ", "") for name in header]
    if "filename" not in keys or len(keys) < 2:
        raise GPSNetError(f"{path}: the header needs file_name, and a column for each layer")
    name_column = keys.index("filename")
    places = [place for place, _ in rows]
    file_names = [cells[name_column] for _, cells in rows]
    columns = {
        layer: [names_in(cells[number]) for _, cells in rows]
        for number, layer in enumerate(header)
        if number != name_column
    }

    graph_path = path.with_name(GRAPH_FILE)
    graph = LabelGraph.load(graph_path) if graph_path.exists() else None
    problems = Problems()
    for place, file_name in zip(places, file_names, strict=True):
        if not file_name:
            problems.error(place, "there is no file_name")
    if graph:
        _check_labels(columns, places, graph, problems)
    problems.raise_errors()

    found = {layer: _labels_in(column) for layer, column in columns.items()}
    for layer in [layer for layer in found if is_named_as_remarks(layer)]:
        if len(found[layer]) > MAX_LABELS:  # too many for any graph to have it as a layer
            del found[layer]
    marks = np.hstack([_marks(columns[layer], labels) for layer, labels in found.items()])
    dataset = LabelledImages(LabelGraph(found), _inputs(path, file_names), marks, has_edges=False)
    return dataset.for_graph(graph, strict=False) if graph else dataset


def _check_labels(
    columns: dict[str, Column], places: list[str], graph: LabelGraph, problems: Problems
) -> None:
    for name, column in columns.items():
        if is_left_out(name, graph):
            continue
        layer = graph.layer_number(name)
        for place, cell in zip(places, column, strict=True):
            for label in cell:
                try:
                    if label != NO_LABEL:
                        graph.label_number(layer, label)
                except GPSNetError as error:
                    problems.error(place, f"{error}, in {GRAPH_FILE}")


def _labels_in(column: Column) -> list[str]:
    labels = distinct_spellings([label for cell in column for label in cell if label != NO_LABEL])
    return sorted(labels, key=fold) or [NO_LABEL]


def _marks(column: Column, labels: list[str]) -> np.ndarray:
    """Return (rows, labels): 1 for true, 0 for false, and -1 where the cell is empty."""
    index = NameIndex(labels)
    marks = np.zeros((len(column), len(labels)), np.int8)
    for row, cell in enumerate(column):
        marks[row] = 0 if cell else -1
        marks[row, [index[label] for label in cell if label != NO_LABEL]] = 1
    return marks


def _inputs(table: Path, file_names: list[str]) -> np.ndarray:
    """Return the (N, D) features that are stored beside the table, or else the (N,) paths."""
    path = table.with_suffix(".npy")
    if not path.exists():
        return np.array([str(table.parent / name.replace("\\", "/")) for name in file_names])
    features = np.load(path).astype(np.float32)
    if features.ndim != 2 or len(features) != len(file_names):
        raise GPSNetError(
            f"{path} is {features.shape}, but needs a row for each of {len(file_names)} images"
        )
    is_finite = np.isfinite(features).all(axis=1)
    if not is_finite.all():
        raise GPSNetError(f"{path}: row {is_finite.argmin()} is not finite")
    return features
