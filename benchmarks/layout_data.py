"""Graphs without images as ready batches, so that many short runs share all work but the model's.

In SGCls a box's class logits are `MARGIN * (MARGIN * one_hot + noise)`, with standard normal noise.
That is the exact log-likelihood of each class, given a noisy sighting of the true one.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional as F

from gpsnet_d2.d2.relation_stage import NO_BACKGROUND
from gpsnet_d2.datasets.sources import load_dataset
from gpsnet_d2.datasets.statistics import count_pairs, fold_of, layout_size
from gpsnet_d2.graph.scene_graph import SceneGraph, SceneGraphDataset
from gpsnet_d2.graph.vocabulary import Vocabulary
from gpsnet_d2.metrics.protocols import ONE
from gpsnet_d2.metrics.scorer import Scorer
from gpsnet_d2.relations.edges import Relations
from gpsnet_d2.relations.model import RelationModel
from gpsnet_d2.relations.pairs import chunks
from gpsnet_d2.relations.records import ObjectBatch, Objects, Pairs, TargetBatch, Targets
from gpsnet_d2.tasks import Task

TASKS = {"PredCls": Task.PREDCLS, "SGCls": Task.SGCLS}
MARGIN = 3.0
VALIDATION_SHARE = 0.08
TEST_SHARE = 0.15
TEST_BATCH = 64
# The longest list that the table reads.
TRIPLETS = 20


class Part:
    """Some graphs, with their tensors."""

    def __init__(self, graphs: list[SceneGraph], vocabulary: Vocabulary) -> None:
        self.graphs = graphs
        self.vocabulary = vocabulary
        self.targets = [_targets(graph, vocabulary) for graph in graphs]
        self.boxes = [torch.from_numpy(graph.boxes).float() for graph in graphs]

    def objects(self, number: int, task: Task, generator: torch.Generator) -> Objects:
        """Return what a task gives of one graph."""
        graph, classes = self.graphs[number], self.targets[number].classes
        sighting = MARGIN * F.one_hot(classes, len(self.vocabulary.objects))
        if not task.gives_labels:
            sighting += torch.randn(sighting.shape, generator=generator)
        logits = F.pad(MARGIN * sighting, (0, 1), value=NO_BACKGROUND)
        width, height = graph.width, graph.height
        if not (width and height):
            width, height = layout_size(graph.path, graph.boxes)
        given = classes if task.gives_labels else None
        return Objects(0, (height, width), task, self.boxes[number], logits, given_classes=given)


class HeldOutPart(Part):
    """Graphs to be scored. Every model sees the same corrupted logits."""

    def __init__(self, graphs: list[SceneGraph], vocabulary: Vocabulary) -> None:
        super().__init__(graphs, vocabulary)
        generator = torch.Generator().manual_seed(1)
        self.batches: dict[Task, list[ObjectBatch]] = {}
        for task in TASKS.values():
            objects = [self.objects(number, task, generator) for number in range(len(graphs))]
            starts = range(0, len(graphs), TEST_BATCH)
            self.batches[task] = [ObjectBatch(objects[at : at + TEST_BATCH]) for at in starts]


class LayoutData:
    """A data set, cut at random into training, validation and test parts."""

    def __init__(self, path: Path) -> None:
        dataset = load_dataset(path)
        self.vocabulary = dataset.vocabulary
        related = [graph for graph in dataset.graphs if len(graph.pairs)]
        graphs = [related[number] for number in np.random.default_rng(0).permutation(len(related))]
        test_end = round(TEST_SHARE * len(graphs))
        validation_end = test_end + round(VALIDATION_SHARE * len(graphs))
        self.test = HeldOutPart(graphs[:test_end], self.vocabulary)
        self.validation = HeldOutPart(graphs[test_end:validation_end], self.vocabulary)
        self.training = Part(graphs[validation_end:], self.vocabulary)
        self.pair_counts = torch.from_numpy(count_pairs(self.training.graphs, self.vocabulary))
        self._epochs: dict[tuple[int, int], list[tuple[ObjectBatch, TargetBatch]]] = {}

    def training_batches(
        self, epochs: int, batch_size: int
    ) -> list[list[tuple[ObjectBatch, TargetBatch]]]:
        """Return each epoch's batches. A graph is in PredCls and in SGCls in alternate epochs."""
        for epoch in range(epochs):
            if (epoch, batch_size) not in self._epochs:
                self._epochs[epoch, batch_size] = list(self._batches(epoch, batch_size))
        return [self._epochs[epoch, batch_size] for epoch in range(epochs)]

    def _batches(self, epoch: int, batch_size: int) -> Iterator[tuple[ObjectBatch, TargetBatch]]:
        part, tasks = self.training, list(TASKS.values())
        generator = torch.Generator().manual_seed(100 + epoch)
        for batch in torch.randperm(len(part.graphs), generator=generator).split(batch_size):
            numbers = batch.tolist()
            objects = [part.objects(n, tasks[(n + epoch) % 2], generator) for n in numbers]
            targets = [part.targets[number] for number in numbers]
            yield ObjectBatch(objects), TargetBatch(targets, len(self.vocabulary.objects))


def evaluate(model: RelationModel, part: HeldOutPart) -> dict[str, float]:
    """Return both tasks' metrics, by names such as `SGCls R@20`."""
    model.eval()
    metrics = {}
    for title, task in TASKS.items():
        predictions: list[SceneGraph] = []
        for batch in part.batches[task]:
            sources = part.graphs[len(predictions) : len(predictions) + len(batch.sizes)]
            with torch.no_grad():
                predictions += decode(model, batch, sources, part.vocabulary)
        scorer = Scorer(SceneGraphDataset(part.graphs, part.vocabulary), ["vg"])
        scorer.add(predictions)
        report = scorer.report("vg").metrics
        metrics[f"{title} R@20"] = report["R@20"]
        metrics[f"{title} mR@20"] = report["mR@20"]

        images = scorer.ground_truth.image
        found = np.bincount(images, scorer.ranks[ONE] < 5)
        metrics[f"{title} R@5"] = 100 * float(np.mean(found / np.bincount(images)))
        labels = np.concatenate([graph.labels for graph in predictions])
        true_labels = np.concatenate([graph.labels for graph in part.graphs])
        metrics[f"{title} labels"] = 100 * float(np.mean(labels == true_labels))
    return metrics


def decode(
    model: RelationModel, batch: ObjectBatch, sources: Sequence[SceneGraph], vocabulary: Vocabulary
) -> list[SceneGraph]:
    """Give the `Decoder`'s best triplets, scoring the pairs of many small graphs at once."""
    encoded = model.encode_objects(batch)
    scores, classes = encoded.logits.softmax(dim=1)[:, :-1].max(dim=1)
    is_given = batch.given_classes >= 0
    classes = torch.where(is_given, batch.given_classes, classes)
    scores = torch.where(is_given, 1, scores)

    every_row = torch.arange(len(batch.pairs))
    logits = []
    for rows in chunks(len(every_row), every_row.device, cpu_size=4096):
        ends = batch.pairs[rows]
        pairs = Pairs(every_row[rows], ends, classes[ends], batch.relative_boxes[ends])
        logits.append(model.predict_pairs(batch, encoded, pairs))
    probabilities, predicates = torch.cat(logits).softmax(dim=1)[:, :-1].max(dim=1)
    triplet_scores = (scores[batch.pairs].prod(dim=1) * probabilities).numpy()

    all_pairs, all_predicates = batch.pairs.numpy(), predicates.numpy()
    labels = [vocabulary.objects[number] for number in classes.tolist()]
    graphs = []
    first_object = first_pair = 0
    for source, size in zip(sources, batch.sizes, strict=True):
        last_pair = first_pair + size * (size - 1)
        order = np.argsort(-triplet_scores[first_pair:last_pair], kind="stable")
        best = first_pair + order[:TRIPLETS]
        graph = replace(
            source,
            labels=labels[first_object : first_object + size],
            pairs=all_pairs[best] - first_object,
            predicates=[vocabulary.predicates[number] for number in all_predicates[best].tolist()],
            relation_scores=triplet_scores[best],
        )
        graphs.append(graph)
        first_object, first_pair = first_object + size, last_pair
    return graphs


def _targets(graph: SceneGraph, vocabulary: Vocabulary) -> Targets:
    count = len(graph.boxes)
    classes = torch.from_numpy(vocabulary.object_index.numbers(graph.labels))
    predicates = torch.from_numpy(vocabulary.predicate_index.numbers(graph.predicates))
    relations = Relations(count, torch.from_numpy(graph.pairs), predicates)
    folds = torch.full((count,), fold_of(graph.path))
    return Targets(torch.arange(count), classes, relations, folds)
