"""What the mappers share: mirrored names, the objects that a task gives, and stored detections."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.structures import Boxes, Instances

from gpsnet_d2.d2.catalog import concept_graph, true_boxes, vocabulary_from_config
from gpsnet_d2.errors import GPSNetError
from gpsnet_d2.graph.vocabulary import UNKNOWN, Vocabulary, mirror_numbers
from gpsnet_d2.tasks import Task, parse_tasks


class Mirror:
    """Says what an image's labels become in its mirror image.

    Args:
        symmetric: names that the user knows to stay true there.
    """

    def __init__(self, vocabulary: Vocabulary, symmetric: Collection[str] = ()) -> None:
        self.classes = mirror_numbers(vocabulary.objects, symmetric)
        self.predicates = mirror_numbers(vocabulary.predicates, symmetric)

    def __call__(
        self, classes: np.ndarray, predicates: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray] | None:
        """Return None if some name has no known mirror image, so that the flip must be skipped."""
        classes, predicates = self.classes[classes], self.predicates[predicates]
        if UNKNOWN in classes or UNKNOWN in predicates:
            return None
        return classes, predicates


@dataclass
class TaskInputs:
    """Hands the model what a task allows it of the ground truth, in testing.

    Attributes:
        vocabulary: the model's.
        concepts: (C,) the concept that SGCls is given for each class, or -1.
    """

    vocabulary: Vocabulary
    task: Task = Task.SGDET
    concepts: np.ndarray | None = None

    @classmethod
    def from_config(cls, cfg: CfgNode) -> "TaskInputs":
        """Follow the first of TEST.PROTOCOLS."""
        task = parse_tasks("TEST.PROTOCOLS", cfg.TEST.PROTOCOLS)[0]
        if task.gives_boxes and cfg.MODEL.META_ARCHITECTURE == "GeneralizedRCNN":
            raise GPSNetError(f"{task.value} needs MODEL.META_ARCHITECTURE SceneGraphRCNN")
        return cls(vocabulary_from_config(cfg), task, _given_concepts(cfg))

    def add_to(self, record: dict[str, Any]) -> None:
        """Set the `task` of a data set dict, and its `given_objects` if the task has any."""
        record["task"] = self.task
        if not self.task.gives_boxes:
            return
        boxes = Boxes(torch.from_numpy(true_boxes(record)))
        given = Instances((record["height"], record["width"]), pred_boxes=boxes)
        # By name where there is one: a test file may number its classes differently.
        classes = [
            self.vocabulary.object_index[item["label"]] if "label" in item else item["category_id"]
            for item in record["annotations"]
        ]
        if self.task.gives_labels:
            given.pred_classes = torch.tensor(classes, dtype=torch.int64)
        elif self.concepts is not None:
            given.given_concepts = torch.from_numpy(np.append(self.concepts, UNKNOWN)[classes])
        record["given_objects"] = given


def stored_detections(
    stored: dict[str, np.ndarray], corners: np.ndarray, size: tuple[int, int]
) -> Instances:
    """Return stored detections at their transformed (N, 4) `corners`, without empty boxes."""
    boxes = Boxes(torch.tensor(corners))
    boxes.clip(size)
    classes = torch.tensor(stored["classes"])
    scores = torch.tensor(stored["scores"]).float()
    return Instances(size, pred_boxes=boxes, pred_classes=classes, scores=scores)[boxes.nonempty()]


def _given_concepts(cfg: CfgNode) -> np.ndarray | None:
    """Return each class's first ancestor in the finest of TEST.GIVEN_LAYERS."""
    if not cfg.TEST.GIVEN_LAYERS:
        return None
    graph = concept_graph(cfg, "OBJECTS")
    if graph is None:
        raise GPSNetError("TEST.GIVEN_LAYERS needs MODEL.LABEL_GRAPH.OBJECTS")
    layer = max(graph.layer_number(name) for name in cfg.TEST.GIVEN_LAYERS)
    if layer == len(graph.layers) - 1:
        raise GPSNetError("TEST.GIVEN_LAYERS names the classes themselves, which is predcls")
    start = graph.starts[layer]
    ancestors = graph.ancestors()[:, start : start + graph.sizes[layer]]
    return np.where(ancestors.any(axis=1), start + ancestors.argmax(axis=1), UNKNOWN)
