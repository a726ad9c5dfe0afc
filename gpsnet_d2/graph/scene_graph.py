"""One image's graph, and a data set of them. Every reader and every scorer uses these."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, ClassVar, TypeVar

import numpy as np

from gpsnet_d2.graph import exports
from gpsnet_d2.graph.image_key import ImageKey
from gpsnet_d2.graph.vocabulary import Vocabulary

# Pairs grow with the square of the boxes. The largest public images have under 300.
MAX_BOXES = 1000

# Nested lists are taken too, and become an array.
Array = np.ndarray | Any
# The keys of a line, an object or a relation that we do not know, with their values.
Extras = dict[str, Any]
Graph = TypeVar("Graph", bound="SceneGraph")


@dataclass(frozen=True)
class TopK:
    """A top-k limit on triplets: each pair's best predicates, then the best of those.

    None sets no limit. With `true_pairs`, only pairs that are related in the ground truth compete.
    """

    triplets: int | None = None
    predicates_per_pair: int | None = None
    true_pairs: bool = False

    def includes(self, other: "TopK") -> bool:
        """Tell whether the triplets within this limit are sure to hold those within `other`."""
        depth = self.predicates_per_pair or np.inf
        other_depth = other.predicates_per_pair or np.inf
        if self.triplets is None:
            return depth >= other_depth and (other.true_pairs or not self.true_pairs)
        same_list = depth == other_depth and self.true_pairs == other.true_pairs
        return same_list and self.triplets >= (other.triplets or np.inf)


@dataclass(slots=True, eq=False)
class SceneGraph:
    """The objects and relations of one image, as ground truth or as a prediction.

    Attributes:
        file_name: the image's name as its source wrote it.
        path: where the image is, or would be.
        boxes: (N, 4) x1, y1, x2, y2 in the image's pixels.
        labels: N names; None for a box without one.
        pairs: (E, 2) subject and object rows of `boxes`.
        predicates: E names.
        object_scores: (N,), NaN for an object without one.
        relation_scores: (E,) triplet scores.
        segmentations: N masks in COCO's form; None for an object without one.
        object_concepts, relation_concepts: the coarser names of each label and predicate.
        frame, time: where in a video this is, counted from 0 and in seconds.
        ignore_exif: the boxes fit the stored pixels, not the upright image.
        nominal_size: the source has relative boxes and no image; the size is a stand-in.
        cuts: the top-k limits whose union the relations are. Empty: nothing was left out.
        extras, object_extras, relation_extras: the source's other keys, such as `attributes`,
            for the image, each object and each relation. They are written back as they came.
        place: the file and line that this came from, for messages.
    """

    file_name: str
    path: str
    boxes: Array
    labels: Sequence[str | None]
    pairs: Array
    predicates: Sequence[str]
    width: int | None = None
    height: int | None = None
    image_id: int | str | None = None
    object_scores: np.ndarray | None = None
    relation_scores: np.ndarray | None = None
    segmentations: Sequence[Any] | None = None
    ignore_exif: bool = False
    nominal_size: bool = False
    cuts: tuple[TopK, ...] = ()
    place: str = ""
    object_concepts: Sequence[Sequence[str]] | None = None
    relation_concepts: Sequence[Sequence[str]] | None = None
    frame: int | None = None
    time: float | None = None
    extras: Extras | None = None
    object_extras: Sequence[Extras] | None = None
    relation_extras: Sequence[Extras] | None = None

    to_networkx = exports.to_networkx
    to_dot = exports.to_dot
    to_csv = exports.to_csv

    # The fields that have an entry for each relation, beside `pairs`.
    _PER_RELATION: ClassVar[tuple[str, ...]] = (
        "predicates",
        "relation_scores",
        "relation_concepts",
        "relation_extras",
    )

    def __post_init__(self) -> None:
        self.boxes = np.asarray(self.boxes, np.float64).reshape(-1, 4)
        self.pairs = np.asarray(self.pairs, np.int64).reshape(-1, 2)

    @classmethod
    def empty(cls, file_name: str, path: str, **about_image: Any) -> "SceneGraph":
        """Return a graph without objects, which only says which image it is."""
        return cls(file_name, path, [], [], [], [], **about_image)

    def set_relations(
        self, pairs: Array, predicates: Sequence[str], scores: np.ndarray | None = None
    ) -> None:
        """Give a graph that has no relations yet its (E, 2) pairs, E names and (E,) scores."""
        self.pairs = np.asarray(pairs, np.int64).reshape(-1, 2)
        self.predicates = predicates
        self.relation_scores = scores

    @property
    def key(self) -> ImageKey:
        """What tells this line's image from those of the other lines."""
        return ImageKey.of(self.path, self.image_id, self.frame)

    def triplets(self) -> list[tuple[str | None, str, str | None]]:
        """Return the (subject, predicate, object) names, in the order of the relations."""
        relations = zip(self.pairs.tolist(), self.predicates, strict=True)
        return [
            (self.labels[subject], predicate, self.labels[object_])
            for (subject, object_), predicate in relations
        ]

    def select_relations(self: Graph, rows: Sequence[int]) -> Graph:
        """Return a graph of the same objects with only these relations."""
        chosen: dict[str, Any] = {"pairs": self.pairs[list(rows)]}
        for name in self._PER_RELATION:
            values = getattr(self, name)
            if isinstance(values, np.ndarray):
                chosen[name] = values[list(rows)]
            elif values is not None:
                chosen[name] = [values[row] for row in rows]
        return replace(self, **chosen)

    def with_objects(
        self: Graph, boxes: Array, labels: Sequence[str | None], scores: np.ndarray | None = None
    ) -> Graph:
        """Return a graph of the same image with other objects, and no relations yet.

        Args:
            boxes: (N, 4) x1, y1, x2, y2.
            labels: N names.
            scores: (N,).
        """
        no_relations: dict[str, Any] = dict.fromkeys(self._PER_RELATION)
        no_relations.update(pairs=[], predicates=[], cuts=())
        return replace(
            self,
            boxes=boxes,
            labels=labels,
            object_scores=scores,
            segmentations=None,
            object_concepts=None,
            object_extras=None,
            **no_relations,
        )

    def __str__(self) -> str:
        lines = [" - ".join(str(name) for name in triplet) for triplet in self.triplets()]
        if self.relation_scores is not None:
            scored = zip(self.relation_scores, lines, strict=True)
            lines = [f"{score:.3f}  {line}" for score, line in scored]
        return "\n".join(lines) or "(no relations)"


def optional_scores(scores: list[float | None]) -> np.ndarray | None:
    """Return (N,) scores with NaN for each missing one, or None if all are missing."""
    return None if scores.count(None) == len(scores) else np.array(scores, np.float64)


def vocabulary_of(graphs: Sequence[SceneGraph], known: Vocabulary | None = None) -> Vocabulary:
    """Return the `known` names, followed by any others that the graphs use."""
    labels = chain.from_iterable(graph.labels for graph in graphs)
    predicates = chain.from_iterable(graph.predicates for graph in graphs)
    return (known or Vocabulary((), ())).extended(labels, predicates)


@dataclass
class SceneGraphDataset:
    """Graphs with their vocabulary.

    Attributes:
        declared: the source lists the vocabulary; otherwise it was gathered from the graphs.
        notes: what the reader left out or changed, as the format demands.
        without_relations: training images that the format leaves out of `graphs` because they
            have boxes only. A detector that trains alone should have them too.
        left_out: the split's images that the format keeps out of `graphs`, perhaps by name only.
            Predictions for them are passed over.
    """

    graphs: list[SceneGraph]
    vocabulary: Vocabulary
    declared: bool = True
    notes: list[str] = field(default_factory=list)
    without_relations: list[SceneGraph] = field(default_factory=list)
    left_out: list[SceneGraph] = field(default_factory=list)
