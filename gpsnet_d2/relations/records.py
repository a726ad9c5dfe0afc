"""The records that pass between the detector, the relation model and decoding."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate

import torch
from detectron2.layers import ShapeSpec
from torch import Tensor
from torch.nn import functional as F

from gpsnet_d2.layers.geometry import candidate_pairs
from gpsnet_d2.layers.pyramid import Pyramid
from gpsnet_d2.layers.tracing import extents
from gpsnet_d2.relations.edges import Relations
from gpsnet_d2.relations.pairs import PairGraph, UnionFeatures
from gpsnet_d2.tasks import Task


@dataclass(frozen=True)
class AppearanceShape:
    """What a detector can say about the look of objects. The default is nothing.

    Attributes:
        object_dim: the width of each object's appearance.
        maps: the feature maps from which union boxes can be pooled, finest first.
    """

    object_dim: int = 0
    maps: dict[str, ShapeSpec] = field(default_factory=dict)


@dataclass
class Objects:
    """The N objects of one graph, as a detector describes them.

    In training, an image has one graph for each task.

    Attributes:
        image: the image's place in the batch.
        image_size: height and width.
        boxes: (N, 4) in the pixels of `image_size`.
        logits: (N, C + 1) the detector's class logits, background last.
        appearance: (N, A).
        given_classes: (N,) the labels that are known, and -1 for the others.
        given_concepts: (N,) a concept of MODEL.LABEL_GRAPH.OBJECTS to choose under, or -1.
        given_scores: (N,) the scores to keep, and NaN for the others.
    """

    image: int
    image_size: tuple[int, int]
    task: Task
    boxes: Tensor
    logits: Tensor
    appearance: Tensor | None = None
    given_classes: Tensor | None = None
    given_concepts: Tensor | None = None
    given_scores: Tensor | None = None


class ObjectBatch:
    """The N objects of B graphs in one sequence, and their P candidate pairs.

    Args:
        overlap_only: detected boxes that do not overlap form no pair.

    Attributes:
        sizes, tasks: the number of objects and the task of each graph.
        graphs, images: (N,) each object's graph, and its image's place in `maps`.
        boxes, logits, appearance, given_classes, given_concepts: as in `Objects`.
        relative_boxes: (N, 4) the boxes as fractions of their image.
        pairs: (P, 2) subject and object rows.
        maps: the detector's feature maps; empty without appearance.
        true_classes: (N,) in training only, with C for background.
    """

    def __init__(
        self, graphs: Sequence[Objects], maps: Pyramid | None = None, overlap_only: bool = False
    ) -> None:
        self.sizes = [graph.boxes.size(0) for graph in graphs]
        self.tasks = [graph.task for graph in graphs]
        self.maps = maps or Pyramid({})
        self.boxes = torch.cat([graph.boxes for graph in graphs])
        self.logits = torch.cat([graph.logits for graph in graphs])
        appearances = [graph.appearance for graph in graphs if graph.appearance is not None]
        self.appearance = torch.cat(appearances) if appearances else None
        self.true_classes: Tensor | None = None

        device = self.boxes.device
        self.graphs = graph_numbers(self.sizes).to(device)
        self.images = torch.tensor([graph.image for graph in graphs], device=device)[self.graphs]
        image_extents = extents([graph.image_size for graph in graphs])
        self.relative_boxes = self.boxes / image_extents.to(self.boxes)[self.graphs]
        self.given_classes = self._given([graph.given_classes for graph in graphs])
        self.given_concepts = self._given([graph.given_concepts for graph in graphs])

        overlapping: bool | Tensor = False
        if overlap_only:
            is_detected = [not task.gives_boxes for task in self.tasks]
            overlapping = torch.tensor(is_detected, device=device)[self.graphs]
        self.pairs = candidate_pairs(self.boxes, self.graphs, overlapping=overlapping)

    def pair_graph(self) -> PairGraph:
        """Return the pairs in the form that message passing and padding use."""
        return PairGraph(self.sizes, self.pairs)

    def class_scores(self, logits: Tensor | None = None) -> Tensor:
        """Return (N, C + 1) probabilities: a given label's are certain, the others `logits`'.

        The logits are the detector's by default, and get no gradient.
        """
        logits = self.logits if logits is None else logits
        given = self.given_classes[:, None]
        one_hot = given == torch.arange(logits.size(1), device=given.device)
        return torch.where(given >= 0, one_hot.to(logits.dtype), logits.detach().softmax(dim=1))

    def task_weights(self, graphs: Tensor) -> Tensor:
        """Return (K,) weights for losses that belong to the (K,) `graphs`.

        The weighted sum adds up each task's mean, so that SGDet's many boxes do not drown the rest.
        """
        numbers = [list(Task).index(task) for task in self.tasks]
        tasks = torch.tensor(numbers, device=graphs.device)[graphs]
        return 1 / tasks.bincount().to(self.boxes.dtype)[tasks]

    def _given(self, values: Sequence[Tensor | None]) -> Tensor:
        if all(part is None for part in values):
            return torch.full_like(self.graphs, -1)
        parts = [
            self.graphs.new_full((size,), -1) if part is None else part
            for part, size in zip(values, self.sizes, strict=True)
        ]
        return torch.cat(parts)


@dataclass
class EncodedObjects:
    """What a relation model makes of an `ObjectBatch` before it scores any pair.

    Attributes:
        features: (N, D) each object in its context.
        logits: (N, C + 1) the refined class logits.
        unions: the features of the batch's P candidate pairs, if the model has any.
        extras: any other tensors that the model keeps for its pairs or its losses.
    """

    features: Tensor
    logits: Tensor
    unions: UnionFeatures | None = None
    extras: dict[str, Tensor] = field(default_factory=dict)

    def unions_of(self, pairs: "Pairs") -> UnionFeatures:
        """Return the union features of some of the candidate pairs."""
        assert self.unions is not None
        return self.unions.select(pairs.rows)


@dataclass
class Pairs:
    """S of a batch's candidate pairs, to be scored.

    Attributes:
        rows: (S,) their places among the candidates.
        ends: (S, 2) the rows of their subjects and objects in the batch.
        classes: (S, 2) the labels of both: the true ones in training, else the predicted ones.
        boxes: (S, 2, 4) as fractions of the image.
        folds: (S,) in training only, the part of the training set that holds each pair's image.
    """

    rows: Tensor
    ends: Tensor
    classes: Tensor
    boxes: Tensor
    folds: Tensor | None = None


@dataclass
class Targets:
    """The ground truth of one graph's N objects, in an image with T true objects.

    Attributes:
        matches: (N,) the true object that each object is, or -1 for none.
        classes: (T,).
        relations: between the true objects.
        folds: (T,) the part of the training set that holds the image, repeated.
    """

    matches: Tensor
    classes: Tensor
    relations: Relations
    folds: Tensor


class TargetBatch:
    """The `Targets` of an `ObjectBatch`, with T true objects and E relations in all.

    Args:
        background: the class of an unmatched box.

    Attributes:
        matches: (N,) rows of the true objects, or T for none.
        classes, folds: (N,).
        true_graphs: (T,) the graph of each true object.
        true_pairs, true_predicates: (E, 2) rows of the true objects, and (E,).
    """

    def __init__(self, targets: Sequence[Targets], background: int) -> None:
        device = targets[0].classes.device
        sizes = [len(target.classes) for target in targets]
        starts = torch.tensor([0, *accumulate(sizes)], device=device)
        self.true_graphs = graph_numbers(sizes).to(device)

        graphs = graph_numbers([len(target.matches) for target in targets]).to(device)
        matches = torch.cat([target.matches for target in targets])
        self.matches = torch.where(matches >= 0, matches + starts[graphs], sum(sizes))
        true_classes = torch.cat([target.classes for target in targets])
        self.classes = F.pad(true_classes, (0, 1), value=background)[self.matches]
        self.folds = F.pad(torch.cat([target.folds for target in targets]), (0, 1))[starts[graphs]]

        relations = [target.relations for target in targets]
        edge_graphs = graph_numbers([len(part.pairs) for part in relations]).to(device)
        self.true_pairs = torch.cat([part.pairs for part in relations]) + starts[edge_graphs, None]
        self.true_predicates = torch.cat([part.predicates for part in relations])


def graph_numbers(sizes: Sequence[int]) -> Tensor:
    """Return (sum(sizes),): each graph's number, as often as its size."""
    if len(sizes) == 1:  # in a trace, this one size is a variable
        return torch.zeros(sizes[0], dtype=torch.int64)
    return torch.repeat_interleave(torch.tensor(sizes))
