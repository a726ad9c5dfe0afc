"""A model's answer for one image as plain arrays, and its way into a `SceneGraph`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpsnet_d2.graph.scene_graph import SceneGraph, TopK
from gpsnet_d2.graph.vocabulary import Vocabulary


@dataclass
class ModelOutput:
    """One image's graph, in numbers. Given objects come back in their order.

    Attributes:
        boxes: (N, 4) x1, y1, x2, y2 in the original image's pixels.
        classes: (N,) places in the vocabulary; ignored for an object that has a fine given label.
        scores: (N,).
        pairs: (E, 2) subject and object rows, best first.
        predicates: (E,) places in the vocabulary.
        relation_scores: (E,); None for a model that only detects.
        top_k: the limit by which the relations were chosen; None if none was left out.
        segmentations: N masks as COCO's run-length codes, from a model that predicts masks.
        node_features, edge_features: (N, D) and (E, F), if features were asked for.
    """

    boxes: np.ndarray
    classes: np.ndarray
    scores: np.ndarray
    pairs: np.ndarray = field(default_factory=lambda: np.empty((0, 2), np.int64))
    predicates: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    relation_scores: np.ndarray | None = None
    top_k: TopK | None = None
    segmentations: Sequence[Any] | None = None
    node_features: np.ndarray | None = None
    edge_features: np.ndarray | None = None

    def to_graph(
        self, vocabulary: Vocabulary, source: SceneGraph, size: tuple[int, int]
    ) -> SceneGraph:
        """Return the graph in names, for the image of `source`, of this width and height."""
        labels = [vocabulary.objects[number] for number in self.classes.tolist()]
        graph = source.with_objects(_rounded(self.boxes), labels, _rounded(self.scores))
        graph.width, graph.height = size
        graph.segmentations = self.segmentations

        predicates = [vocabulary.predicates[number] for number in self.predicates.tolist()]
        scores = None if self.relation_scores is None else _rounded(self.relation_scores)
        graph.set_relations(self.pairs, predicates, scores)
        graph.cuts = (self.top_k,) if self.top_k else ()
        return graph


def _rounded(values: np.ndarray) -> np.ndarray:
    """Round to seven significant digits in float64: all that float32 holds, and short in a file."""
    values = np.asarray(values, np.float64)
    scale = 10.0 ** (6 - np.floor(np.log10(np.maximum(abs(values), 1e-45))))
    return np.round(values * scale) / scale
