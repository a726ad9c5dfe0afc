"""Checking and encoding the objects that a user hands to the model."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gpsnet_d2.errors import GPSNetError, nearest
from gpsnet_d2.files import RESOURCES, read_json
from gpsnet_d2.graph.problems import errors_in
from gpsnet_d2.graph.scene_graph import SceneGraph
from gpsnet_d2.graph.vocabulary import UNKNOWN, NameIndex
from gpsnet_d2.inference.backend import Backend, GivenObjects

LabelMap = dict[str, str | None]


def read_label_map(source: str | Path) -> LabelMap:
    """Read a JSON file, or for "coco" the map from COCO's names to the starter model's."""
    if str(source).lower() == "coco":
        source = RESOURCES / "coco_to_everyday.json"
    label_map = read_json(Path(source), LabelMap, unique_keys=True)
    for label, translation in label_map.items():
        if translation is not None and not translation.strip():
            raise GPSNetError(f"{source}: {label!r} maps to an empty name; use null for none")
    return label_map


def with_objects(
    source: SceneGraph, boxes: Any, labels: Sequence[str | None] | None, scores: Any
) -> SceneGraph:
    """Return `source` with (N, 4) boxes and (N,) scores from lists, arrays, tensors or `Boxes`."""
    corners = _to_array(boxes)
    if corners.size and (corners.ndim != 2 or corners.shape[1] != 4):
        raise GPSNetError(f"boxes must be (N, 4), not {corners.shape}")
    names = [None] * len(corners) if labels is None else list(labels)
    if isinstance(labels, str) or not all(name is None or isinstance(name, str) for name in names):
        raise GPSNetError("labels must be a list of names, with None for a box that has none")
    if any(name is not None and not name.strip() for name in names):
        raise GPSNetError("a label is empty; use None for a box that has none")
    if scores is not None:
        scores = _to_array(scores).reshape(-1)
    for kind, values in (("labels", names), ("scores", scores)):
        if values is not None and len(values) != len(corners):
            raise GPSNetError(f"{len(corners)} boxes, but {len(values)} {kind}")

    graph = source.with_objects(corners, names, scores)
    _raise_first(graph.file_name, errors_in(graph))
    return graph


def _raise_first(file_name: str, errors: Iterator[str]) -> None:
    error = next(errors, None)
    if error:
        raise GPSNetError(f"{file_name}: {error}")


def _to_array(values: Any) -> np.ndarray:
    values = getattr(values, "tensor", values)  # Detectron2's `Boxes`
    if hasattr(values, "tolist"):  # a tensor may be on a GPU, or need gradients
        values = values.tolist()
    try:
        return np.array(values, np.float64)
    except (TypeError, ValueError) as error:
        raise GPSNetError(f"boxes and scores must be arrays of numbers: {error}") from None


class ObjectEncoder:
    """Translates the labels of given boxes, checks them against a model, and numbers them."""

    def __init__(self, backend: Backend, label_map: LabelMap) -> None:
        self._backend = backend
        self._classes = backend.vocabulary.object_index
        self._concepts = NameIndex(backend.coarse_labels)
        self._mapped_labels = NameIndex(list(label_map))
        self._translations = list(label_map.values())

    def errors_in(self, source: SceneGraph) -> Iterator[str]:
        """Yield what keeps the model from taking a graph's objects."""
        if source.object_scores is not None and (source.object_scores < 0).any():
            yield "a score is negative; scores are multiplied, so they must be probabilities"
        if self._backend.takes_any_label:
            return
        not_classes = self._classes.unknown(self._translated(source))
        for label in self._concepts.unknown(not_classes):
            known = (*self._backend.vocabulary.objects, *self._backend.coarse_labels)
            yield f"the model has no label {label!r}; {nearest(label, known)}; or use a label map"

    def encode(self, source: SceneGraph) -> GivenObjects:
        _raise_first(source.file_name, self.errors_in(source))
        labels = self._translated(source)
        classes = self._classes.numbers(labels)
        concepts = np.where(classes == UNKNOWN, self._concepts.numbers(labels), UNKNOWN)
        return GivenObjects(source.boxes, labels, classes, concepts, source.object_scores)

    def _translated(self, source: SceneGraph) -> list[str | None]:
        numbers = self._mapped_labels.numbers(source.labels)
        return [
            label if number == UNKNOWN else self._translations[number]
            for label, number in zip(source.labels, numbers, strict=True)
        ]
