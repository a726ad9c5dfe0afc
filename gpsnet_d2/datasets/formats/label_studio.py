"""Label Studio's JSON export, and the tasks that `gpsnet export` writes for it."""

import math
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from gpsnet_d2.datasets.formats.common import Splits, by_split, json_files, json_keys
from gpsnet_d2.datasets.formats.label_studio_images import ImageFinder
from gpsnet_d2.errors import GPSNetError
from gpsnet_d2.files import read_json
from gpsnet_d2.graph.problems import Problems
from gpsnet_d2.graph.scene_graph import (
    SceneGraph,
    SceneGraphDataset,
    optional_scores,
    vocabulary_of,
)
from gpsnet_d2.media.images import image_size

# In the data of a task that we wrote, this key holds its `Source`.
SOURCE_KEY = "gpsnet"
_OUTLINES = ("rectanglelabels", "rectangle", "polygonlabels", "polygon")
_UNANNOTATED = "there is no annotation, so the image is left out"
_SKIPPED = "labelling was skipped, so the image is left out"

Length = Annotated[float, msgspec.Meta(ge=1, le=2**31)]


class Source(msgspec.Struct, omit_defaults=True):
    """Which image a task is for. Label Studio passes this on unchanged.

    Attributes:
        still: for a frame of a video, the path of its JPEG copy.
    """

    file_name: str
    path: str
    width: int
    height: int
    image_id: int | str | None = None
    frame: int | None = None
    time: float | None = None
    ignore_exif: bool = False
    still: str | None = None


class _Outline(msgspec.Struct):
    """A rectangle or a polygon, in per cent of the image's width and height."""

    x: float = math.nan
    y: float = math.nan
    width: float = math.nan
    height: float = math.nan
    rotation: float | None = None
    points: list[tuple[float, float]] = []
    rectanglelabels: list[str] = []
    polygonlabels: list[str] = []


class _Result(msgspec.Struct):
    """A region, a region's labels, or a relation between two regions."""

    type: str
    id: str | int | None = None
    value: dict[str, Any] = {}
    original_width: Length | None = None
    original_height: Length | None = None
    score: float | None = None
    from_id: str | int | None = None
    to_id: str | int | None = None
    direction: Literal["right", "left", "bi"] = "right"
    labels: list[str] | None = None
    # Our own key: the score of each of a relation's labels.
    scores: list[float] | None = None


class _Annotation(msgspec.Struct):
    result: list[_Result] | None = None
    was_cancelled: bool = False
    ground_truth: bool = False
    created_at: str | None = None
    updated_at: str | None = None


class _Task(msgspec.Struct):
    data: dict[str, Any]
    id: int | str | None = None
    annotations: list[_Annotation] = []
    # An export may give only the numbers of the predictions.
    predictions: list[_Annotation | int] = []


def find_splits(path: Path) -> Splits:
    files = json_files(path)
    if path in files and {"[].annotation_id", "[].annotator"} <= json_keys(path):
        raise GPSNetError(
            f"{path}: this is Label Studio's JSON-MIN, which has no relations; export as JSON"
        )
    exports = [file for file in files if "[].data" in json_keys(file)]
    return {split: partial(read, file) for split, file in by_split(exports).items()}


def read(path: Path, problems: Problems) -> SceneGraphDataset:
    tasks = read_json(path, list[_Task])
    finder = ImageFinder(path.parent)
    # Beside reviewed tasks, the unreviewed guesses of a model must not pass for ground truth.
    uses_predictions = not any(task.annotations for task in tasks)
    remarks: Counter[str] = Counter()
    graphs = []
    for number, task in enumerate(tasks, 1):
        place = f"{path}: task {number if task.id is None else task.id}"
        chosen = _prediction(task, remarks) if uses_predictions else _annotation(task, remarks)
        if chosen is None:
            continue
        results = chosen.result or []
        try:
            if SOURCE_KEY in task.data:
                graph = _graph_of_our_task(task, finder, is_reviewed=not uses_predictions)
            else:
                graph = _graph_of_other_task(task, results, finder, path.absolute().parent)
            graph.place = place
            rows = _add_objects(graph, results, remarks, with_scores=uses_predictions)
            _add_relations(graph, results, rows, with_scores=uses_predictions)
        except ValueError as error:
            problems.error(place, error)
            continue
        graphs.append(graph)
    if not graphs and not problems.errors:
        raise GPSNetError(f"{path}: none of its {len(tasks)} tasks has a submitted annotation")
    notes = [f"in {count} of {len(tasks)} tasks, {remark}" for remark, count in remarks.items()]
    return SceneGraphDataset(graphs, vocabulary_of(graphs), declared=False, notes=notes)


def _prediction(task: _Task, remarks: Counter[str]) -> _Annotation | None:
    predictions = [item for item in task.predictions if isinstance(item, _Annotation)]
    if not predictions:
        remarks[_UNANNOTATED] += 1
        return None
    remarks["pre-annotations are read, which nobody has reviewed"] += 1
    return predictions[-1]


def _annotation(task: _Task, remarks: Counter[str]) -> _Annotation | None:
    """Return the annotation that is marked as ground truth, or else the one changed last."""
    submitted = [item for item in task.annotations if not item.was_cancelled]
    if not submitted:
        remarks[_SKIPPED if task.annotations else _UNANNOTATED] += 1
        return None
    if len(submitted) > 1:
        remarks["there are several annotations; the ground truth is used, or else the latest"] += 1
    submitted.sort(key=lambda item: (item.ground_truth, item.updated_at or item.created_at or ""))
    return submitted[-1]


def _graph_of_our_task(task: _Task, finder: ImageFinder, *, is_reviewed: bool) -> SceneGraph:
    """Return an empty graph of the image for which `gpsnet export` wrote the task."""
    source = msgspec.convert(task.data[SOURCE_KEY], Source, strict=False)
    if is_reviewed and source.still:  # training reads images, not videos
        source.file_name = source.path = source.still
        source.frame = None
    source.path = str(finder.find(source.path))
    about = msgspec.structs.asdict(source)
    del about["still"]
    return SceneGraph.empty(**about)


def _graph_of_other_task(
    task: _Task, results: list[_Result], finder: ImageFinder, folder: Path
) -> SceneGraph:
    """Return an empty graph of the task's image, with its size if it has regions."""
    path = finder.find(_image_address(task.data))
    name = path.relative_to(folder) if path.is_relative_to(folder) else path
    graph = SceneGraph.empty(name.as_posix(), str(path))
    for result in results:
        # A region that was made before its image had loaded has the size 1 x 1.
        width, height = round(result.original_width or 1), round(result.original_height or 1)
        if (width, height) != (1, 1):
            graph.width, graph.height = width, height
            return graph
    if any(result.type in _OUTLINES for result in results):
        graph.width, graph.height = image_size(path)
    return graph


def _image_address(data: dict[str, Any]) -> str:
    """Return the task's image, whichever name the labelling config gives to its key."""
    texts = {key: value for key, value in data.items() if isinstance(value, str) and value}
    addresses = [value for value in texts.values() if value.startswith("/data/") or "://" in value]
    choices = [texts["image"]] if "image" in texts else addresses or list(texts.values())
    if len(choices) != 1:
        raise ValueError(f"its data has the keys {list(data)}; call that of the image 'image'")
    if choices[0].startswith("data:"):
        raise ValueError("its image is inside the task; it must be a file")
    return choices[0]


def _add_objects(
    graph: SceneGraph, results: list[_Result], remarks: Counter[str], *, with_scores: bool
) -> dict[str | int, int]:
    """Give the graph its objects, and return the row of each region's id."""
    # With a <Labels> tag beside a plain <Rectangle>, a region's labels are a result of their own.
    separate_labels = {
        result.id: msgspec.convert(result.value.get("labels", []), list[str])
        for result in results
        if result.type == "labels"
    }
    rows: dict[str | int, int] = {}
    boxes: list[np.ndarray] = []
    labels, scores = [], []
    for result in results:
        if result.type not in _OUTLINES:
            continue
        if result.id in rows:
            raise ValueError(f"the region {result.id} is there twice, or has two sets of labels")
        outline = msgspec.convert(result.value, _Outline, strict=False)
        names = outline.rectanglelabels or outline.polygonlabels
        names = names or separate_labels.get(result.id, [])
        if len(names) > 1:
            raise ValueError(f"the region {result.id} has the labels {names}; an object has one")
        if result.id is not None:
            rows[result.id] = len(boxes)
        boxes.append(_box(outline, np.array([graph.width, graph.height])))
        labels.append(names[0] if names and names[0] else None)
        scores.append(result.score)

    graph.boxes = np.array(boxes, float).reshape(-1, 4)
    graph.labels = labels
    graph.object_scores = optional_scores(scores) if with_scores else None
    unread = {result.type for result in results} - {*_OUTLINES, "labels", "relation"}
    for kind in sorted(unread):
        remarks[f"there are results of the type {kind!r}, which are not read"] += 1
    return rows


def _box(outline: _Outline, size: np.ndarray) -> np.ndarray:
    """Return the upright x1, y1, x2, y2 around an outline, in an image of this (2,) size."""
    if outline.points:
        corners = np.array(outline.points) * size / 100
    else:
        width, height = np.array([outline.width, outline.height]) * size / 100
        corners = np.array([[0, 0], [width, 0], [width, height], [0, height]])
        # A rectangle turns clockwise about its first corner, in pixels and not in per cent.
        angle = math.radians(outline.rotation or 0)
        turn = np.array([[math.cos(angle), math.sin(angle)], [-math.sin(angle), math.cos(angle)]])
        corners = corners @ turn + np.array([outline.x, outline.y]) * size / 100
        if outline.rotation:
            corners = corners.clip(0, size)
    return np.concatenate([corners.min(axis=0), corners.max(axis=0)]).round(6)


def _add_relations(
    graph: SceneGraph, results: list[_Result], rows: dict[str | int, int], *, with_scores: bool
) -> None:
    pairs, predicates = [], []
    scores: list[float] = []
    for result in results:
        if result.type != "relation":
            continue
        if result.from_id not in rows or result.to_id not in rows:
            missing = result.to_id if result.from_id in rows else result.from_id
            raise ValueError(f"a relation has the end {missing}, which is no rectangle or polygon")
        start, end = rows[result.from_id], rows[result.to_id]
        if not result.labels or not all(result.labels):
            raise ValueError(
                f"the relation between {graph.labels[start]!r} and {graph.labels[end]!r} has no "
                "label; choose one in Label Studio's Relations panel, or delete the relation"
            )
        ends = {"right": [(start, end)], "left": [(end, start)], "bi": [(start, end), (end, start)]}
        for pair in dict.fromkeys(ends[result.direction]):
            for predicate in result.labels:
                pairs.append(pair)
                predicates.append(predicate)
            scores += result.scores or []

    has_scores = with_scores and scores and len(scores) == len(pairs)
    graph.set_relations(pairs, predicates, np.array(scores) if has_scores else None)
